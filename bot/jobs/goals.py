"""The background job that notes what a story's people are after, to keep that in view."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.jobs.runner import Outcome, Payload, Runner
from bot.storage.tables import Story
from bot.stories import queries
from engine.api.messages import Prompt, Summarize, Summary
from engine.api.params import SamplingParams

_INTERVAL = 12  # turns, after which the goal may have moved on
_TURNS_READ = 4  # beside the opening


def is_due(number: int) -> bool:
    """After the turn with this number. The first time is when the opening has been played on."""
    return number % _INTERVAL == 1


class GoalPayload(Payload):
    kind = "goal"
    background = True
    story: str

    @property
    def lane(self) -> str:
        return f"memory:{self.story}"  # not the story's own, so that no turn waits for it


class GoalRunner(Runner[GoalPayload, Outcome]):
    payload_type, outcome_type = GoalPayload, Outcome

    async def run(self) -> Outcome:
        async with self.context.database.begin() as session:
            story = await session.get(Story, self.payload.story)
            texts = await queries.texts(session, self.payload.story)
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
