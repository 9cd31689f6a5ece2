"""The background job that notes what a story's people are after, to keep that in view."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.jobs.memory import MemoryPayload
from bot.jobs.runner import Outcome, Runner
from bot.storage.tables import Story
from bot.stories import history, queries
from engine.api.messages import Prompt, Summarize, Summary
from engine.api.params import SamplingParams

_INTERVAL = 12  # turns, after which the goal may have moved on
_TURNS_READ = 4  # beside the opening


def is_due(number: int) -> bool:
    """After the turn with this number. The first time is when the opening has been played on."""
    return number % _INTERVAL == 1


class GoalPayload(MemoryPayload):
    kind = "goal"


class GoalRunner(Runner[GoalPayload, Outcome]):
    payload_type, outcome_type = GoalPayload, Outcome

    async def run(self) -> Outcome:
        async with self.context.database.begin() as session:
            story = await session.get(Story, self.payload.story)
            texts = await history.texts_in_view(session, story) if story else []
        if not (story and texts):
            return Outcome()
        prompt = Prompt(opening=texts[0], turns=texts[1:][-_TURNS_READ:])
        params = SamplingParams(language=story.language)
        found = await self.ask(
            Summarize(self.request_id(), prompt, params, ["goal"], background=True)
        )
        return Outcome(text=found.goal if isinstance(found, Summary) else "")

    async def record(self, session: AsyncSession, outcome: Outcome) -> None:
        if outcome.text and (story := await session.get(Story, self.payload.story)):
            await queries.revise(session, story, goal=outcome.text)
