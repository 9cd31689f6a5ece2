"""/write, the buttons under a reply, and /stop."""

from typing import Any

from sqlalchemy import select

from bot.delivery import buttons
from bot.handlers import offers, quoting
from bot.handlers.context import Context
from bot.jobs.messages import MessagePayload
from bot.jobs.replies import WritePayload, page, text_after
from bot.jobs.runner import STOPPED, AnyRunner
from bot.locale.i18n import _
from bot.storage.tables import Reply, Turn
from bot.stories import lines, queries
from engine.api.brief import Brief, Task
from engine.api.errors import InputError
from engine.api.intents import OPENING_KINDS, Kind


async def write(context: Context) -> None:
    await quoting.take_replied_text(context, passages=True)
    question = _("Give me a few words to continue, like this: /write The kitten")
    offers.require_text(context, question, shared=True)
    await _submit(context, context.text, OPENING_KINDS)


async def message(context: Context, reply: Reply | None = None) -> None:
    """A text with no command, outside any story. `reply` is the answer that it replies to.

    In a private chat it may also be about the last answer, without replying to it.
    """
    about = reply or (await last_written(context) if context.chat.private else None)
    earlier = about.id if isinstance(about, Reply) and (reply or not context.quoted) else None
    action = lines.marked_action(context.text)
    if reply and (await context.steering()).mode == "plain":
        return await _submit(context, text_after(reply, reply.shown, context.text), [Kind.PROSE])
    await _submit(
        context, context.text, list(Kind), action,
        earlier=earlier, quoted=context.quoted * (not reply), follows=bool(reply),
    )  # fmt: skip


async def _submit(
    context: Context, text: str, kinds: list[Kind], action: str = "", **fields: Any
) -> None:
    """The text is read first, unless the sender's mode is plain."""
    await context.require_writable()
    steering = await context.steering_for(text)
    if steering.mode == "plain":
        return await context.submit(WritePayload(prompt=text, steering=steering))
    text, kinds = (action, [Kind.ACTION]) if action else (text, kinds)
    await context.submit(MessagePayload(text=text, steering=steering, kinds=kinds, **fields))


async def rewrite_as(context: Context, button: buttons.RewriteAs) -> None:
    """Answer afresh, with the message taken for another kind."""
    reply = await _reply(context, button.reply)
    typed, steering = reply.typed or "", await context.steering(reply.user_id)
    payload = MessagePayload(text=typed, steering=steering, kinds=[button.kind])
    await context.submit(payload, user_id=reply.user_id)


async def more(context: Context, button: buttons.More) -> None:
    reply = await _reply(context, button.reply)
    prompt = text_after(reply, button.attempt)
    steering = await context.steering_for(prompt, reply.user_id)
    payload = WritePayload(prompt=prompt, steering=steering, brief=Brief(Task.CONTINUE))
    await context.submit(payload, user_id=reply.user_id)


async def again(context: Context, button: buttons.Again) -> None:
    message = context.message
    await _write_again(
        context, await _reply(context, button.reply), message.message_id if message else None
    )


async def again_if_last(context: Context) -> bool:
    """For /again. False unless a reply is the last thing that was written for the sender."""
    if not isinstance(last := await last_written(context), Reply):
        return False
    if context.text:
        payload = MessagePayload(
            text=context.text, steering=await context.steering(), kinds=[Kind.DIRECTION],
            earlier=last.id, retries=True,
        )  # fmt: skip
        await context.submit(payload)
    else:
        await _write_again(context, last, None)
    return True


async def _write_again(context: Context, reply: Reply, message_id: int | None) -> None:
    steering = await context.steering_for(reply.prompt, reply.user_id)
    brief = Brief(reply.attempts[reply.shown].brief.task)
    payload = WritePayload(prompt=reply.prompt, steering=steering, reply=reply.id, brief=brief)
    await context.submit(payload, user_id=reply.user_id, message_id=message_id)


async def last_written(context: Context) -> Reply | Turn | None:
    """The sender's last reply here, or the story's last passage if that is newer."""
    chat_id, thread_id = context.chat.key
    own = select(Reply).filter_by(user_id=context.sender, chat_id=chat_id, thread_id=thread_id)
    async with context.begin() as session:
        reply = await session.scalar(own.order_by(Reply.updated.desc()).limit(1))
        story = await queries.latest(session, chat_id, thread_id)
        turn = await queries.last_turn(session, story.id) if story else None
    return turn if turn and (reply is None or turn.created > reply.updated) else reply


async def turn_page(context: Context, button: buttons.Page) -> None:
    reply = await _reply(context, button.reply)
    async with context.begin() as session:
        reply = await session.get_one(Reply, reply.id)
        reply.shown = button.attempt
    await context.show(*page(reply))


async def stop(context: Context, button: buttons.Stop | None = None) -> None:
    """With the button, that one text. Else the sender's own texts in this chat or forum topic.

    An admin or the story's starter who has none there stops everyone's.
    """
    jobs, chat = context.services.jobs, context.chat
    here = [
        runner
        for runner in jobs.runners(lambda job: (job.chat_id, job.thread_id) == chat.key)
        if not runner.awaits_people and not runner.payload.background
    ]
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
    await jobs.drop(lambda job: job.id in blank)
    if len(blank) == len(chosen):
        await chat.say(_(STOPPED))


async def _managed(context: Context, runners: list[AnyRunner]) -> list[AnyRunner]:
    """An admin may stop any of these, and the story's starter those of the story."""
    if not runners or await context.is_admin():
        return runners
    async with context.begin() as session:
        story = await queries.current(session, *context.chat.key)
    if story is None or story.starter_id != context.sender:
        return []
    return [runner for runner in runners if getattr(runner.payload, "story", None) == story.id]


async def _reply(context: Context, reply_id: str) -> Reply:
    async with context.begin() as session:
        reply = await session.get(Reply, reply_id)
    if reply is None:
        raise InputError(_("I no longer have that text."))
    await context.require_being(reply.user_id)
    return reply
