"""Deleting what is no longer needed, and what a person asks to have forgotten."""

from sqlalchemy import delete, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.storage.tables import (
    Bag,
    Ballot,
    Job,
    JobState,
    Preferences,
    Reply,
    StoredUpdate,
    Story,
    Turn,
)

DAY = 24 * 3600
SEEN_SECONDS = 2 * DAY  # Telegram holds an update for one day, so none comes again after this
REPLY_SECONDS = 30 * DAY


async def prune(session: AsyncSession) -> None:
    now = clock.time()
    seen = StoredUpdate.payload.is_(None) & (StoredUpdate.received < now - SEEN_SECONDS)
    await session.execute(delete(StoredUpdate).where(seen))
    finished = (Job.state == JobState.DELIVERED) & (Job.created < now - SEEN_SECONDS)
    await session.execute(delete(Job).where(finished))
    await session.execute(delete(Reply).where(Reply.updated < now - REPLY_SECONDS))


async def forget(session: AsyncSession, user_id: int) -> None:
    """Group stories keep the person's lines, without their name."""
    for table in (Preferences, Bag, Reply, Ballot, Job):
        await session.execute(delete(table).where(table.user_id == user_id))
    if user_id > 0:  # an anonymous admin's id is the group's own
        await session.execute(delete(Story).where(Story.chat_id == user_id))
    for statement in (
        update(StoredUpdate)
        .where(StoredUpdate.user_id == user_id)
        .values(user_id=None, payload=None),
        update(Story).where(Story.starter_id == user_id).values(starter_id=None),
        update(Turn).where(Turn.author_id == user_id).values(author_id=None, author=None),
    ):
        await session.execute(statement)
