"""Finds stories, marks the one being written, and changes what a story remembers."""

from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Select, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Story
from engine.api.memory import Memory


def in_chat(chat_id: int, thread_id: int | None, *, one_off: bool = False) -> ColumnElement[bool]:
    return (Story.chat_id == chat_id) & (Story.one_off == one_off) & (Story.thread_id == thread_id)


def listing(chat_id: int, thread_id: int | None) -> Select[Any]:
    """Select a chat's stories: the current one, and then the others from the newest."""
    here = select(Story).where(in_chat(chat_id, thread_id))
    return here.order_by(Story.current.desc(), Story.created.desc())


async def current(session: AsyncSession, chat_id: int, thread_id: int | None) -> Story | None:
    return await session.scalar(select(Story).where(in_chat(chat_id, thread_id), Story.current))


async def latest(session: AsyncSession, chat_id: int, thread_id: int | None) -> Story | None:
    """The story being written, or else the one that was written last."""
    here = select(Story).where(in_chat(chat_id, thread_id))
    return await session.scalar(here.order_by(Story.current.desc(), Story.updated.desc()).limit(1))


async def make_current(session: AsyncSession, story: Story) -> None:
    others = in_chat(story.chat_id, story.thread_id) & (Story.id != story.id)
    await session.execute(update(Story).where(others).values(current=False))
    story.current = True


async def reopen(session: AsyncSession, story: Story) -> bool:
    """Make the story current unless the chat has a current one. Return whether it did."""
    is_free = not await current(session, story.chat_id, story.thread_id)
    story.current |= is_free
    return is_free


async def locked_memory(session: AsyncSession, story: Story) -> Memory:
    """Load the story's memory, locked until the commit, since other lanes also change it."""
    found = select(Story.memory).where(Story.id == story.id).with_for_update()
    return await session.scalar(found) or Memory()


async def revise(session: AsyncSession, story: Story, **changes: Any) -> None:
    """Change some fields of a story's memory."""
    memory = replace(await locked_memory(session, story), **changes)
    await session.execute(update(Story).where(Story.id == story.id).values(memory=memory))
