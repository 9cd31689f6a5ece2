"""/recap: the story so far, summed up for a latecomer."""

from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncSession

from bot.jobs.runner import Outcome
from bot.jobs.stories import StoryPayload, StoryRunner
from bot.stories import characters, cues, history, lore, showing
from engine.api.messages import Prompt, Summarize, Summary
from engine.api.params import SamplingParams

_SHORTEST = 3  # the fewest turns that are summarized. A shorter story is quoted.


class RecapPayload(StoryPayload):
    kind = "recap"

    @property
    def lane(self) -> str:
        return f"recap:{self.story}"  # not the story's own, so that no turn waits for it


class RecapOutcome(Outcome):
    cast: str = ""  # `text` holds the summary


class RecapRunner(StoryRunner[RecapPayload, RecapOutcome]):
    """If the model gives no summary, the recap falls back on the stored one or on quotations."""

    async def run(self) -> RecapOutcome:
        async with self.context.database.begin() as session:
            story = await self.story(session)
            texts = await history.texts_in_view(session, story)
            played = await characters.played(session, lore.Place.of(story))
            roles = [each.described for each in played if each.text]
            memory = replace(await cues.memory_for(session, story), lore=roles)
            preview, _ = await showing.recap(session, story, is_preview=True)
        if story.window + len(texts) - 1 >= _SHORTEST:
            self.stream.stop_drafting()
            self.preview = preview
            prompt = Prompt.of_story(story.id, texts, story.window, memory)
            params = SamplingParams(language=story.language)
            found = await self.ask(Summarize(self.request_id(), prompt, params))
            if isinstance(found, Summary):
                return RecapOutcome(text=found.summary, cast=found.cast)
        return RecapOutcome()

    async def record(self, session: AsyncSession, outcome: RecapOutcome) -> None:
        if last := await history.last_turn(session, self.payload.story):
            await lore.note_cast(session, await self.story(session), outcome.cast, last.number)

    async def deliver(self, outcome: RecapOutcome) -> None:
        async with self.context.database.begin() as session:
            story = await self.story(session)
            text, markup = await showing.recap(session, story, outcome.text)
        await self.stream.finish(text, markup)
