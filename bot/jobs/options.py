"""Writes several things that could happen next, for /ideas and /vote."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from bot.delivery.rendering import Text, describe, literal, styled
from bot.jobs.runner import STOPPED, O
from bot.jobs.stories import StoryPayload, StoryRunner
from bot.storage.tables import Story
from bot.storage.values import Attempt, SteeringSettings
from bot.stories import queries, turns
from engine.api.messages import Prompt
from engine.api.prose import words

OPTIONS = 3
_ROUNDS = 2  # of writing, the second for options that came out the same as another


class OptionsPayload(StoryPayload):
    steering: SteeringSettings  # the caller's


class Options(NamedTuple):
    written: list[Attempt]
    prompt: Prompt
    failure: str | None  # if there are none


def numbered(number: int, text: str, note: str) -> Text:
    return (
        styled(f"\n\n{number}. ", "bold") + literal(text.strip()) + literal(f" ({note})", "italic")
    )


class OptionsRunner(StoryRunner[OptionsPayload, O]):
    async def write_options(
        self, max_tokens: int, spares: Sequence[SteeringSettings] = ()
    ) -> Options:
        """Each is steered as another player would, or as one of `spares` if there are too few."""
        async with self.context.database.begin() as session:
            story = await self.story(session)
            prompt = await turns.next_prompt(session, story)
            recent = await queries.recent(session, story.id)
        by_player = {self.job.user_id: self.payload.steering}
        for turn in recent:
            if turn.author_id and turn.author and turn.passage:
                by_player.setdefault(turn.author_id, turn.steering)
        candidates = [*by_player.values(), *(turn.steering for turn in recent), *spares]
        distinct: dict[str, SteeringSettings] = {}
        for each in [story.steering] if story.steering else candidates:
            usable = await self.available(each)
            shorter = {"max_tokens": min(max_tokens, each.max_tokens)}
            distinct.setdefault(describe(usable), usable.model_copy(update=shorter))
            if len(distinct) == OPTIONS:
                break
        return await self._write_each(story, prompt, ([*distinct.values()] * OPTIONS)[:OPTIONS])

    async def _write_each(
        self, story: Story, prompt: Prompt, wanted: list[SteeringSettings]
    ) -> Options:
        found: dict[tuple[str, ...], Attempt] = {}  # by their first words
        failure = None
        for first in range(0, _ROUNDS * OPTIONS, OPTIONS):
            params = [await self.story_params(story, s, n) for n, s in enumerate(wanted, first)]
            outcomes = await asyncio.gather(*(self.write(prompt, each) for each in params))
            asked, wanted = wanted, []
            for outcome, steering in zip(outcomes, asked, strict=True):
                if outcome.failure:
                    failure = outcome.failure
                elif (start := tuple(words(outcome.text)[:6])) in found:
                    wanted.append(steering)
                else:
                    found[start] = Attempt(text=outcome.text, steering=outcome.applied(steering))
        if self.stop.is_set():
            return Options([], prompt, STOPPED)
        return Options(list(found.values()), prompt, None if found else failure)
