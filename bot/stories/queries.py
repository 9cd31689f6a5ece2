"""Finds stories, their turns and their messages, and marks the one being written."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.locale.i18n import _
from bot.storage.tables import Story, StoryMessage, Turn
from engine.api.errors import InputError
from engine.api.memory import Memory


def held_in(chat_id: int, thread_id: int | None) -> ColumnElement[bool]:
    return (Story.chat_id == chat_id) & (Story.thread_id == thread_id)


async def current(session: AsyncSession, chat_id: int, thread_id: int | None) -> Story | None:
    return await session.scalar(select(Story).where(held_in(chat_id, thread_id), Story.current))


async def make_current(session: AsyncSession, story: Story) -> None:
    others = held_in(story.chat_id, story.thread_id) & (Story.id != story.id)
    await session.execute(update(Story).where(others).values(current=False))
    story.current = True


async def of_message(
    session: AsyncSession, chat_id: int, thread_id: int | None, message_id: int
) -> Story | None:
    linked = (StoryMessage.chat_id == chat_id) & (StoryMessage.message_id == message_id)
    found = select(Story).join(StoryMessage).where(linked, held_in(chat_id, thread_id))
    return await session.scalar(found)


async def link(session: AsyncSession, story_id: str, chat_id: int, message_id: int) -> None:
    await session.merge(StoryMessage(chat_id=chat_id, message_id=message_id, story_id=story_id))


async def turns(session: AsyncSession, story_id: str, first: int = 0) -> Sequence[Turn]:
    """Turn 0, and those from `first` on."""
    wanted = (Turn.story_id == story_id) & Turn.number.between(first, 2**62)
    later = (await session.scalars(select(Turn).where(wanted).order_by(Turn.number))).all()
    opening = select(Turn).where(Turn.story_id == story_id, Turn.number == 0)
    return [*(await session.scalars(opening)), *later] if first else later


async def texts(session: AsyncSession, story_id: str) -> list[str]:
    """Every turn's text, which is far quicker to load than the turns."""
    wanted = select(Turn.line + Turn.passage).where(Turn.story_id == story_id)
    return [text.strip() for text in await session.scalars(wanted.order_by(Turn.number))]


async def has_turn(session: AsyncSession, story_id: str, kind: ColumnElement[bool]) -> bool:
    return bool(await session.scalar(select(Turn.id).where(Turn.story_id == story_id, kind)))


async def locked_memory(session: AsyncSession, story: Story) -> Memory:
    """Players and a background job both change it, so it stays locked until the commit."""
    found = select(Story.memory).where(Story.id == story.id).with_for_update()
    return await session.scalar(found) or Memory()


async def revise(session: AsyncSession, story: Story, **changes: Any) -> None:
    """Change some fields of a story's memory."""
    memory = replace(await locked_memory(session, story), **changes)
    await session.execute(update(Story).where(Story.id == story.id).values(memory=memory))


async def last_turn(session: AsyncSession, story_id: str) -> Turn | None:
    newest = select(Turn).where(Turn.story_id == story_id).order_by(Turn.number.desc())
    return await session.scalar(newest.limit(1))


async def undoable(
    session: AsyncSession, story_id: str, turn_id: str | None, user_id: int, manager: bool
) -> Turn:
    """The last turn, if it is the one that is meant and this person may undo it."""
    last = await last_turn(session, story_id)
    if last and turn_id not in (None, last.id):
        raise InputError(_("Only the last passage can be undone."))
    if last is None or (last.number == 0 and not last.passage):
        raise InputError(_("There is nothing to undo."))
    if last.author_id != user_id and not manager:
        raise InputError(_("Only its author, the story's starter or an admin can undo that."))
    return last
