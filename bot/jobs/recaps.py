"""/recap: the story so far, summed up for a latecomer."""

from dataclasses import replace

from bot.jobs.runner import Outcome
from bot.jobs.stories import StoryPayload, StoryRunner
from bot.stories import characters, history, showing
from engine.api.memory import Memory
from engine.api.messages import Prompt, Summarize, Summary
from engine.api.params import SamplingParams

_SHORTEST = 3  # turns. A shorter story is quoted.


class RecapPayload(StoryPayload):
    kind = "recap"

    @property
    def lane(self) -> str:
        return f"recap:{self.story}"  # not the story's own, so that no turn waits for it


class RecapOutcome(Outcome):
    cast: str = ""  # and `text` is the summary


class RecapRunner(StoryRunner[RecapPayload, RecapOutcome]):
    """If the model sums up nothing, the recap has the story's stored summary or quotations."""

    payload_type, outcome_type = RecapPayload, RecapOutcome

    async def run(self) -> RecapOutcome:
        async with self.context.database.begin() as session:
            story = await self.story(session)
            texts = await history.texts_in_view(session, story)
            played = await characters.chosen(session, story.chat_id, story.thread_id, story.id)
            roles = [characters.described(each) for each in played if each.description]
            memory = replace(story.memory or Memory(), characters=roles)
            preview, _ = await showing.recap(session, story, self.chat.private, memory, True)
        if story.window + len(texts) - 1 >= _SHORTEST:
            self.stream.stop_drafting()
            self.preview = preview
            prompt = Prompt.of_story(story.id, texts, story.window, memory)
            params = SamplingParams(language=story.language)
            found = await self.ask(Summarize(self.request_id(), prompt, params))
            if isinstance(found, Summary):
                return RecapOutcome(text=found.summary, cast=found.cast)
        return RecapOutcome()

    async def deliver(self, outcome: RecapOutcome) -> None:
        async with self.context.database.begin() as session:
            story = await self.story(session)
            kept = story.memory or Memory()
            told = replace(
                kept, summary=outcome.text or kept.summary, cast=outcome.cast or kept.cast
            )
            text, markup = await showing.recap(session, story, self.chat.private, told)
        await self.stream.finish(text, markup)
