"""A group that turns into a supergroup keeps its stories and its admission."""

from bot.call import Call
from bot.handlers.shelf import recall
from bot.storage import moves, stories


async def migrated(call: Call) -> None:
    """Telegram sends one message in the old chat and one in the new, in either order."""
    message, services = call.message, call.services
    assert message is not None
    old, new = (
        message.migrate_from_chat_id or message.chat_id,
        message.migrate_to_chat_id or message.chat_id,
    )
    async with services.database.begin() as session:
        await moves.move(session, old, new)
        story = await stories.current(session, new, None)
    await services.access.reload()
    if story and message.migrate_from_chat_id:
        await recall(call, story)  # replies to the old group's messages no longer reach it
