"""/write and plain text, the buttons under a reply, and /stop."""

from bot.delivery import buttons
from bot.handlers.context import Context
from bot.jobs.replies import WritePayload, page
from bot.locale.i18n import _
from bot.storage.tables import Reply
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
    """The sender's own texts in this chat or forum topic, or with the button, that one text."""
    jobs, here = context.services.jobs, (context.sender, *context.chat.key)
    if button:
        runners = jobs.runners(lambda job: job.id == button.job)
        for runner in runners:
            await context.require_being(runner.job.user_id)
    else:
        runners = jobs.runners(lambda job: (job.user_id, job.chat_id, job.thread_id) == here)
    if not (runners := [runner for runner in runners if not runner.awaits_people]):
        raise InputError(_("There is nothing to stop."))
    for runner in runners:
        runner.stop.set()


async def _reply(context: Context, reply_id: str) -> Reply:
    async with context.begin() as session:
        reply = await session.get(Reply, reply_id)
    if reply is None:
        raise InputError(_("I no longer have that text."))
    await context.require_being(reply.user_id)
    return reply
