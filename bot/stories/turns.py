"""Appends, undoes and copies a story's turns, and builds its prompts.

Only jobs call this. Those that change a story's turns share its lane, and so run one at a time.
"""

from dataclasses import replace
from typing import Any
from uuid import uuid4

from sqlalchemy import delete
from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Revision, Story, Turn, TurnAttempt
from bot.storage.values import MAX_ATTEMPTS
from bot.stories import characters, queries, summaries
from engine.api.brief import Brief, Task
from engine.api.language import language
from engine.api.memory import Memory, recall
from engine.api.messages import Prompt


async def next_prompt(
    session: AsyncSession,
    story: Story,
    line: str = "",
    end: int | None = None,
    brief: Brief | None = None,
) -> Prompt:
    """It only grows at its end until the window moves, so the engine's KV cache stays of use.

    With `end`, it leaves out the turns from that one on.
    """
    texts, memory = (await queries.texts(session, story.id))[:end], story.memory or Memory()
    in_view = len(texts) - story.window
    recalled = recall(line, texts, in_view, language(story.language)) if story.window > 1 else []
    return Prompt.of_story(
        story.id, texts, story.window, replace(memory, recalled=recalled), line, brief
    )


async def prompt_of(session: AsyncSession, turn: Turn) -> tuple[Prompt, str]:
    """The prompt that a turn's passage was written from, and what the model wrote after it."""
    window, written = turn.window, turn.passage
    if window is None:  # the turn has no record, so the story's present window is the best guess
        window = max(1, min(turn.number - 1, (await session.get_one(Story, turn.story_id)).window))
        written = written if turn.line else " " + written
    texts = (await queries.texts(session, turn.story_id))[: turn.number]
    memory, brief = turn.memory or Memory(), brief_of(turn)
    return Prompt.of_story(turn.story_id, texts, window, memory, turn.line, brief), written


def brief_of(turn: Turn) -> Brief:
    """Without a record, the engine sees for itself whether an opening is a request."""
    return turn.brief or Brief(Task.ENDING if turn.ending else None)


async def append(session: AsyncSession, story: Story, turn: Turn) -> None:
    """What was undone can no longer be redone after this."""
    last = await queries.last_turn(session, story.id)
    turn.story_id, turn.number = story.id, last.number + 1 if last else 0
    await session.execute(delete(Turn).where(Turn.story_id == story.id, Turn.number >= turn.number))
    await settle(session, story)
    session.add(turn)


async def undo(session: AsyncSession, story: Story, last: Turn) -> None:
    await settle(session, story)
    last.undone = True
    await summaries.rewind(session, story, last)


async def redo(session: AsyncSession, story: Story, undone: Turn) -> None:
    await settle(session, story)
    undone.undone = False


async def settle(session: AsyncSession, story: Story) -> None:
    """Something else is being done to the story, so its latest revision stands as it is."""
    await session.execute(delete(Revision).where(Revision.story_id == story.id))


async def keep_attempt(session: AsyncSession, turn: Turn) -> None:
    """Make sure that the turn's passage is among its attempts."""
    if turn.attempt is None and turn.passage:
        turn.attempt = await _store_attempt(session, turn, turn.written)


async def add_attempt(session: AsyncSession, story: Story, turn: Turn, **changes: Any) -> None:
    """Give the turn another passage. `changes` are fields of `Written`."""
    await keep_attempt(session, turn)
    number = await _store_attempt(session, turn, turn.written | changes)
    await show_attempt(session, story, turn, number)


async def show_attempt(session: AsyncSession, story: Story, turn: Turn, number: int | None) -> None:
    """With None, the turn has no passage."""
    attempt = None if number is None else await session.get(TurnAttempt, (turn.id, number))
    for name, value in (attempt.written if attempt else {"passage": ""}).items():
        setattr(turn, name, value)
    turn.attempt = number
    summaries.outdate(story, turn.number)


async def _store_attempt(session: AsyncSession, turn: Turn, written: dict[str, Any]) -> int:
    number = max(await queries.attempt_numbers(session, turn), default=-1) + 1
    session.add(TurnAttempt(turn_id=turn.id, number=number, **written))
    oldest = (TurnAttempt.number <= number - MAX_ATTEMPTS) & (TurnAttempt.number != turn.attempt)
    await session.execute(delete(TurnAttempt).where(TurnAttempt.turn_id == turn.id, oldest))
    return number


async def branch(session: AsyncSession, story: Story, after: str) -> None:
    """Fill an empty story with a copy of another, up to the turn with this id."""
    fork = await session.get(Turn, after)
    if fork is None or await queries.last_turn(session, story.id):
        return
    source = await session.get_one(Story, fork.story_id)
    for name in ("steering", "window", "memory", "draft", "revised", "never"):
        setattr(story, name, getattr(source, name))
    await characters.copy(session, source, story)
    for turn in await queries.turns(session, source.id):
        if turn.number > fork.number:
            return await summaries.rewind(session, story, turn)
        names = ("created", "number", "author_id", "author", "line", "ending", "tally")
        copied = {name: getattr(turn, name) for name in (*names, "typed", "kind")} | turn.written
        session.add(Turn(id=uuid4().hex, story_id=story.id, **copied))
