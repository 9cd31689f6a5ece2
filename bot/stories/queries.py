"""Finds stories, their turns and their messages, and marks the one being written."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Story, StoryMessage, Turn, TurnAttempt
from engine.api.memory import Memory

RECENT_TURNS = 20  # whoever wrote one of these is playing


def held_in(chat_id: int, thread_id: int | None) -> ColumnElement[bool]:
    return (Story.chat_id == chat_id) & (Story.thread_id == thread_id)


def part_of(story_id: str) -> ColumnElement[bool]:
    """A story's turns, without those that are undone."""
    return (Turn.story_id == story_id) & ~Turn.undone


def shelf(chat_id: int, thread_id: int | None) -> Select[Any]:
    """The story being written, and then the others from the newest."""
    here = select(Story).where(held_in(chat_id, thread_id))
    return here.order_by(Story.current.desc(), Story.created.desc())


async def current(session: AsyncSession, chat_id: int, thread_id: int | None) -> Story | None:
    return await session.scalar(select(Story).where(held_in(chat_id, thread_id), Story.current))


async def latest(session: AsyncSession, chat_id: int, thread_id: int | None) -> Story | None:
    """The story being written, or else the one that was written last."""
    newest: Story | None = await session.scalar(shelf(chat_id, thread_id).limit(1))
    if newest is None or newest.current:
        return newest
    written = select(Story).join(Turn).where(held_in(chat_id, thread_id))
    return await session.scalar(written.order_by(Turn.created.desc()).limit(1)) or newest


async def make_current(session: AsyncSession, story: Story) -> None:
    others = held_in(story.chat_id, story.thread_id) & (Story.id != story.id)
    await session.execute(update(Story).where(others).values(current=False))
    story.current = True


async def delete_story(session: AsyncSession, story: Story) -> None:
    """Its turns and all else that is part of it go with it."""
    after_it = held_in(story.chat_id, story.thread_id) & (Story.replaced_id == story.id)
    await session.execute(update(Story).where(after_it).values(replaced_id=None))
    await session.execute(delete(Story).where(Story.id == story.id))


async def of_message(
    session: AsyncSession, chat_id: int, thread_id: int | None, message_id: int
) -> Story | None:
    linked = (StoryMessage.chat_id == chat_id) & (StoryMessage.message_id == message_id)
    found = select(Story).join(StoryMessage).where(linked, held_in(chat_id, thread_id))
    return await session.scalar(found)


async def link(session: AsyncSession, story_id: str, chat_id: int, message_id: int) -> None:
    await session.merge(StoryMessage(chat_id=chat_id, message_id=message_id, story_id=story_id))


async def newest_message(session: AsyncSession, story_id: str, chat_id: int) -> int:
    """0 if it has none."""
    newest = select(func.max(StoryMessage.message_id)).filter_by(story_id=story_id, chat_id=chat_id)
    return await session.scalar(newest) or 0


async def turns(session: AsyncSession, story_id: str, first: int = 0) -> Sequence[Turn]:
    """Those from `first` on."""
    wanted = select(Turn).where(part_of(story_id), Turn.number.between(first, 2**62))
    return (await session.scalars(wanted.order_by(Turn.number))).all()


async def recent(session: AsyncSession, story_id: str, count: int = RECENT_TURNS) -> Sequence[Turn]:
    """The newest first."""
    newest = select(Turn).where(part_of(story_id)).order_by(Turn.number.desc())
    return (await session.scalars(newest.limit(count))).all()


async def last_turn(session: AsyncSession, story_id: str) -> Turn | None:
    return next(iter(await recent(session, story_id, 1)), None)


async def find_turn(session: AsyncSession, story_id: str, kind: ColumnElement[bool]) -> Turn | None:
    return await session.scalar(select(Turn).where(part_of(story_id), kind).limit(1))


async def old_turn_in(session: AsyncSession, story_id: str, message_id: int) -> Turn | None:
    """The turn that this message shows, if the story has gone on since."""
    turn = await find_turn(session, story_id, Turn.message_id == message_id)
    return turn if turn and turn is not await last_turn(session, story_id) else None


async def texts(session: AsyncSession, story_id: str) -> list[str]:
    """Every turn's text, which is far quicker to load than the turns."""
    wanted = select(Turn.line + Turn.passage).where(part_of(story_id))
    return [text.strip() for text in await session.scalars(wanted.order_by(Turn.number))]


async def attempt_numbers(session: AsyncSession, turn: Turn) -> list[int]:
    found = select(TurnAttempt.number).filter_by(turn_id=turn.id).order_by(TurnAttempt.number)
    return list(await session.scalars(found))


async def players(session: AsyncSession, story_id: str) -> dict[int, str]:
    """The names of those who are playing, by id. Whoever wrote last comes first."""
    turns = await recent(session, story_id)
    return {turn.author_id: turn.author for turn in turns if turn.author_id and turn.author}


async def has_played(session: AsyncSession, story_id: str, user_id: int) -> bool:
    credited = (Turn.author_id == user_id) & Turn.author.is_not(None)
    return bool(await find_turn(session, story_id, credited))


async def locked_memory(session: AsyncSession, story: Story) -> Memory:
    """Players and a background job both change it, so it stays locked until the commit."""
    found = select(Story.memory).where(Story.id == story.id).with_for_update()
    return await session.scalar(found) or Memory()


async def revise(session: AsyncSession, story: Story, **changes: Any) -> None:
    """Change some fields of a story's memory."""
    memory = replace(await locked_memory(session, story), **changes)
    await session.execute(update(Story).where(Story.id == story.id).values(memory=memory))
