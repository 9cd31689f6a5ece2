"""Mending a story: /again, /edit, /replace, /undo, /redo and their buttons.

Their jobs check again when their turn comes. A press is checked here too, since a toast troubles a
group less than a message.
"""

import re

from bot.delivery import buttons
from bot.handlers import consent, lifecycle, offers, play, stories, writing
from bot.handlers.context import Context
from bot.handlers.question import Question
from bot.jobs.lines import LinePayload
from bot.jobs.repairs import AgainPayload, AttemptPayload, EditPayload, ReplacePayload
from bot.jobs.undoing import RedoPayload, UndoPayload
from bot.locale.i18n import _
from bot.locale.phrases import phrase
from bot.storage.tables import Revision, Story, Turn
from bot.storage.values import Action
from bot.stories import queries, rights
from engine.api.intents import MAX_RETOLD

MAX_EDIT, MAX_PHRASE = 3000, 100  # characters
_ARROWS = (r"\s*(?:[-–—=]+>|→)\s*", rf"\s+{phrase('replaced_with')}\s+", r"\s+(?:to|by|[-–—=>])\s+")


async def again(context: Context, button: buttons.Retry | None = None) -> None:
    """Where a reply is the last thing written for the sender, the command is about that."""
    context.require_at_most(MAX_RETOLD)
    if not button and await writing.again_if_last(context):
        return
    meant = button.turn if button else None
    story = await _story_to_rewrite(context, meant)
    steering, direction = await stories.steering(context), "" if button else context.text
    payload = AgainPayload(story=story.id, turn=meant, steering=steering, direction=direction)
    await stories.submit(context, story, payload)


async def read_as(context: Context, button: buttons.ReadAs) -> None:
    """Take a message for another kind: the one that a turn was made of, or one that was held."""
    if not button.turn:
        return await play.add_line(context, await stories.current_story(context), [button.kind])
    story = await stories.latest_story(context)
    async with context.begin() as session:
        turn = await rights.rereadable(session, story.id, button.turn)
    await _entitled(context, turn, await stories.manages(context, story))
    payload = LinePayload(
        story=story.id, text=turn.typed or "", kinds=[button.kind], author=turn.author or "",
        steering=await stories.steering(context, turn.author_id), takes_turn=False,
        replaces=turn.id,
    )  # fmt: skip
    await stories.submit(context, story, payload, user_id=turn.author_id or context.sender)


async def show_attempt(context: Context, button: buttons.ShowAttempt) -> None:
    story = await _story_to_rewrite(context, button.turn)
    payload = AttemptPayload(story=story.id, turn=button.turn, number=button.number)
    await stories.submit(context, story, payload)


async def _story_to_rewrite(context: Context, meant: str | None) -> Story:
    story = await stories.latest_story(context)
    await stories.require_player(context, story)
    await _require_last(context, story, meant)
    return story


async def _require_last(context: Context, story: Story, meant: str | None) -> None:
    """A button means its own turn, and a command the one that it replies to, if any."""
    async with context.begin() as session:
        if not meant and (earlier := context.replied_to):
            old = await queries.old_turn_in(session, story.id, earlier.message_id)
            meant = old.id if old else None
        if meant:
            await rights.rewritable(session, story.id, meant)


async def edit(context: Context, button: buttons.Edit | None = None) -> None:
    """Someone else's passage takes the players' agreement, which comes back as `button`."""
    story, meant = await stories.latest_story(context), button.turn if button else None
    await _require_last(context, story, meant)
    offers.require_text(context, _("Give me the new passage, like this: /edit The door held."))
    context.require_at_most(MAX_EDIT)
    await context.require_writable()
    manager = await stories.manages(context, story)
    async with context.begin() as session:
        last = await queries.last_turn(session, story.id)
    if not manager and story.current and last and last.author_id != context.sender:
        wish = _(
            "{name} wants this in place of the last passage, before play goes on:",
            name=context.name,
        )
        action = Action(button=buttons.Edit(last.id).pack(), text=context.text)
        if not await consent.granted(context, story, action, f"{wish}\n\n{context.text}"):
            return
        manager = True
    payload = EditPayload(story=story.id, turn=meant, text=context.text, manager=manager)
    await stories.submit(context, story, payload)


async def replace(context: Context) -> None:
    story = await stories.latest_story(context)
    usage = _("Give me the old words and the new, like this: /replace Bob -> Robin")
    offers.require_text(context, usage)
    context.require_at_most(2 * MAX_PHRASE)
    halves = next((h for a in _ARROWS if len(h := re.split(a, context.text)) == 2), None)
    words = [" ".join(half.strip('"“”«» ').split()) for half in halves or context.text.split()]
    if len(words) != 2 or not words[0]:
        raise Question(usage, command="replace")
    old, new = words
    wish = _("{name} wants “{old}” changed to “{new}”.", name=context.name, old=old, new=new)
    action = Action(command="replace", text=context.text)
    if not story.current:  # so there are no players to ask
        rights.require_manager(await stories.manages(context, story))
    if await consent.granted(context, story, action, wish):
        await stories.submit(context, story, ReplacePayload(story=story.id, old=old, new=new))


async def undo(context: Context, button: buttons.Undo | None = None) -> None:
    story = await stories.latest_story(context)
    if story.current and story.replaced_id and not button:
        return await lifecycle.undo_switch(context, story)
    manager, meant = await stories.manages(context, story), button.turn if button else None
    if button:
        async with context.begin() as session:
            done = await rights.undoable(session, story.id, meant)
        manager = await _entitled(context, done, manager)
    payload = UndoPayload(story=story.id, manager=manager, turn=meant, reopens=not story.current)
    await stories.submit(context, story, payload)


async def redo(context: Context, button: buttons.Redo | None = None) -> None:
    story = await stories.current_story(context, button.story if button else None)
    manager = await stories.manages(context, story)
    if button:
        async with context.begin() as session:
            undone = await rights.redoable(session, story.id)
        if isinstance(undone, Turn) and undone.ending:
            rights.require_manager(manager)
        manager = await _entitled(context, undone, manager)
    await stories.submit(context, story, RedoPayload(story=story.id, manager=manager))


async def _entitled(context: Context, done: Turn | Revision, manager: bool) -> bool:
    """Whether the presser counts as a manager, as one does who speaks for the author's chat."""
    author = done.author_id or 0
    manager = manager or (author < 0 and await context.speaks_for(author) is not False)
    rights.require_author(done, context.sender, manager)
    return manager
