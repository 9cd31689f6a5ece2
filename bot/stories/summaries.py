"""Keeps a story's window and summary consistent with its turns as its head moves."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Story, Turn
from bot.stories import history, queries
from bot.stories.substitution import substitute
from engine.api.language import language
from engine.api.memory import leaving


def turns_due(story: Story, texts_in_view: list[str]) -> int:
    """How many turns are due to be summed up. The first text is the opening, which stays."""
    return leaving(texts_in_view[1:], language(story.language))


async def is_due(session: AsyncSession, story: Story) -> bool:
    return bool(turns_due(story, await history.texts_in_view(session, story)))


async def rewind(session: AsyncSession, story: Story, turn: Turn) -> None:
    """Go back to the window and the summary that this turn was written from.

    If it has no record of those, and the summary may cover it, the summary starts afresh.
    """
    window = (turn.window or 1) if turn.memory else 1
    if window >= story.window or (turn.memory is None and turn.number > story.window):
        return
    summary = turn.memory.summary if turn.memory else ""
    for each in await history.replacements(session, story.id, turn.replacements):
        summary = summary if each.undone else substitute(each.old, each.new, summary)
    await queries.revise(session, story, summary=summary)
    story.window = window
