"""Appends and undoes a story's turns, and builds its prompts.

Only jobs call this. Those that change a story share its lane, and so run one at a time, in order.
"""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Story, Turn
from bot.stories import queries
from engine.api.messages import Prompt

_WINDOW_CHARACTERS = 6000  # of recent turns that are sent to the engine. Past it, half of them go.


async def next_prompt(
    session: AsyncSession, story: Story, line: str = "", lead: str = ""
) -> Prompt:
    """It only grows at its end until the window moves, so the engine's KV cache stays of use."""
    texts = [turn.text for turn in await queries.turns(session, story.id, story.window)]
    return _prompt(story.id, texts, story.window, line, lead)


async def prompt_of(session: AsyncSession, turn: Turn) -> tuple[Prompt, str]:
    """The prompt that a turn's passage was written from, and what the model wrote after it."""
    window, lead, written = turn.window, turn.lead or "", turn.passage
    if window is None:  # the turn has no record, so the story's present window is the best guess
        window = max(1, min(turn.number - 1, (await session.get_one(Story, turn.story_id)).window))
        written = written if turn.line else " " + written
    earlier = await queries.turns(session, turn.story_id, window)
    texts = [each.text for each in earlier if each.number < turn.number]
    return _prompt(turn.story_id, texts, window, turn.line, lead), written.removeprefix(lead)


def _prompt(story_id: str, texts: list[str], window: int, line: str, lead: str) -> Prompt:
    return Prompt(line, story_id, "".join(texts[:1]), texts[1:], window > 1, lead)


async def append(session: AsyncSession, story: Story, turn: Turn) -> bool:
    """True if that moved the window, which it does seldom and by a lot."""
    last = await queries.last_turn(session, story.id)
    turn.story_id, turn.number, turn.window = story.id, last.number + 1 if last else 0, story.window
    session.add(turn)
    recent = list(await queries.turns(session, story.id, story.window))[1:]
    if len(recent) < 2 or sum(len(each.text) for each in recent) <= _WINDOW_CHARACTERS:
        return False
    while len(recent) > 1 and sum(len(each.text) for each in recent) > _WINDOW_CHARACTERS // 2:
        del recent[0]
    story.window = recent[0].number
    return True


async def undo(session: AsyncSession, story: Story, last: Turn) -> str:
    """Returns the text that is gone. Of the first turn, the opening line stays."""
    if last.number == 0:
        removed, last.passage = last.passage, ""
        return removed
    await session.delete(last)
    story.window = max(1, min(story.window, last.number - 3))
    return last.text
