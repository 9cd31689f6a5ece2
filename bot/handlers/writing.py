"""/write and plain text, the buttons under a reply, and /stop."""

from bot.call import Call
from bot.i18n import _
from bot.jobs.replies import page
from bot.storage.tables import Reply
from engine.errors import InputError

_LONGEST_PROMPT = 12_000  # characters, which is more than any context holds


async def write(call: Call) -> None:
    if not call.text:
        raise InputError(_("Give me a few words to continue, like this: /write The kitten"))
    await call.require_writable()
    await call.submit(
        "write", {"prompt": call.text[-_LONGEST_PROMPT:], "steering": await call.steering()}
    )


async def more(call: Call) -> None:
    reply, at = await _reply(call)
    prompt = (reply.prompt + reply.attempts[at]["text"])[-_LONGEST_PROMPT:]
    details = {"prompt": prompt, "steering": await call.steering(reply.user_id)}
    await call.submit("write", details, user_id=reply.user_id)


async def again(call: Call) -> None:
    reply, _at = await _reply(call)
    details = {
        "prompt": reply.prompt,
        "steering": await call.steering(reply.user_id),
        "reply": reply.id,
    }
    await call.submit(
        "write", details, user_id=reply.user_id, message_id=call.message and call.message.message_id
    )


async def turn_page(call: Call) -> None:
    reply, at = await _reply(call)
    async with call.services.database.begin() as session:
        reply = await session.get_one(Reply, reply.id)
        reply.shown = at
    await call.show(*page(reply))


async def stop(call: Call) -> None:
    """The sender's own texts in this chat or forum topic, or with the button, that one text."""
    place, jobs = call.place, call.services.jobs
    if call.query:
        works = jobs.works(lambda job: job.id == call.text)
        for work in works:
            await call.require_being(work.job.user_id)
    else:
        here = (call.sender, place.chat_id, place.thread_id)
        works = jobs.works(lambda job: (job.user_id, job.chat_id, job.thread_id) == here)
    if not (works := [work for work in works if not work.parked]):
        raise InputError(_("There is nothing to stop."))
    for work in works:
        work.stop.set()


async def _reply(call: Call) -> tuple[Reply, int]:
    reply_id, _colon, at = call.text.partition(":")
    async with call.services.database.begin() as session:
        reply = await session.get(Reply, reply_id)
    if reply is None:
        raise InputError(_("I no longer have that text."))
    await call.require_being(reply.user_id)
    return reply, min(int(at or 0), len(reply.attempts) - 1)
