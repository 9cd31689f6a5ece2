"""/write, the buttons under a reply, and /stop."""

from sqlalchemy import select

from bot.delivery import buttons
from bot.handlers import offers, quoting
from bot.handlers.context import Context
from bot.jobs.replies import WritePayload, page
from bot.jobs.runner import STOPPED, AnyRunner
from bot.locale.i18n import _
from bot.storage.tables import Reply, Turn
from bot.stories import queries
from bot.stories.lines import MAX_TEXT
from engine.api.errors import InputError


async def write(context: Context, prompt: str = "") -> None:
    """`prompt` takes the place of the text that was sent, and ends with it."""
    await quoting.take_replied_text(context, passages=True)
    question = _("Give me a few words to continue, like this: /write The kitten")
    offers.require_text(context, question, shared=True)
    await context.require_writable()
    prompt = prompt or context.text
    await context.submit(WritePayload(prompt=prompt, steering=await context.steering_for(prompt)))


def prompt_after(reply: Reply, attempt: int, line: str = "") -> str:
    return f"{reply.prompt}{reply.attempts[attempt].text} {line}".rstrip()[-MAX_TEXT:]


async def more(context: Context, button: buttons.More) -> None:
    reply = await _reply(context, button.reply)
    prompt = prompt_after(reply, button.attempt)
    payload = WritePayload(
        prompt=prompt, steering=await context.steering_for(prompt, reply.user_id)
    )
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
    await _write_again(context, last, None)
    return True


async def _write_again(context: Context, reply: Reply, message_id: int | None) -> None:
    steering = await context.steering_for(reply.prompt, reply.user_id)
    payload = WritePayload(prompt=reply.prompt, steering=steering, reply=reply.id)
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
