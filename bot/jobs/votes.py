"""A vote on what happens next: a job writes three options, and then goes on as the poll.

It holds the story's lane throughout, so later lines wait for it. If a player's own proposal wins,
the job goes on once more, as that player's turn.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.delivery.buttons import Button, CloseVote, Pick, keyboard
from bot.delivery.rendering import Text, describe, styled
from bot.delivery.sending import Keyboard
from bot.jobs.fair_queue import Place
from bot.jobs.options import OptionsPayload, OptionsRunner, numbered
from bot.jobs.runner import JobContext, Outcome
from bot.jobs.stories import StoryPayload, StoryRunner, TurnPayload
from bot.locale.i18n import _
from bot.storage import ballots
from bot.storage.tables import Job, JobState, Proposal, Turn
from bot.storage.values import Attempt
from bot.stories import history, showing
from engine.api.brief import Task
from engine.api.intents import Kind
from engine.api.memory import Memory

NONE_OF_THESE = -1  # a ballot's choice
_OPTION_TOKENS = 60


class VotePayload(OptionsPayload):
    kind = "vote"


class PollPayload(StoryPayload):
    kind = "poll"
    place: ClassVar[Place] = Place.FIRST
    options: list[Attempt]
    deadline: float
    window: int | None = None  # with `memory`, what the options' prompt was built from
    memory: Memory | None = None


class VoteRunner(OptionsRunner[VotePayload, Outcome]):
    is_shared = True

    async def run(self) -> Outcome | PollPayload:
        options, prompt, failure = await self.write_options(Task.CONTINUE, _OPTION_TOKENS)
        if failure:
            return Outcome(failure=failure)
        deadline = clock.time() + self.context.settings.vote_seconds
        return PollPayload(
            story=self.payload.story, options=options, deadline=deadline,
            window=prompt.window, memory=prompt.memory,
        )  # fmt: skip


@dataclass
class Standing:
    """The state of an open vote."""

    options: dict[int, Attempt | Proposal]  # by choice number, in the order shown
    ballots: dict[int, int]  # each voter's choice
    players: set[int]

    @property
    def counts(self) -> Counter[int]:
        return Counter(self.ballots.values())

    @property
    def is_complete(self) -> bool:
        return bool(self.players) and self.players <= self.ballots.keys()

    def result(self) -> tuple[Attempt | Proposal | None, list[int]]:
        """The winner and its tally. A tie goes to the first option."""
        choice = max([*self.options, NONE_OF_THESE], key=self.counts.__getitem__)
        return self.options.get(choice), [self.counts[choice], len(self.ballots)]


class PollRunner(StoryRunner[PollPayload, Outcome]):
    uses_engine = False
    is_shared = True

    def __init__(self, context: JobContext, job: Job) -> None:
        super().__init__(context, job)
        self.closed = job.state != JobState.WAITING
        self._woken = asyncio.Event()

    def wake(self, *, close: bool = False) -> None:
        """Have the poll recount after a new ballot or proposal, or with `close` end now."""
        self.closed = self.closed or close
        self.awaits_people = False
        self._woken.set()

    async def standing(self, session: AsyncSession) -> Standing:
        own = select(Proposal).filter_by(job_id=self.job.id).order_by(Proposal.choice)
        proposals = list(await session.scalars(own))
        options: dict[int, Attempt | Proposal] = dict(enumerate(self.payload.options))
        options |= {proposal.choice: proposal for proposal in proposals}
        players = {*await history.players(session, self.payload.story), self.job.user_id}
        players |= {proposal.user_id for proposal in proposals}
        # A channel or an anonymous admin presses buttons under another id, so none is waited for.
        people = {player for player in players if player > 0}
        return Standing(options, await ballots.choices(session, self.job.id), people)

    async def run(self) -> Outcome | TurnPayload:
        deadline = self.payload.deadline
        while True:
            self._woken.clear()
            is_over = self.closed or (clock.time() >= deadline and bool(self.stream.message_id))
            async with self.context.database.begin() as session:
                standing = await self.standing(session)
            if is_over or standing.is_complete:
                break
            await self.stream.finish(*self._ballot_paper(standing))
            self.awaits_people = not self._woken.is_set()
            await clock.wait(self._woken, deadline - clock.time())
        self.wake(close=True)
        winner, tally = standing.result()
        if not isinstance(winner, Proposal):
            return Outcome()
        is_retold = winner.typed not in (None, winner.line)
        return TurnPayload(
            story=self.payload.story, author=winner.author, author_id=winner.user_id,
            steering=winner.steering, line=winner.line, tally=tally,
            typed=winner.typed if is_retold else None, read_as=Kind.ACTION if is_retold else None,
        )  # fmt: skip

    async def record(self, session: AsyncSession, outcome: Outcome) -> None:
        winner, tally = (await self.standing(session)).result()
        if isinstance(winner, Attempt):
            turn = Turn(line="", passage=winner.text, steering=winner.steering)
            turn.brief = winner.brief
            turn.window = self.payload.window
            turn.memory = self.payload.memory
        elif winner:  # a ballot came in as the poll closed, so there is only time for the line
            turn = Turn(line=winner.line, passage="", steering=winner.steering)
            turn.author_id = winner.user_id
            turn.author = winner.author
        else:
            return
        turn.tally = tally
        await self.append(session, turn)

    async def deliver(self, outcome: Outcome) -> None:
        if not await self.show_turn(self.job.id, outcome):
            text = _("The vote went to none of these, so the story stays as it was.")
            await self.stream.finish(text, keyboard(showing.onward(self.payload.story)))

    def _ballot_paper(self, standing: Standing) -> tuple[Text, Keyboard]:
        def button(label: str, choice: int) -> Button:
            count = standing.counts[choice]
            return f"{label} 👍{count}" if count else label, Pick(self.job.id, choice)

        seconds = round(self.context.settings.vote_seconds)
        question = _("What happens next? The vote is open for {seconds} s.", seconds=seconds)
        text = styled(question, "bold")
        picks = []
        for number, (choice, option) in enumerate(standing.options.items(), 1):
            if isinstance(option, Proposal):
                text += numbered(number, option.line, option.author)
            else:
                text += numbered(number, option.text, describe(option.steering))
            picks.append(button(str(number), choice))
        others = [button(_("None of these"), NONE_OF_THESE)]
        if not self.chat.private:
            text += "\n\n" + _("Reply with a number to vote, or with a line to propose your own.")
            others.append((_("Close the vote"), CloseVote(self.job.id)))
        return text, keyboard(picks, others)
