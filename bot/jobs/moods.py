"""Has the engine look up a mood that someone has named, and takes it back if there is none."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.rendering import literal, whose
from bot.jobs.runner import Outcome, Payload, Runner
from bot.locale.i18n import _
from bot.storage import preferences
from engine.api.messages import Define, Failed
from engine.api.params import SamplingParams


class MoodPayload(Payload):
    kind = "mood"
    name: str  # which is the person's sentiment already, so that their next text need not wait
    previous: str | None
    whose: str = ""  # their name, in a group
    language: str | None = None  # of the name


class MoodRunner(Runner[MoodPayload, Outcome]):
    payload_type, outcome_type = MoodPayload, Outcome

    async def run(self) -> Outcome:
        name = self.payload.name
        params = SamplingParams(sentiment=name, language=self.payload.language)
        found = await self.ask(Define(self.request_id(), params))
        if not isinstance(found, Failed):
            return Outcome()
        return Outcome(missing=name) if found.unknown_sentiment else Outcome(failure=found.reason)

    async def record(self, session: AsyncSession, outcome: Outcome) -> None:
        chosen = await preferences.load(session, self.job.user_id)
        if (outcome.missing or outcome.failure) and chosen.sentiment == self.payload.name:
            chosen.sentiment = self.payload.previous
        if outcome.missing:
            session.add(self.offer(command="sentiment"))

    async def deliver(self, outcome: Outcome) -> None:
        if outcome.failure:
            return await super().deliver(outcome)
        text = f"{_('Sentiment')}: {self.payload.name}"
        if outcome.missing:
            text = _("I don't know “{name}”.", name=outcome.missing) + " "
            text += _("Try another word, such as funny, scary or cosy.")
        await self.stream.finish(whose(self.payload.whose) + literal(text))
