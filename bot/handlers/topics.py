"""Choosing a topic: a built-in one, a person's own, a blend, or any subject."""

import asyncio

from bot.call import Call
from bot.delivery.rendering import Text
from bot.jobs.subjects import topic_card
from bot.storage import bags, preferences
from bot.topics import new_subjects, read_topic
from engine.topics import spell


async def change(call: Call, user: int, typed: str) -> Text | None:
    """What to answer, unless a job is to list a new subject's words and answer then."""
    database = call.services.database
    async with database.begin() as session:
        own = await bags.of(session, user)
    parts = await asyncio.to_thread(read_topic, typed, own, call.services.settings.languages)
    topic, new = spell(parts), new_subjects(parts, own)
    if new:
        call.services.jobs.require_room(user)
    async with database.begin() as session:
        await preferences.change(session, user, "pending_topic" if new else "topic", topic)
    if not new:
        listed = {
            name: own[name].words for name, _ in parts if name in own and not own[name].written
        }
        return topic_card(topic, listed)
    ids = {name: own[name].id for name, _ in parts if name in own}
    await call.submit("subject", {"steering": {"topic": topic, "bags": ids}}, user_id=user)
    return None
