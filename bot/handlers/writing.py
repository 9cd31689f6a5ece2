"""/write, the buttons under a reply, and /stop."""

from typing import Any

from sqlalchemy import select

from bot.core import clock
from bot.delivery import buttons
from bot.handlers import aims, stories
from bot.handlers.context import Context
from bot.jobs.messages import MessagePayload
from bot.jobs.replies import WritePayload, text_after
from bot.jobs.runner import STOPPED, AnyRunner
from bot.locale.i18n import _
from bot.storage.tables import Story, Turn
from bot.stories import history, lines, messages, prompts, queries, showing
from engine.api.brief import Brief, Task
from engine.api.errors import InputError
from engine.api.intents import OPENING_KINDS, Kind


async def write(context: Context) -> None:
    await aims.take_replied_text(context, passages=True)
    question = _("Give me a few words to continue, like this: /write The kitten")
    context.require_text(question, shared=True)
    await _submit(context, context.text, OPENING_KINDS)


async def message(context: Context, reply: str | None = None) -> None:
    """Answer a text with no command, outside any story. `reply` is the turn that it replies to.

    In a private chat it may also be about the last answer, without replying to it.
    """
    earlier = reply
    if not reply and context.chat.private and not context.quoted:
        last = await last_written(context)
        earlier = last.head_id if last and last.one_off else None
    if reply and (await context.steering()).mode == "plain":
        async with context.begin() as session:
            text = text_after(await session.get_one(Turn, reply), context.text)
        return await _submit(context, text, [Kind.PROSE])
    await _submit(
        context, context.text, list(Kind), lines.marked_action(context.text),
        earlier=earlier, quoted="" if reply else context.quoted, follows=bool(reply),
    )  # fmt: skip


async def _submit(
    context: Context, text: str, kinds: list[Kind], action: str = "", **fields: Any
) -> None:
    """Queue a reply. The model classifies the text first, unless the sender's mode is plain."""
    await context.require_writable()
    steering = await context.steering_for(text)
    if steering.mode == "plain":
        return await context.submit(WritePayload(prompt=text, steering=steering))
    if action:
        text = action
        kinds = [Kind.ACTION]
    await context.submit(MessagePayload(text=text, steering=steering, kinds=kinds, **fields))


async def rewrite_as(context: Context, story: Story, kind: Kind) -> None:
    """Answer afresh, with the message taken for another kind."""
    asker, turn = await _own_turn(context, story)
    steering = await context.steering(asker)
    payload = MessagePayload(text=turn.typed or "", steering=steering, kinds=[kind])
    await context.submit(payload, user_id=asker)


async def more(context: Context, button: buttons.More) -> None:
    story, _entry = await aims.pointed_at(context, button.line)
    asker, turn = await _own_turn(context, story, button)
    steering = await context.steering_for(prompt := text_after(turn), asker)
    payload = WritePayload(prompt=prompt, steering=steering, brief=Brief(Task.CONTINUE))
    await context.submit(payload, user_id=asker)


async def again(context: Context, story: Story) -> None:
    """Rewrite a one-off reply: in its own message after a press, in a new one after a command."""
    asker, turn = await _own_turn(context, story)
    if context.text:
        directed = MessagePayload(
            text=context.text, steering=await context.steering(), kinds=[Kind.DIRECTION],
            earlier=turn.id, retries=True,
        )  # fmt: skip
        return await context.submit(directed)
    steering = await context.steering_for(turn.line, asker)
    brief = Brief(prompts.brief_of(turn).task)
    payload = WritePayload(prompt=turn.line, steering=steering, reply=story.id, brief=brief)
    pressed = context.message.message_id if context.query and context.message else None
    await context.submit(payload, user_id=asker, message_id=pressed)


async def turn_page(context: Context, story: Story, button: buttons.ShowAttempt) -> None:
    """Show another attempt at a one-off reply. No later turn depends on it, so no job is needed."""
    _asker, turn = await _own_turn(context, story, button)
    async with context.begin() as session:
        story = await session.get_one(Story, story.id)
        story.head_id = turn.id
        story.updated = clock.time()
        if pressed := context.message:
            await messages.link(session, story.id, pressed.chat_id, pressed.message_id, turn.id)
        shown = await showing.passage(session, story, turn)
    await context.show(*shown)


async def _own_turn(
    context: Context, story: Story | None, button: buttons.More | buttons.ShowAttempt | None = None
) -> tuple[int, Turn]:
    """Who asked for a one-off reply, and the attempt that the button names or that is shown."""
    turn = None
    async with context.begin() as session:
        if story and button:
            turn = await history.attempt(session, story.id, button.line, button.attempt)
        elif story:
            turn = await history.last_turn(session, story.id)
    if not (story and story.starter_id and turn):
        raise InputError(_("I no longer have that text."))
    await context.require_being(story.starter_id)
    return story.starter_id, turn


async def last_written(context: Context) -> Story | None:
    """The sender's last one-off reply here, or the latest story if its last turn is newer."""
    here = queries.in_chat(*context.chat.key, one_off=True)
    own = select(Story).where(here, Story.starter_id == context.sender)
    async with context.begin() as session:
        reply = await session.scalar(own.order_by(Story.updated.desc()).limit(1))
        story = await queries.latest(session, *context.chat.key)
        turn = await history.last_turn(session, story.id) if story else None
    return story if turn and (reply is None or turn.created > reply.updated) else reply


async def stop(context: Context, button: buttons.Stop | None = None) -> None:
    """Stop the button's text, or with /stop the sender's own texts in this chat or forum topic.

    An admin or the story's starter who has none there stops everyone's.
    """
    jobs = context.services.jobs
    here = [runner for runner in context.jobs_here() if runner.is_stoppable]
    if button:
        chosen = [runner for runner in here if runner.job.id == button.job]
        if chosen and await context.speaks_for(chosen[0].job.user_id) is False:
            chosen = await _managed(context, chosen)
            if not chosen:
                raise InputError(_("That button is for someone else."))
    else:
        chosen = [runner for runner in here if runner.job.user_id == context.sender]
        chosen = chosen or await _managed(context, here)
    if not chosen:
        raise InputError(_("There is nothing to stop."))
    # A turn with no line, and with no message yet, has nothing to keep and nothing to say.
    blank = {runner.job.id for runner in chosen if runner.is_blank and jobs.is_waiting(runner)}
    for runner in chosen:
        runner.stop.set()
        runner.awaits_people = False
    await jobs.drop(lambda job: job.id in blank)
    if len(blank) == len(chosen):
        await context.chat.say(_(STOPPED))


async def _managed(context: Context, runners: list[AnyRunner]) -> list[AnyRunner]:
    """Return the jobs that the sender may stop: all for an admin, the story's for its starter."""
    if not runners or await context.is_admin():
        return runners
    story = await stories.running_story(context)
    if story is None or story.starter_id != context.sender:
        return []
    return [runner for runner in runners if getattr(runner.payload, "story", None) == story.id]
