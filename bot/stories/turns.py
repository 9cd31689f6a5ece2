"""Appends and undoes a story's turns, and builds its prompts.

Only jobs call this. Those that change a story's turns share its lane, and so run one at a time.
"""

from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Story, Turn
from bot.stories import queries
from engine.api.memory import Memory, leaving, recall
from engine.api.messages import Prompt


async def next_prompt(
    session: AsyncSession, story: Story, line: str = "", lead: str = ""
) -> Prompt:
    """It only grows at its end until the window moves, so the engine's KV cache stays of use."""
    texts, memory = await queries.texts(session, story.id), story.memory or Memory()
    recalled = recall(line, texts, len(texts) - story.window) if story.window > 1 else []
    return Prompt.of_story(
        story.id, texts, story.window, replace(memory, recalled=recalled), line, lead
    )


async def prompt_of(session: AsyncSession, turn: Turn) -> tuple[Prompt, str]:
    """The prompt that a turn's passage was written from, and what the model wrote after it."""
    window, lead, written = turn.window, turn.lead or "", turn.passage
    if window is None:  # the turn has no record, so the story's present window is the best guess
        window = max(1, min(turn.number - 1, (await session.get_one(Story, turn.story_id)).window))
        written = written if turn.line else " " + written
    texts = (await queries.texts(session, turn.story_id))[: turn.number]
    prompt = Prompt.of_story(turn.story_id, texts, window, turn.memory or Memory(), turn.line, lead)
    return prompt, written.removeprefix(lead)


async def append(session: AsyncSession, story: Story, turn: Turn) -> bool:
    """True if the story now has more in view than it should."""
    last = await queries.last_turn(session, story.id)
    turn.story_id, turn.number = story.id, last.number + 1 if last else 0
    session.add(turn)
    recent = list(await queries.turns(session, story.id, story.window))[1:]
    return bool(leaving([each.text for each in recent]))


async def undo(session: AsyncSession, story: Story, last: Turn) -> str:
    """Returns the text that is gone. Of the first turn, the opening line stays.

    If the window has moved since that turn was written, it goes back, and the summary with it.
    """
    if last.number == 0:
        removed, last.passage = last.passage, ""
        return removed
    await session.delete(last)
    window = last.window if last.window and last.memory else max(1, last.number - 3)
    if window < story.window:
        earlier = last.memory or Memory()
        await queries.revise(session, story, summary=earlier.summary, cast=earlier.cast)
        story.window = window
    return last.text
