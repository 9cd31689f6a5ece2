"""Finding stories, and the text that the model is shown of one."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Story, StoryMessage, Turn

_OPENING_CHARACTERS = 600
_WINDOW_CHARACTERS = 2400  # of recent turns. Past it, the older half goes.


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
    return await session.scalar(
        select(Story).join(StoryMessage).where(linked, held_in(chat_id, thread_id))
    )


async def link(session: AsyncSession, story_id: str, chat_id: int, message_id: int) -> None:
    await session.merge(StoryMessage(chat_id=chat_id, message_id=message_id, story_id=story_id))


async def turns(session: AsyncSession, story_id: str, first: int = 0) -> Sequence[Turn]:
    """Turn 0, and those from `first` on."""
    wanted = (Turn.story_id == story_id) & Turn.number.between(first, 2**62)
    later = (await session.scalars(select(Turn).where(wanted).order_by(Turn.number))).all()
    opening = select(Turn).where(Turn.story_id == story_id, Turn.number == 0)
    return [*(await session.scalars(opening)), *later] if first else later


async def last_turn(session: AsyncSession, story_id: str) -> Turn | None:
    return await session.scalar(
        select(Turn).where(Turn.story_id == story_id).order_by(Turn.number.desc()).limit(1)
    )


async def in_view(session: AsyncSession, story: Story, before: int | None = None) -> str:
    """The opening and the recent turns. It only grows at its end until the window moves."""
    seen = [
        turn.text for turn in await turns(session, story.id, story.window) if turn.number != before
    ]
    if story.window > 1 and len(seen[0]) > _OPENING_CHARACTERS:
        seen[0] = seen[0][:_OPENING_CHARACTERS].rpartition(" ")[0] + "…"
    return " ".join(filter(None, seen))


async def add_turn(session: AsyncSession, story: Story, turn: Turn) -> bool:
    """Append a turn. True if that moved the window, which it does seldom and by a lot."""
    last = await last_turn(session, story.id)
    turn.story_id, turn.number = story.id, last.number + 1 if last else 0
    session.add(turn)
    recent = list(await turns(session, story.id, story.window))[1:]
    if len(recent) < 2 or sum(len(each.text) for each in recent) <= _WINDOW_CHARACTERS:
        return False
    while len(recent) > 1 and sum(len(each.text) for each in recent) > _WINDOW_CHARACTERS // 2:
        del recent[0]
    story.window = recent[0].number
    return True
