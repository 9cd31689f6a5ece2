"""Changes which story is being written: /story, Resume, Branch and /end.

Each puts away the story that others may be playing, and so needs their consent and says so.
"""

from dataclasses import replace

from bot.delivery import buttons
from bot.delivery.rendering import literal
from bot.handlers import aims, consent, offers, play, roles, scenarios, stories
from bot.handlers.context import Context
from bot.jobs.undoing import UndoPayload
from bot.locale.i18n import _
from bot.storage.tables import Story, Turn
from bot.storage.values import Action, Aim
from bot.stories import arcs, branches, history, lines, lore, queries, rights, showing
from bot.stories.showing import MAX_TITLE
from engine.api.errors import InputError
from engine.api.intents import LINE_KINDS, OPENING_KINDS, Intent, Kind

_LONGEST_QUESTION = 24  # characters


async def begin(context: Context, button: buttons.NewStory | None = None) -> None:
    """Start a story with /story, or one of a fixed length with /quick or /evening."""
    command = (button.command if button else context.command) or "story"
    await aims.take_replied_text(context)
    if button or not context.text:
        if button and button.command and context.message:  # the offer has a new length
            await context.chat.delete(context.message.message_id)
        return await scenarios.offer(context, _("How does the story begin?"), command)
    if context.screened and context.screened.intent == Intent.RECAP:
        return await play.recap(context)
    if _may_be_question(context) and (running := await stories.running_story(context)):
        return await context.screen(running)
    await context.require_writable()
    code = await context.language_of(context.text)
    title = showing.title(lines.marked_action(context.text) or context.text)
    if story := await start(context, title, code, Action(command=command)):
        asked = context.replied_to or (context.message if context.query else None)
        if asked and asked.from_user and asked.from_user.id == context.chat.bot.id:
            # A second reply to the question for an opening is then a line, and no second story.
            await stories.link(context, story, asked.message_id)
        offered = scenarios.roles_for(context.text, code)
        async with context.begin() as session:
            place = lore.Place.of(story)
            room = lore.MAX_ENTRIES - await lore.count(session, place)
            await lore.add(session, place, offered[:room])
        kinds = [Kind.PROSE] if offered else OPENING_KINDS
        await context.submit(await stories.new_line(context, story, kinds))
        await say_put_away(context, story)
        if offered:
            context.stop_quoting()
            await roles.offer(context, story)


async def start(context: Context, title: str, code: str, action: Action) -> Story | None:
    """Make an empty story the one being written, with the length that `action` gives it.

    Return None if the players of the running story have to agree first.
    """
    wanted = _new(context, title, code)
    wanted.length = arcs.LENGTHS[action.command][0] or None
    if story := await _switch(context, wanted, action):
        async with context.begin() as session:
            await lore.adopt(session, story)
    return story


async def set_length(context: Context, button: buttons.Length) -> None:
    """Have the story end `button.turns` turns after its last one, or never if that is 0."""
    story = await stories.current_story(context, button.story)
    rights.require_manager(await stories.manages(context, story))
    async with context.begin() as session:
        last = await history.last_turn(session, story.id)
    length = button.turns + (last.number if last else 0) if button.turns else None
    await stories.change(context, story, length=length)
    text = _("The story goes on until someone sends /end.")
    if length:
        text = _("I will set a goal, and end the story on turn {number}.", number=length)
    await stories.tell(context, story, text)


def _may_be_question(context: Context) -> bool:
    """Return whether the model should check if the text is a question, such as “/story so far?”.

    Lines sent during that check go to the old story, so only short lower-case texts are checked.
    """
    is_typed = context.update.message and not (context.agreed or context.screened)
    return bool(is_typed) and len(context.text) <= _LONGEST_QUESTION and context.text.islower()


async def resume(context: Context, button: buttons.Resume) -> None:
    """Resume a story. Any text that comes with the action is its next line."""
    wanted = await stories.story_here(context, button.story)
    if not (story := await _switch(context, wanted, Action(button=button.pack()))):
        return
    if context.text:
        await context.submit(await stories.new_line(context, story, LINE_KINDS, takes_turn=False))
    await say_put_away(context, story)
    if not context.text:
        await recall(context, story)


async def undo_switch(context: Context, story: Story) -> None:
    """Bring back the story that this one has just put away."""
    await resume(replace(context, text=""), buttons.Resume(story.replaced_id or ""))
    if (back := await stories.running_story(context)) and back.id != story.id:
        await stories.change(context, back, replaced_id=None)  # or /undo would go to and fro


async def recall(context: Context, story: Story) -> None:
    """Post a recap that needs no model, so that the players have a message to reply to."""
    async with context.begin() as session:
        shown = await showing.recap(session, story)
    await stories.announce(context, story, *shown)


