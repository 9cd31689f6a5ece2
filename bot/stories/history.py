"""Reads a story's tree of turns.

Each `Turn` from here is a copy that no session holds, with the story's replacements applied.
Only `pages` and `has_played` take longer in a longer story.
"""

from collections.abc import AsyncIterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import CTE, Integer, Select, bindparam, exists, literal_column, select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import aliased

from bot.storage.database import Database
from bot.storage.tables import Replacement, Story, Turn
from bot.stories import substitution

Entry = Turn | Replacement

RECENT_TURNS = 20  # whoever wrote one of these is playing
_PAGE = 200  # turns that one transaction loads of a long path
_UNLIMITED = 2**31 - 1
_ALL = tuple(Turn.__table__.columns.keys())
_TEXT = ("id", "parent_id", "opening_id", "number", "replacements", "line", "passage")


@cache
def ancestors(columns: tuple[str, ...] = ("id", "parent_id", "number")) -> CTE:
    """A CTE of the turn `:last` and its ancestors, down to number `:first` or `:count` rows."""
    turns = Turn.__table__
    first = bindparam("first", 0, Integer)
    count = bindparam("count", _UNLIMITED, Integer)
    wanted = [turns.c[name] for name in columns]
    start = select(*wanted, literal_column("1", Integer).label("depth"))
    path = start.where(turns.c.id == bindparam("last")).cte("path", recursive=True)
    older = select(*wanted, path.c.depth + 1).where(turns.c.id == path.c.parent_id)
    return path.union_all(older.where(path.c.number > first, path.c.depth < count))


@cache
def _newest_first(columns: tuple[str, ...]) -> Select[Any]:
    path = ancestors(columns)
    return select(*(path.c[name] for name in columns)).order_by(path.c.depth)


async def _path(
    session: AsyncSession, story_id: str, last: str | None, columns: tuple[str, ...], **limits: int
) -> list[Turn]:
    if last is None:
        return []
    rows = await session.execute(_newest_first(columns), {"last": last} | limits)
    turns = [Turn(**row) for row in rows.mappings()]
    oldest = min((one.replacements for one in turns), default=_UNLIMITED)
    for each in await replacements(session, story_id, oldest):
        for one in turns:
            if one.replacements <= each.ordinal and not each.undone:
                changed = substitution.in_turn(each.old, each.new, one.line, one.passage)
                one.line, one.passage = changed or (one.line, one.passage)
    return turns


async def replacements(session: AsyncSession, story_id: str, first: int = 0) -> list[Replacement]:
    """The story's replacements from ordinal `first` on, in order, including undone ones."""
    found = select(Replacement).filter_by(story_id=story_id).where(Replacement.ordinal >= first)
    return list(await session.scalars(found.order_by(Replacement.ordinal)))


async def turn(session: AsyncSession, story_id: str, turn_id: str | None) -> Turn | None:
    return next(iter(await _path(session, story_id, turn_id, _ALL, count=1)), None)


async def entry(session: AsyncSession, story_id: str, entry_id: str) -> Entry | None:
    found = await turn(session, story_id, entry_id)
    return found or await session.get(Replacement, (story_id, entry_id))


async def attempt(
    session: AsyncSession, story_id: str, line_id: str, number: int, parent_id: str | None = None
) -> Turn | None:
    found = select(Turn.id).filter_by(line_id=line_id, attempt=number, parent_id=parent_id)
    return await turn(session, story_id, await session.scalar(found))


async def recent(session: AsyncSession, story_id: str, count: int = RECENT_TURNS) -> list[Turn]:
    """The story's last turns, the newest first."""
    story = await session.get(Story, story_id)
    return await _path(session, story_id, story.head_id if story else None, _ALL, count=count)


async def last_turn(session: AsyncSession, story_id: str) -> Turn | None:
    return next(iter(await recent(session, story_id, 1)), None)


async def in_view(
    session: AsyncSession, story_id: str, last: str | None, window: int
) -> list[Turn]:
    """The opening, and the turns from number `window` up to `last`, with only their texts."""
    turns = await _path(session, story_id, last, _TEXT, first=window)
    opening = await _path(session, story_id, turns[0].opening_id, _TEXT) if turns else []
    return opening + [each for each in reversed(turns) if each.number >= window]


async def texts_in_view(session: AsyncSession, story: Story) -> list[str]:
    """The texts of the opening and of the turns in the story's window, in order."""
    return [each.text for each in await in_view(session, story.id, story.head_id, story.window)]


async def pages(
    database: Database, story_id: str, last: str | None, first: int = 0, more: Sequence[str] = ()
) -> AsyncIterator[list[Turn]]:
    """The turns from `last` back to number `first`, with their texts and these further columns.

    Turns never change, so each page has a transaction of its own, and other work goes on between.
    """
    while last:
        async with database.begin() as session:
            page = await _path(session, story_id, last, (*_TEXT, *more), first=first, count=_PAGE)
        yield page
        last = page[-1].parent_id if page and page[-1].number > first else None


async def siblings(session: AsyncSession, of: Turn) -> list[tuple[str, int]]:
    """The `line_id` and `attempt` of every turn with the same parent, this one included."""
    found = select(Turn.line_id, Turn.attempt).filter_by(tree_id=of.tree_id, parent_id=of.parent_id)
    return [(line, number) for line, number in await session.execute(found.order_by(Turn.attempt))]


async def bare_sibling(session: AsyncSession, of: Turn) -> str | None:
    """The id of an attempt at the turn's line that has no passage, if there is one."""
    found = select(Turn.id).filter_by(line_id=of.line_id, kind=of.kind, passage="")
    return await session.scalar(found.limit(1))


async def continuation(session: AsyncSession, story_id: str, of: Turn) -> Turn | None:
    """The turn's newest child that has children itself, or else its newest child."""
    child = aliased(Turn)
    went_on = exists().where(child.tree_id == Turn.tree_id, child.parent_id == Turn.id)
    found = select(Turn.id).filter_by(tree_id=of.tree_id, parent_id=of.id)
    best = found.order_by(went_on.desc(), Turn.attempt.desc()).limit(1)
    return await turn(session, story_id, await session.scalar(best))


async def players(session: AsyncSession, story_id: str) -> dict[int, str]:
    """The names of those who are playing, by id. Whoever wrote last comes first."""
    names: dict[int, str] = {}
    for turn in await recent(session, story_id):
        if turn.author_id and turn.author:
            names.setdefault(turn.author_id, turn.author)
    return names


async def has_played(session: AsyncSession, story: Story, user_id: int) -> bool:
    path = ancestors(("parent_id", "number", "author_id", "author"))
    credited = select(path.c.number).where(path.c.author_id == user_id, path.c.author.is_not(None))
    return await session.scalar(credited.limit(1), {"last": story.head_id}) is not None
