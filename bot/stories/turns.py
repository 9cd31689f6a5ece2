"""Adds turns to a story's tree, and moves the story's head. It changes and deletes no turn.

Only jobs call this. Those that change a story's turns share its lane, and so run one at a time.
"""

from typing import Any

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.storage.tables import Replacement, Story, Turn
from bot.stories import history
from engine.api.memory import Memory


async def append(session: AsyncSession, story: Story, turn: Turn) -> Turn:
    """Make a new turn the story's next."""
    last = await history.last_turn(session, story.id)
    turn.parent_id = last.id if last else None
    turn.number = last.number + 1 if last else 0
    turn.opening_id = last.opening_id if last else turn.id
    turn.line_id = turn.id
    story.undone = []
    return await _add(session, story, turn)


async def start(session: AsyncSession, story: Story, path: list[Turn]) -> None:
    """Give an empty story all of these turns at once."""
    memory = story.memory or Memory()
    for number, turn in enumerate(path):
        turn.story_id, turn.tree_id = story.id, story.tree_id
        turn.opening_id = path[0].id
        turn.parent_id = path[number - 1].id if number else None
        turn.line_id = turn.id
        turn.number = number
        turn.attempt = turn.replacements = 0
        turn.window = min(story.window, max(1, number - 1))
        turn.memory = memory if turn.window == story.window else Memory()
    session.add_all(path)
    move(story, path[-1].id)


async def add_attempt(session: AsyncSession, story: Story, last: Turn, **changes: Any) -> Turn:
    """Put a sibling in the last turn's place. `changes` are its id, and the fields that differ."""
    fresh = {"created": clock.time(), "edited": False, "editor_id": None, "edits": None}
    turn = Turn(**last.columns | fresh | changes)
    turn.opening_id = last.opening_id if last.number else turn.id
    return await _add(session, story, turn)


async def redo(session: AsyncSession, story: Story, undone: Turn, last: Turn, new_id: str) -> str:
    """Make an undone turn the story's next again, and return its id.

    If it followed another attempt at the last line, a copy of it follows this one.
    """
    if undone.parent_id == last.id:
        found: str | None = undone.id
    else:
        copies = select(Turn.id).filter_by(line_id=undone.line_id, parent_id=last.id)
        found = await session.scalar(copies.order_by(Turn.attempt.desc()).limit(1))
    if found:
        move(story, found)
        return found
    place = {"id": new_id, "parent_id": last.id, "opening_id": last.opening_id, "edits": None}
    return (await _add(session, story, Turn(**undone.columns | place))).id


async def _add(session: AsyncSession, story: Story, turn: Turn) -> Turn:
    turn.story_id, turn.tree_id = story.id, story.tree_id
    turn.attempt = max((n for _, n in await history.siblings(session, turn)), default=-1) + 1
    count = select(func.count()).where(Replacement.story_id == story.id)
    turn.replacements = await session.scalar(count) or 0
    if turn.window is None:  # no prompt was built for it, but undoing it goes back to this memory
        turn.window, turn.memory = story.window, story.memory or Memory()
    session.add(turn)
    move(story, turn.id)
    return turn


def move(story: Story, turn_id: str | None) -> None:
    """Make this turn the story's last."""
    story.head_id = turn_id
    story.updated = clock.time()
