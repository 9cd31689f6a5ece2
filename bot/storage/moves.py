"""Follows a group to the new id that it gets as a supergroup."""

from sqlalchemy import delete, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Job, Move, Reply, Story, StoryMessage, Turn


async def move(session: AsyncSession, old: int, new: int) -> bool:
    """False if it is done already. Message ids do not carry over, so they are dropped."""
    if await session.get(Move, old):
        return False
    session.add(Move(old_id=old, new_id=new))
    moved = select(Story.id).where(Story.chat_id == old)
    newer = await session.scalar(select(Story.id).where(Story.chat_id == new, Story.current))
    for statement in (
        delete(StoryMessage).where(StoryMessage.chat_id == old),
        update(Turn).where(Turn.story_id.in_(moved)).values(message_id=None),
        update(Story)
        .where(Story.chat_id == old)
        .values(chat_id=new, current=Story.current & (newer is None)),
        update(Story).where(Story.starter_id == old).values(starter_id=new),
        update(Reply).where(Reply.chat_id == old).values(chat_id=new),
        update(Job).where(Job.chat_id == old).values(chat_id=new, reply_to=None, message_id=None),
    ):
        await session.execute(statement)
    return True
