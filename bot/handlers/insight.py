"""/compare and /why."""

from sqlalchemy import select

from bot.call import Call
from bot.i18n import _
from bot.jobs.stories import request_fields
from bot.storage import stories
from bot.storage.tables import Json, Reply
from engine.errors import InputError


def _steers(steering: Json) -> bool:
    return bool(steering["strength"] and (steering["topic"] or steering["sentiment"]))


async def compare(call: Call) -> None:
    steering = await call.steering()
    if not call.text:
        raise InputError(_("Give me a few words to continue, like this: /compare The kitten"))
    if not _steers(steering):
        raise InputError(
            _(
                "Both texts would be the same. Set a /topic or a /sentiment, and a /strength "
                "above 0."
            )
        )
    await call.require_writable()
    await call.submit("compare", {"prompt": call.text, "steering": steering})


async def why(call: Call) -> None:
    """The sender's last reply here, or the story's last passage if that is newer."""
    place = call.place
    details: Json | None = None
    here = (
        (Reply.user_id == call.sender)
        & (Reply.chat_id == place.chat_id)
        & (Reply.thread_id == place.thread_id)
    )
    async with call.services.database.begin() as session:
        reply = await session.scalar(
            select(Reply).where(here).order_by(Reply.updated.desc()).limit(1)
        )
        story = await stories.current(session, place.chat_id, place.thread_id)
        turn = story and await stories.last_turn(session, story.id)
        if story and turn and turn.passage and (reply is None or turn.created > reply.updated):
            prompt = f"{await stories.in_view(session, story, turn.number)} {turn.line}".strip()
            text = turn.passage if turn.line else " " + turn.passage
            details = {"prompt": prompt, "text": text, "steering": request_fields(turn.steering)}
        elif reply:
            details = {"prompt": reply.prompt, **reply.attempts[reply.shown]}
    if details is None:
        raise InputError(_("I have written nothing for you here yet."))
    if not _steers(details["steering"]):
        raise InputError(
            _("That text was not steered. Set a /topic or a /sentiment, and write another.")
        )
    await call.submit("why", details)
