"""A story's turns, and what all jobs of a story share. Its lane keeps them in order."""

from dataclasses import replace
from typing import TypeVar

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.rendering import literal
from bot.jobs.fair_queue import Place
from bot.jobs.memory import MemoryPayload
from bot.jobs.runner import STOPPED, O, Outcome, Payload, Runner
from bot.locale.i18n import _
from bot.locale.languages import language_of
from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import queries, rota, showing, summaries, turns
from engine.api.language import language
from engine.api.memory import Memory
from engine.api.messages import Prompt
from engine.api.params import SamplingParams


class StoryPayload(Payload):
    story: str

    @property
    def lane(self) -> str:
        return f"story:{self.story}"


class PassageOutcome(Outcome):
    steering: SteeringSettings = SteeringSettings()  # the author's, unless the story's is fixed
    window: int | None = None  # and `memory`: what its prompt was built from
    memory: Memory | None = None
    lead: str = ""

    @property
    def written(self) -> dict[str, object]:
        """As the fields of a turn."""
        made = {"steering": self.steering, "window": self.window, "memory": self.memory}
        return made | {"passage": self.text, "edited": False}


def _in_language_of(story: Story, steering: SteeringSettings) -> SteeringSettings:
    return steering.model_copy(update={"language": story.language})


S = TypeVar("S", bound=StoryPayload)


class StoryRunner(Runner[S, O]):
    shown_turn: str | None = None  # the id of the turn that its message shows

    async def story(self, session: AsyncSession) -> Story:
        """Locked until the commit, since its summary is written in another lane."""
        return await session.get_one(Story, self.payload.story, with_for_update=True)

    async def on_admitted(self) -> None:
        """A queue notice becomes the passage only if the story has posted nothing below it."""
        if self.announces_wait and (notice := self.stream.message_id):
            async with self.context.database.begin() as session:
                newest = await queries.newest_message(
                    session, self.payload.story, self.chat.chat_id
                )
            if newest > notice:
                await self.stream.withdraw()

    async def on_sent(self, session: AsyncSession, message_id: int) -> None:
        await queries.link(session, self.payload.story, self.chat.chat_id, message_id)
        if self.shown_turn:
            shown = update(Turn).where(Turn.id == self.shown_turn)
            await session.execute(shown.values(message_id=self.stream.message_id))

    async def story_params(
        self, story: Story, steering: SteeringSettings, part: int = 0
    ) -> SamplingParams:
        params = await self.params(_in_language_of(story, steering), part)
        return replace(params, never=story.never or None)

    async def write_passage(
        self, story: Story, prompt: Prompt, steering: SteeringSettings
    ) -> PassageOutcome:
        steering, lead = await self.available(story.steering or steering), prompt.lead
        written = await self.write(
            prompt,
            await self.story_params(story, steering),
            lambda text: showing.body(prompt.text, lead + text),
        )
        written.text = written.text and lead + written.text
        return PassageOutcome(
            **vars(written), steering=written.applied(_in_language_of(story, steering)),
            window=prompt.window, memory=prompt.memory, lead=lead,
        )  # fmt: skip

    async def append(self, session: AsyncSession, turn: Turn) -> None:
        story, turn.id = await self.story(session), self.job.id
        turn.author_id, turn.message_id = turn.author_id or self.job.user_id, self.stream.message_id
        await turns.append(session, story, turn)
        await self.summarize_if_due(session, story)

    async def summarize_if_due(self, session: AsyncSession, story: Story) -> None:
        self.follow_ups = [MemoryPayload(story=story.id)] * await summaries.is_due(session, story)

    async def show_turn(self, turn_id: str, outcome: Outcome) -> bool:
        """Make this job's message the turn's. False if there is no such turn."""
        async with self.context.database.begin() as session:
            if not (turn := await session.get(Turn, turn_id)):
                return False
            text, markup = await showing.passage(session, turn, self.chat.private, outcome.failure)
        self.shown_turn = turn_id
        await self.stream.finish(text + outcome.note, markup)
        return True

    async def nudge(self) -> None:
        """Tell whoever is next, once. It takes a message of its own, since an edit pings no one."""
        async with self.context.database.begin() as session:
            story = await self.story(session)
            seat = await rota.to_nudge(session, story.id) if story.current else None
        if seat:
            await self.remember(await self.chat.say(*showing.nudge(seat)))


class TurnPayload(StoryPayload):
    kind = "turn"
    author: str | None  # None if the turn is to no one's credit
    author_id: int | None = None  # if that is not the job's user
    steering: SteeringSettings
    line: str = ""
    ending: bool = False  # whether this is the story's last turn
    replied_to: str | None = None  # and `tally`: as in a `Turn`
    tally: list[int] | None = None
    branch_after: str | None = None  # the turn of another story, up to which this one is a copy

    @property
    def place(self) -> Place:
        if self.tally:
            return Place.FIRST  # as the vote that it has won was
        return Place.LAST if self.ending else Place.IN_TURN


class TurnRunner(StoryRunner[TurnPayload, PassageOutcome]):
    payload_type, outcome_type = TurnPayload, PassageOutcome

    @property
    def is_blank(self) -> bool:
        return not (self.payload.line or self.payload.ending or self.stream.message_id)

    async def run(self) -> PassageOutcome:
        payload = self.payload
        if payload.ending and payload.line:  # the story ends on those very words
            return PassageOutcome()
        async with self.context.database.begin() as session:
            story = await self.story(session)
            if payload.branch_after:
                await turns.branch(session, story, payload.branch_after)
            prompt = await turns.next_prompt(session, story, payload.line)
        if payload.ending:
            code = story.language or await language_of(
                prompt.opening, self.context.engine.languages
            )
            prompt = replace(prompt, lead=language(code).last_words)
        return await self.write_passage(story, prompt, payload.steering)

    async def record(self, session: AsyncSession, outcome: PassageOutcome) -> None:
        """The line is kept even if nothing could be written after it."""
        kept = {"author", "author_id", "line", "ending", "replied_to", "tally"}
        turn = Turn(**self.payload.model_dump(include=kept), **outcome.written, lead=outcome.lead)
        if turn.text:
            await self.append(session, turn)

    async def deliver(self, outcome: PassageOutcome) -> None:
        if await self.show_turn(self.job.id, outcome):
            return await self.nudge()
        text = literal(_(outcome.failure or STOPPED), "italic")
        await self.stream.finish(text + ("\n\n" + showing.the_end()) * self.payload.ending)
