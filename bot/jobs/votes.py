"""A vote between three continuations. It holds the story's lane, so later lines wait for it."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession
from telegram import InlineKeyboardMarkup

from bot.delivery.rendering import Text, describe, inert, keyboard, styled
from bot.i18n import _
from bot.jobs.stories import StoryWork, request_fields
from bot.jobs.work import STOPPED, Workshop, as_outcome
from bot.storage import stories
from bot.storage.tables import Ballot, Job, Json, Turn
from engine.messages import Done

_OPTIONS = 3
_MOST_TOKENS = 60


class Voting(StoryWork):
    def __init__(self, shop: Workshop, job: Job) -> None:
        super().__init__(shop, job)
        self._closed = False
        self._woken = asyncio.Event()

    def wake(self, *, close: bool) -> None:
        """A ballot has been cast, or the vote is to end now."""
        self._closed |= close
        self.parked = False
        self._woken.set()

    async def write(self) -> Json:
        """The options follow the caller's steering, and that of those who wrote last."""
        async with self.shop.database.begin() as session:
            story = await self.story(session)
            so_far = await stories.in_view(session, story)
            recent = [
                turn.steering
                for turn in reversed(await stories.turns(session, story.id, story.window))
            ]
        candidates = [story.steering] if story.steering else [self.job.details["steering"], *recent]
        distinct = list({describe(each): each for each in reversed(candidates)}.values())
        distinct.sort(key=candidates.index)
        steerings = (distinct * _OPTIONS)[:_OPTIONS]
        results = await asyncio.gather(
            *(
                self.generate(
                    so_far, request_fields(each), part=part, story=story.id,
                    max_tokens=min(_MOST_TOKENS, each["max_tokens"]),
                )
                for part, each in enumerate(steerings)
            )
        )  # fmt: skip
        options = [
            {"text": result.text.strip(), "steering": steering}
            for result, steering in zip(results, steerings, strict=True)
            if isinstance(result, Done) and not self.stop.is_set()
        ]
        if not options:
            return {"failure": as_outcome(results[0]).get("failure", STOPPED)}
        return {"options": options, "deadline": time.time() + self.shop.settings.vote_seconds}

    async def deliver(self, outcome: Json) -> None:
        if "failure" in outcome:
            return await self.stream.finish(inert(_(outcome["failure"])))
        options, deadline = outcome["options"], outcome["deadline"]
        async with self.shop.database.begin() as session:
            self._closed |= await session.get(Turn, self.job.id) is not None
        while not self._closed and (time.time() < deadline or self.stream.message_id is None):
            self._woken.clear()
            async with self.shop.database.begin() as session:
                counts = await self._count(session)
            await self.stream.finish(*self._ballot_paper(options, counts))
            self.parked = not self._woken.is_set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), deadline - time.time())
        self.parked = False

        async with self.shop.database.begin() as session:
            counts, moved = await self._count(session), False
            winner = max(range(len(options)), key=counts.__getitem__)  # a tie goes to the first
            turn = await session.get(Turn, self.job.id)
            if turn is None:
                chosen = options[winner]
                turn = Turn(
                    id=self.job.id,
                    author_id=self.job.user_id,
                    line="",
                    passage=chosen["text"],
                    steering=chosen["steering"],
                )
                moved = await stories.add_turn(session, await self.story(session), turn)
        result = _("the vote, {won} of {cast}", won=counts[winner], cast=counts.total())
        footer = inert(f"\n\n— {result}: {describe(turn.steering)}", "italic")
        await self.stream.finish(inert(turn.passage) + footer, self.buttons())
        if moved:
            await self.warm_up()

    async def _count(self, session: AsyncSession) -> Counter[int]:
        return Counter(
            await session.scalars(select(Ballot.choice).where(Ballot.job_id == self.job.id))
        )

    def _ballot_paper(
        self, options: list[Json], counts: Counter[int]
    ) -> tuple[Text, InlineKeyboardMarkup]:
        seconds = round(self.shop.settings.vote_seconds)
        text = styled(
            _("What happens next? The vote is open for {seconds} s.", seconds=seconds), "bold"
        )
        choices = []
        for index, option in enumerate(options):
            text += styled(f"\n\n{index + 1}. ", "bold") + inert(option["text"])
            text += inert(f" ({describe(option['steering'])})", "italic")
            choices.append(
                (
                    f"{index + 1} " + "👍" * min(counts[index], 1) + str(counts[index] or ""),
                    f"pick:{self.job.id}:{index}",
                )
            )
        closing = [] if self.place.private else [(_("Close the vote"), f"close:{self.job.id}")]
        return text, keyboard([(label.strip(), data) for label, data in choices], closing)
