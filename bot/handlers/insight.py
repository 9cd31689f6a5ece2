"""/compare and /why."""

from sqlalchemy import select

from bot.handlers.context import Context
from bot.jobs.insight import ComparePayload, WhyPayload
from bot.locale.i18n import _
from bot.storage.tables import Reply
from bot.stories import queries
from engine.api.errors import InputError


async def compare(context: Context) -> None:
    steering = await context.steering()
    if not context.text:
        raise InputError(_("Give me a few words to continue, like this: /compare The kitten"))
    if not steering.steers:
        raise InputError(
            _(
                "Both texts would be the same. Set a /topic or a /sentiment, and a /strength "
                "above 0."
            )
        )
    await context.require_writable()
    await context.submit(ComparePayload(prompt=context.text, steering=steering))


async def why(context: Context) -> None:
    """The sender's last reply here, or the story's last passage if that is newer."""
    chat_id, thread_id = context.chat.key
    own = select(Reply).filter_by(user_id=context.sender, chat_id=chat_id, thread_id=thread_id)
    async with context.begin() as session:
        reply = await session.scalar(own.order_by(Reply.updated.desc()).limit(1))
        story = await queries.current(session, chat_id, thread_id)
        turn = story and await queries.last_turn(session, story.id)
    if turn and turn.passage and (reply is None or turn.created > reply.updated):
        payload = WhyPayload(turn=turn.id, steering=turn.steering)
    elif reply:
        payload = WhyPayload(prompt=reply.prompt, **vars(reply.attempts[reply.shown]))
    else:
        raise InputError(_("I have written nothing for you here yet."))
    if not payload.steering.steers:
        raise InputError(
            _("That text was not steered. Set a /topic or a /sentiment, and write another.")
        )
    await context.submit(payload)
