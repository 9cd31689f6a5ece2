"""Keeps a story's summary true when the turns that it covers change."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Story, Turn
from bot.storage.values import SummaryDraft
from bot.stories import queries
from engine.api.language import language
from engine.api.memory import Memory, leaving


def leaving_now(story: Story, in_view: list[str]) -> int:
    return leaving(in_view, language(story.language))


async def is_due(session: AsyncSession, story: Story) -> bool:
    """Whether the summary is to be written afresh, or the story has too much in view."""
    in_view = await queries.turns(session, story.id, story.window)
    return bool(story.draft or leaving_now(story, [turn.text for turn in in_view]))


def outdate(story: Story, number: int) -> None:
    """This turn's text has changed. The old summary serves until the new one is ready."""
    if story.window > 1 and number < story.window:
        story.revised, story.draft = True, SummaryDraft()


async def rewind(session: AsyncSession, story: Story, gone: Turn) -> None:
    """This turn and all after it have left the story.

    The window and the summary go back to what the turn was written from. Where that is not known,
    or is out of date, they go back only if they must, and the summary is written afresh.
    """
    if gone.window and gone.memory and gone.window <= gone.number and not story.revised:
        window, earlier = gone.window, gone.memory
    elif gone.number <= story.window:
        window, earlier = max(1, gone.number - 3), None
    else:
        return
    if window < story.window:
        memory = earlier or Memory()
        await queries.revise(session, story, summary=memory.summary, cast=memory.cast)
        is_stale = earlier is None or story.draft is not None
        story.window, story.draft = window, SummaryDraft() if is_stale and window > 1 else None
