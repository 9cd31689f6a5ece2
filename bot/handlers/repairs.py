"""Repairs to a story: /again, a late 🎲, /edit, /replace, /undo, /redo and their buttons.

Each names its story and its turn when it is accepted. Its job checks again when it runs, and
refuses if the story has gone on. A press is checked here too, since a toast troubles a group less
than a message.
"""

import re

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery import buttons
from bot.handlers import aims, consent, lifecycle, play, stories, writing
from bot.handlers.context import Context, Question
from bot.jobs.attempts import AgainPayload, AttemptPayload, EditPayload
from bot.jobs.lines import LinePayload
from bot.jobs.replacing import ReplacePayload
from bot.jobs.undoing import RedoPayload, UndoPayload
from bot.locale.i18n import _
from bot.locale.phrases import phrase
from bot.storage.tables import Replacement, Story, Turn
from bot.storage.values import Action, Aim
from bot.stories import history, rights
from engine.api.errors import InputError
from engine.api.intents import MAX_RETOLD

MAX_EDIT = 3000  # characters
MAX_PHRASE = 100  # characters
_ARROWS = (r"\s*(?:[-–—=]+>|→)\s*", rf"\s+{phrase('replaced_with')}\s+")
_LOOSE_ARROWS = (r"\s+(?:to|by|[-–—=>])\s+", r"\s+")  # ambiguous, so the bot asks first


async def again(context: Context, button: buttons.Retry | None = None) -> None:
    """Rewrite a passage, or the sender's one-off reply if that was written last."""
    context.require_at_most(MAX_RETOLD)
    named = button.turn if button else None
    story, _entry = await aims.pointed_at(context, named)
    if (story := story or await writing.last_written(context)) and story.one_off:
        return await writing.again(context, story)
    story, meant = await _passage(context, named)
    await stories.require_player(context, story)
    payload = AgainPayload(
        story=story.id, turn=named or meant, steering=await stories.steering(context),
        direction="" if button else context.text, in_place=bool(button),
    )  # fmt: skip
    turn = await aims.name_turn(context, story, payload, rights.rewritable)
    if not isinstance(turn, Turn) or turn.edited:
        editor = turn.editor_id if isinstance(turn, Turn) else None
        payload.manager = await _manages(context, story, editor)
    if isinstance(turn, Turn):
        rights.require_editor(turn, context.sender, payload.manager)
    await stories.submit(context, story, payload)


async def roll(context: Context) -> None:
    """Rewrite the passage for the sender's last action, with the outcome of Telegram's roll."""
    message = context.update.message
    assert message is not None and message.dice is not None
    story, meant = await aims.pointed_at(context)
    story = story or (await stories.running_story(context) if context.chat.private else None)
    if not (story and story.current) or message.forward_origin:
        if context.chat.private:
            raise InputError(
                _("In a /story, send 🎲 with what you try, like this: 🎲 I pick the lock")
            )
        return
    steering = await stories.steering(context)
    payload = AgainPayload(story=story.id, turn=meant, steering=steering, roll=message.dice.value)
    await aims.name_turn(context, story, payload, rights.rewritable)
    await stories.submit(context, story, payload)


async def _passage(context: Context, named: str | None = None) -> tuple[Story, str | None]:
    """Like `aims.target`, but the answer to a /replace points at no turn."""
    story, meant = await aims.target(context, named)
    async with context.begin() as session:
        replacement = await session.get(Replacement, (story.id, meant or ""))
    return story, None if replacement else meant


async def read_as(context: Context, button: buttons.ReadAs) -> None:
    """Reread a turn's message, or one held as table talk, as the kind that the button names."""
    if not button.turn:
        return await play.add_line(context, await stories.current_story(context), [button.kind])
    story, _entry = await aims.pointed_at(context, button.turn)
    assert story is not None
    if story.one_off:
        return await writing.rewrite_as(context, story, button.kind)
    async with context.begin() as session:
        turn = await rights.rereadable(session, story, button.turn)
    manager = await _manages(context, story, turn.author_id)
    rights.require_author(turn.author_id, context.sender, manager)
    payload = LinePayload(
        story=story.id, text=turn.typed or "", kinds=[button.kind], author=turn.author or "",
        steering=await stories.steering(context, turn.author_id), takes_turn=False,
        replaces=turn.id,
    )  # fmt: skip
    await stories.submit(context, story, payload, user_id=turn.author_id or context.sender)


