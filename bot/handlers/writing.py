"""/write and plain text, the buttons under a reply, and /stop."""

from bot.delivery import buttons
from bot.handlers.context import Context
from bot.jobs.replies import WritePayload, page
from bot.jobs.runner import STOPPED, AnyRunner
from bot.locale.i18n import _
from bot.storage.tables import Reply
from bot.stories import queries
from engine.api.errors import MAX_CHARACTERS, InputError


async def write(context: Context) -> None:
    if not context.text:
        raise InputError(_("Give me a few words to continue, like this: /write The kitten"))
    await context.require_writable()
    await context.submit(WritePayload(prompt=context.text, steering=await context.steering()))


async def more(context: Context, button: buttons.More) -> None:
    reply = await _reply(context, button.reply)
    prompt = (reply.prompt + reply.attempts[button.attempt].text)[-MAX_CHARACTERS:]
    payload = WritePayload(prompt=prompt, steering=await context.steering(reply.user_id))
    await context.submit(payload, user_id=reply.user_id)


async def again(context: Context, button: buttons.Again) -> None:
    reply = await _reply(context, button.reply)
    steering, message = await context.steering(reply.user_id), context.message
    payload = WritePayload(prompt=reply.prompt, steering=steering, reply=reply.id)
    await context.submit(payload, user_id=reply.user_id, message_id=message and message.message_id)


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
