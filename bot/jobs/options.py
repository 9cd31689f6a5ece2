"""Writes three things that could happen next: the job of /ideas, and the first step of /vote."""

import asyncio
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.buttons import Ideas, ReadAs, choices, keyboard
from bot.delivery.rendering import Text, describe, literal, styled
from bot.jobs.runner import STOPPED, O, Outcome
from bot.jobs.stories import StoryPayload, StoryRunner
from bot.locale.i18n import _
from bot.storage.tables import Story
from bot.storage.values import Action, Attempt, SteeringSettings
from bot.stories import history, prompts
from engine.api.brief import Brief, Task
from engine.api.intents import Kind
from engine.api.messages import Prompt
from engine.api.prose import words

OPTIONS = 3
_ROUNDS = 2  # the second round rewrites options that duplicate another
_IDEA_TOKENS = 40


class OptionsPayload(StoryPayload):
    steering: SteeringSettings  # the settings of the player who asked


class Options(NamedTuple):
    written: list[Attempt]
    prompt: Prompt
    failure: str | None  # set if no option was written


def numbered(number: int, text: str, note: str) -> Text:
    return (
        styled(f"\n\n{number}. ", "bold") + literal(text.strip()) + literal(f" ({note})", "italic")
    )


def _are_alike(first: str, second: str) -> bool:
    """Whether two texts start with the same words, or share most of their bigrams."""
    texts = words(first), words(second)
    pairs, others = ({*pairwise(each)} for each in texts)
    return texts[0][:6] == texts[1][:6] or 2 * len(pairs & others) > min(len(pairs), len(others))


P = TypeVar("P", bound=OptionsPayload)


class OptionsRunner(StoryRunner[P, O]):
    async def write_options(self, task: Task, max_tokens: int) -> Options:
        """Write the options, each with a different player's steering where there is one."""
        async with self.context.database.begin() as session:
            story = await self.story(session)
            brief = Brief(task, keeps_topic=True, is_group=not self.chat.private)
            prompt = await prompts.next_prompt(session, story, brief=brief)
            recent = await history.recent(session, story.id)
        by_player = {self.job.user_id: self.payload.steering}
        for turn in recent:
            if turn.author_id and turn.author and turn.passage:
                by_player.setdefault(turn.author_id, turn.steering)
        candidates = [*by_player.values(), *(turn.steering for turn in recent)]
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
        found: list[Attempt] = []
        failure = None
        for first in range(0, _ROUNDS * OPTIONS, OPTIONS):
            params = [await self.story_params(story, s, n) for n, s in enumerate(wanted, first)]
            briefs = [replace(prompt.brief, variant=each.seed or 0) for each in params]
            variants = (replace(prompt, brief=brief) for brief in briefs)
            outcomes = await asyncio.gather(*map(self.write, variants, params))
            asked = wanted
            wanted = []
            for outcome, steering, brief in zip(outcomes, asked, briefs, strict=True):
                if outcome.failure:
                    failure = outcome.failure
                elif any(_are_alike(outcome.text, each.text) for each in found):
                    wanted.append(steering)
                else:
                    applied = outcome.applied(steering)
                    found.append(Attempt(text=outcome.text, steering=applied, brief=brief))
        if self.stop.is_set():
            return Options([], prompt, STOPPED)
        return Options(found, prompt, None if found else failure)


class IdeasPayload(OptionsPayload):
    kind = "ideas"


class IdeasOutcome(Outcome):
    ideas: list[Attempt] = []


class IdeasRunner(OptionsRunner[IdeasPayload, IdeasOutcome]):
    @property
    def is_blank(self) -> bool:
        return not self.stream.message_id

    async def run(self) -> IdeasOutcome:
        options = await self.write_options(Task.IDEA, _IDEA_TOKENS)
        return IdeasOutcome(ideas=options.written, failure=options.failure)

    async def record(self, session: AsyncSession, outcome: IdeasOutcome) -> None:
        as_written = ReadAs(Kind.PROSE).pack()
        actions = [Action(button=as_written, text=idea.text.strip()) for idea in outcome.ideas]
        session.add(self.offer(story_id=self.payload.story, actions=actions, shared=True))

    async def show(self, outcome: IdeasOutcome) -> None:
        text = styled(_("What could happen next? Tap one to play it."), "bold")
        for number, idea in enumerate(outcome.ideas, 1):
            text += numbered(number, idea.text, describe(idea.steering))
        row = choices(self.job.id, [str(n + 1) for n in range(len(outcome.ideas))])
        row.append((_("Others"), Ideas(self.payload.story)))
        await self.stream.finish(text, keyboard(row))
