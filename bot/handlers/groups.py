"""A group that turns into a supergroup keeps its stories and its admission."""

from bot.handlers.context import Context
from bot.handlers.lifecycle import recall
from bot.storage import moves
from bot.stories import queries


async def migrated(context: Context) -> None:
    """Telegram sends one message in the old chat and one in the new, in either order."""
    message, services = context.message, context.services
    assert message is not None
    old, new = (
        message.migrate_from_chat_id or message.chat_id,
        message.migrate_to_chat_id or message.chat_id,
    )
    async with services.database.begin() as session:
        await moves.move(session, old, new)
        story = await queries.current(session, new, None)
    await services.access.reload()
    if story and message.migrate_from_chat_id:
        await recall(context, story)  # replies to the old group's messages no longer reach it
