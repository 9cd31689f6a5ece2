"""A vote between three continuations: a job writes them, and then goes on as the poll.

It holds the story's lane throughout, so later lines wait for it.
"""

import asyncio
from collections import Counter

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession
from telegram import InlineKeyboardMarkup

from bot.core import clock
from bot.delivery.buttons import CloseVote, Pick, keyboard
from bot.delivery.rendering import Text, describe, literal, styled
from bot.jobs.fair_queue import Place
from bot.jobs.runner import STOPPED, JobContext, Outcome
from bot.jobs.stories import StoryPayload, StoryRunner
from bot.locale.i18n import _
from bot.storage.tables import Ballot, Job, JobState, Turn
from bot.storage.values import Attempt, SteeringSettings
from bot.stories import queries, turns
from engine.api.memory import Memory

_OPTIONS = 3
_MAX_TOKENS = 60


class VotePayload(StoryPayload):
    kind = "vote"
    steering: SteeringSettings


class PollPayload(StoryPayload):
    kind = "poll"
    options: list[Attempt]
    deadline: float
    window: int | None = None  # and `memory`: what their prompt was built from
    memory: Memory | None = None

    @property
    def place(self) -> Place:
        return Place.FIRST


class VoteRunner(StoryRunner[VotePayload, Outcome]):
    payload_type, outcome_type = VotePayload, Outcome

    async def run(self) -> Outcome | PollPayload:
        """The options follow the caller's steering, and that of those who wrote last."""
        async with self.context.database.begin() as session:
            story = await self.story(session)
            prompt = await turns.next_prompt(session, story)
            recent = [
                turn.steering for turn in await queries.turns(session, story.id, story.window)
            ]
        distinct: dict[str, SteeringSettings] = {}
        for each in [story.steering] if story.steering else [self.payload.steering, *recent[::-1]]:
            shorter = {"max_tokens": min(_MAX_TOKENS, each.max_tokens)}
            usable = await self.available(each)
            distinct.setdefault(describe(usable), usable.model_copy(update=shorter))
        steerings = ([*distinct.values()] * _OPTIONS)[:_OPTIONS]
        params = [await self.params(each, part) for part, each in enumerate(steerings)]
        written = await asyncio.gather(*(self.write(prompt, each) for each in params))
        options = [
            Attempt(text=outcome.text, steering=outcome.applied(steering))
            for outcome, steering in zip(written, steerings, strict=True)
            if not outcome.failure
        ]
        if not options or self.stop.is_set():
            return Outcome(failure=written[0].failure or STOPPED)
        deadline = clock.time() + self.context.settings.vote_seconds
        return PollPayload(
            story=story.id, options=options, deadline=deadline,
            window=prompt.window, memory=prompt.memory,
        )  # fmt: skip


class PollRunner(StoryRunner[PollPayload, Outcome]):
    payload_type, outcome_type, uses_engine = PollPayload, Outcome, False

    def __init__(self, context: JobContext, job: Job) -> None:
        super().__init__(context, job)
        self.closed, self._woken = job.state != JobState.WAITING, asyncio.Event()

    def wake(self, *, close: bool) -> None:
        """A ballot has been cast, or the poll is to end now."""
        self.closed, self.awaits_people = self.closed or close, False
        self._woken.set()

    async def run(self) -> Outcome:
        deadline = self.payload.deadline
        while not self.closed and (clock.time() < deadline or self.stream.message_id is None):
            self._woken.clear()
            async with self.context.database.begin() as session:
                counts = await self._count(session)
            await self.stream.finish(*self._ballot_paper(counts))
            self.awaits_people = not self._woken.is_set()
            await clock.wait(self._woken, deadline - clock.time())
        self.wake(close=True)
        return Outcome()

    async def record(self, session: AsyncSession, outcome: Outcome) -> None:
        """A tie goes to the first option."""
        options, counts = self.payload.options, await self._count(session)
        winner = options[max(range(len(options)), key=counts.__getitem__)]
        turn = Turn(line="", passage=winner.text, steering=winner.steering)
        turn.window, turn.memory = self.payload.window, self.payload.memory
        await self.append(session, turn)

    async def deliver(self, outcome: Outcome) -> None:
        async with self.context.database.begin() as session:
            turn, counts = await session.get_one(Turn, self.job.id), await self._count(session)
        won = max(counts.values(), default=0)
        result = _("the vote, {won} of {cast}", won=won, cast=counts.total())
        footer = literal(f"\n\n— {result}: {describe(turn.steering)}", "italic")
        await self.stream.finish(literal(turn.text) + footer, self.keyboard())

    async def _count(self, session: AsyncSession) -> Counter[int]:
        cast = select(Ballot.choice).where(Ballot.job_id == self.job.id)
        return Counter(await session.scalars(cast))

    def _ballot_paper(self, counts: Counter[int]) -> tuple[Text, InlineKeyboardMarkup | None]:
        seconds = round(self.context.settings.vote_seconds)
        question = _("What happens next? The vote is open for {seconds} s.", seconds=seconds)
        text, choices = styled(question, "bold"), []
        for index, option in enumerate(self.payload.options):
            text += styled(f"\n\n{index + 1}. ", "bold") + literal(option.text.strip())
            text += literal(f" ({describe(option.steering)})", "italic")
            tally = f" 👍{counts[index]}" if counts[index] else ""
            choices.append((f"{index + 1}{tally}", Pick(self.job.id, index)))
        closing = [] if self.chat.private else [(_("Close the vote"), CloseVote(self.job.id))]
        return text, keyboard(choices, closing)