async def show_attempt(context: Context, button: buttons.ShowAttempt) -> None:
    story, shown = await aims.pointed_at(context, button.line)
    assert story is not None
    if story.one_off:
        return await writing.turn_page(context, story, button)
    await stories.require_player(context, story)
    async with context.begin() as session:
        old, new = await rights.pageable(session, story, shown, button.line, button.attempt)
    manager = await _manages(context, story, rights.author_of(old, old.edited))
    rights.require_pager(old, new, context.sender, manager)
    payload = AttemptPayload(
        story=story.id, turn=old.id, line=button.line, number=button.attempt, manager=manager
    )
    await stories.submit(context, story, payload)


async def edit(context: Context) -> None:
    """Replace the last passage. Editing someone else's needs the players' agreement."""
    story, meant = await _passage(context)
    payload = EditPayload(story=story.id, turn=meant, text=context.text)
    last = await aims.name_turn(context, story, payload, rights.rewritable)
    context.aim = Aim(story=story.id, entry=None if payload.after else payload.turn)
    context.require_text(_("Give me the new passage, like this: /edit The door held."))
    await context.require_writable(MAX_EDIT)
    payload.manager = await stories.manages(context, story)
    if not payload.manager and story.current and last and last.author_id != context.sender:
        motion = _(
            "{name} wants this in place of the last passage, before play goes on:",
            name=context.name,
        )
        action = Action(command="edit", text=context.text)
        if not await consent.granted(context, story, action, f"{motion}\n\n{context.text}"):
            return
        payload.manager = True
    await stories.submit(context, story, payload)


async def replace(context: Context) -> None:
    story, _entry = await aims.target(context)
    context.aim = Aim(story=story.id)
    usage = _("Give me the old words and the new, like this: /replace Bob -> Robin")
    context.require_text(usage)
    context.require_at_most(2 * MAX_PHRASE)
    if not (words := _halves(context.text, _ARROWS)):
        guess = " → ".join(_halves(context.text, _LOOSE_ARROWS))
        offered = [(guess, Action(command="replace", text=guess))] if guess else []
        raise Question(usage, offered, command="replace")
    old, new = words
    motion = _("{name} wants “{old}” changed to “{new}”.", name=context.name, old=old, new=new)
    action = Action(command="replace", text=context.text)
    if not story.current:  # so there are no players to ask
        rights.require_manager(await stories.manages(context, story))
    if await consent.granted(context, story, action, motion):
        await stories.submit(context, story, ReplacePayload(story=story.id, old=old, new=new))


def _halves(text: str, arrows: tuple[str, ...]) -> list[str]:
    """Split the text into the old words and the new at one of `arrows`, or return []."""
    halves = next((found for arrow in arrows if len(found := re.split(arrow, text)) == 2), [""])
    words = [" ".join(half.strip('"“”«» ').split()) for half in halves]
    return words if words[0] else []


async def undo(context: Context, button: buttons.Undo | None = None) -> None:
    named = button.entry if button else None
    story, meant = await aims.target(context, named)
    meant = named or meant
    if story.current and story.replaced_id and not meant:
        return await lifecycle.undo_switch(context, story)
    payload = UndoPayload(story=story.id, turn=meant)
    payload.reopens = not (meant or story.current or await stories.running_story(context))
    only_edit = False

    async def undoable(session: AsyncSession, story: Story, meant: str | None) -> history.Entry:
        nonlocal only_edit
        entry, only_edit = await rights.undoable(session, story, meant)
        return entry

    done = await aims.name_turn(context, story, payload, undoable)
    author = rights.author_of(done, only_edit) if done else None
    payload.manager = await _manages(context, story, author)
    if button and done:
        rights.require_author(author, context.sender, payload.manager)
    await stories.submit(context, story, payload)


async def redo(context: Context, button: buttons.Redo | None = None) -> None:
    """Restore the undone turn or replacement that is replied to, or else the last one undone."""
    story, meant = await aims.target(context)
    async with context.begin() as session:
        last = await history.last_turn(session, story.id)  # None while the opening is written
        entry = await history.entry(session, story.id, meant) if meant else None
    is_ahead = (
        last and isinstance(entry, Turn) and (entry.number > last.number or entry.edits == last.id)
    )
    if not (is_ahead or (isinstance(entry, Replacement) and entry.undone)):
        meant = None
    if button:
        meant = None if button.entry == story.id else button.entry
    payload = RedoPayload(story=story.id, turn=meant)
    entry = await aims.name_turn(context, story, payload, rights.redoable)
    payload.manager = await _manages(context, story, entry.author_id if entry else None)
    if button and entry and last:
        rights.require_redoer(entry, last, context.sender, payload.manager)
    await stories.submit(context, story, payload)


async def _manages(context: Context, story: Story, author: int | None) -> bool:
    """Return whether the sender manages the story, or acts for the chat that wrote the turn."""
    is_theirs = author and author < 0 and await context.speaks_for(author) is not False
    return bool(is_theirs) or await stories.manages(context, story)