async def offer_to_resume(context: Context, story: Story, replied_to: str | None) -> None:
    """Hold a line sent to a story that is put away, and offer to resume or branch with it."""
    await context.require_writable()
    context.aim = Aim(story=story.id)
    ways: list[buttons.Button] = [(_("Resume"), buttons.Resume(story.id))]
    ways += [(_("Branch from there"), buttons.BranchAfter(replied_to))] if replied_to else []
    offered = [(label, Action(button=way.pack(), text=context.text)) for label, way in ways]
    await offers.ask(context, _("That story is put away. Shall I go on with your line?"), offered)


async def branch_after(context: Context, button: buttons.BranchAfter) -> None:
    source, fork = await _turn(context, button.turn)
    await _branch(context, source, fork, context.text, Action(button=button.pack()))


async def branch(context: Context, button: buttons.Branch) -> None:
    """Move a line to a new story that goes on from the passage which it answered."""
    source, turn = await _turn(context, button.turn)
    await context.require_being(turn.author_id or 0)
    _source, fork = await _turn(context, turn.replied_to)
    if await _branch(context, source, fork, turn.typed or turn.line, Action(button=button.pack())):
        moved = UndoPayload(story=source.id, turn=turn.line_id, manager=True, quiet=True)
        await context.step(1).submit(moved)


async def _branch(context: Context, source: Story, fork: Turn, line: str, action: Action) -> bool:
    title = showing.head(source.title.removesuffix(" ↳"), MAX_TITLE - 2) + " ↳"
    if not (story := await _switch(context, _new(context, title, source.language), action)):
        return False
    async with context.begin() as session:
        if not (story := await session.get_one(Story, story.id)).head_id:
            await branches.branch(session, story, source, fork)
    await context.submit(await stories.new_line(replace(context, text=line), story, LINE_KINDS))
    await say_put_away(context, story)
    return True


async def _turn(context: Context, turn_id: str | None) -> tuple[Story, Turn]:
    """Return the story that the press refers to, and its turn with this id."""
    story, _entry = await aims.target(context, turn_id)
    context.aim = Aim(story=story.id)
    async with context.begin() as session:
        if turn := await history.turn(session, story.id, turn_id):
            return story, turn
    raise InputError(_("I no longer have that text."))


async def end(context: Context) -> None:
    story = await stories.current_story(context)
    await context.require_writable()
    motion = _("{name} wants to end “{title}”.", name=context.name, title=story.title)
    if context.text:
        motion += "\n" + showing.head(context.text, 300)
    if await consent.granted(context, story, Action(command="end", text=context.text), motion):
        # A player's first turn may still be in the queue, but the starter's name is there anyway.
        is_credited = context.text or context.sender == story.starter_id
        author = context.name if is_credited or await stories.plays(context, story) else None
        line = lines.as_written(context.text)
        payload = await stories.new_turn(context, story, line, ending=True, author=author)
        await stories.submit(context, story, payload)
        await stories.change(context, story, current=False)


def _new(context: Context, title: str, language: str | None) -> Story:
    chat_id, thread_id = context.chat.key
    return Story(
        id=context.key, tree_id=context.key, chat_id=chat_id, thread_id=thread_id,
        starter_id=context.sender, title=title, language=language, current=False,
    )  # fmt: skip


async def _switch(context: Context, wanted: Story, action: Action) -> Story | None:
    """Make `wanted` the running story, or return None if the players have to agree first."""
    context.services.jobs.require_room(context.sender)
    running = await stories.running_story(context)
    if running and running.id == wanted.id:
        return running
    # Whoever runs a story that has just been put away may bring it back.
    is_return = running and running.replaced_id == wanted.id
    if running and not (is_return and await stories.manages(context, wanted)):
        motion = _(
            "{name} wants to put “{old}” away, and write “{new}”.",
            name=context.name, old=running.title, new=wanted.title,
        )  # fmt: skip
        action = action.model_copy(update={"text": context.text})
        if not await consent.granted(context, running, action, motion):
            return None
    async with context.begin() as session:
        story = await session.get(Story, wanted.id) or wanted
        story.replaced_id = running.id if running else None
        session.add(story)
        await queries.make_current(session, story)
    return story


async def say_put_away(context: Context, story: Story) -> None:
    async with context.begin() as session:
        old = await session.get(Story, story.replaced_id) if story.replaced_id else None
    if old:
        text = _(
            "“{old}” is put away, and kept in /stories. Now writing: “{new}”.",
            old=old.title, new=story.title,
        )  # fmt: skip
        markup = buttons.keyboard([(_("Bring it back"), buttons.Resume(old.id))])
        context.stop_quoting()  # since the passage is the answer
        await stories.announce(context, story, literal(text, commands=True), markup)
