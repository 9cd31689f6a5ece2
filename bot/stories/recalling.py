"""Looks up old sentences for a new line, in an index of each long story that is kept in memory."""

import asyncio
from dataclasses import dataclass, field, replace

from bot.storage.database import Database
from bot.storage.tables import Story
from bot.stories import history
from engine.api.language import language
from engine.api.memory import RecallIndex
from engine.api.messages import Prompt

_MAX_TURNS = 50_000  # in all indexes together, beyond which the least recently used are dropped


@dataclass
class _Indexed:
    index: RecallIndex
    version: object  # the story's language and replacements, which the index depends on
    last: str | None = None  # the id of the newest turn in it
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Recaller:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._stories: dict[str, _Indexed] = {}  # the one that was used last comes last

    def clear(self) -> None:
        """Drop every index, since one may hold text that has just been deleted."""
        self._stories.clear()

    async def with_recalled(self, prompt: Prompt, story: Story) -> Prompt:
        """Add to the prompt the out-of-view sentences that match its new line."""
        if story.window == 1 or not prompt.text:
            return prompt
        async with self._database.begin() as session:
            seen = await history.in_view(session, story.id, story.head_id, story.window)
            replaced = [each.undone for each in await history.replacements(session, story.id)]
        newest_gone = seen[1].parent_id if seen[1:] else story.head_id
        indexed = self._stories.pop(story.id, None)
        version = (story.language, replaced)
        if not indexed or indexed.version != version:
            indexed = _Indexed(RecallIndex(language(story.language)), version)
        while sum(len(each.index) for each in self._stories.values()) > _MAX_TURNS:
            del self._stories[next(iter(self._stories))]
        self._stories[story.id] = indexed
        async with indexed.lock:
            await self._catch_up(indexed, story, newest_gone)
            recalled = indexed.index.recall(prompt.text, prompt.turns)
        return replace(prompt, memory=replace(prompt.memory, recalled=recalled))

    async def _catch_up(self, indexed: _Indexed, story: Story, last: str | None) -> None:
        """Add the turns up to `last`. If the index is of another path, it starts afresh."""
        while indexed.last != last:
            reading = history.pages(self._database, story.id, last, len(indexed.index))
            pages = [page async for page in reading if page]
            if not pages or pages[-1][-1].parent_id != indexed.last:
                indexed.index = RecallIndex(language(story.language))
                indexed.last = None
                if not pages:  # the story has been deleted
                    return
                continue
            for page in reversed(pages):
                indexed.index.extend([turn.text for turn in reversed(page)])
                indexed.last = page[0].id
                await asyncio.sleep(0)  # so that no one waits for a long story
