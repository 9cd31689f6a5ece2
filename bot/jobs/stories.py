"""The job that writes a story's next turn, and the base of all jobs in a story's lane."""

from dataclasses import replace
from typing import TypeVar

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.rendering import literal
from bot.jobs.fair_queue import Place
from bot.jobs.memory import MemoryPayload, notes_due_after, take_notes
from bot.jobs.reading import Orders
from bot.jobs.runner import STOPPED, O, Outcome, Payload, Runner
from bot.locale.i18n import _
from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import (
    arcs,
    history,
    lore,
    messages,
    prompts,
    queries,
    rota,
    showing,
    summaries,
    turns,
)
from engine.api.brief import Brief, Stage, Task
from engine.api.intents import Kind
from engine.api.memory import Memory
from engine.api.params import TALE_TOKENS, SamplingParams

_PART_TOKENS = 22  # extra tokens in an ending, for each character


class StoryPayload(Payload):
    story: str

    @property
    def lane(self) -> str:
        return f"story:{self.story}"


class PassageOutcome(Outcome):
    steering: SteeringSettings = SteeringSettings()  # the author's, unless the story's is fixed
    window: int | None = None  # the window that the prompt was built from
    memory: Memory | None = None  # the memory that the prompt was built from
    brief: Brief | None = None

    @property
    def written(self) -> dict[str, object]:
        """The outcome as fields of a `Turn`."""
        made = {"steering": self.steering, "window": self.window, "memory": self.memory}
        return made | {"passage": self.text, "brief": self.brief}


def _in_language_of(story: Story, steering: SteeringSettings) -> SteeringSettings:
    return steering.model_copy(update={"language": story.language})


S = TypeVar("S", bound=StoryPayload)


class StoryRunner(Runner[S, O]):
    shown_turn: str | None = None  # the id of the turn that its message shows
    shows_line = False  # whether the line is previewed before the passage has a sentence

    async def story(self, session: AsyncSession) -> Story:
        """Load the story, locked until the commit, since another lane writes its summary."""
        return await session.get_one(Story, self.payload.story, with_for_update=True)

    async def on_admitted(self) -> None:
        """A queue notice becomes the passage only if the story has posted nothing below it."""
        if self.announces_wait and (notice := self.stream.message_id):
            async with self.context.database.begin() as session:
                newest = await messages.newest(session, self.payload.story)
            if newest > notice:
                await self.stream.withdraw()

    async def on_sent(self, session: AsyncSession, message_id: int) -> None:
        story_id = self.payload.story
        entry_id = self.shown_turn or self.job.id
        shows = bool(self.shown_turn) and message_id == self.stream.message_id
        await messages.link(session, story_id, self.chat.chat_id, message_id, entry_id, shows=shows)

    async def story_params(
        self, story: Story, steering: SteeringSettings, part: int = 0
    ) -> SamplingParams:
        params = await self.params(_in_language_of(story, steering), part)
        return replace(params, never=story.never or None)

    async def write_passage(
        self,
        line: str,
        brief: Brief,
        steering: SteeringSettings,
        orders: Orders,
        author: tuple[int | None, str | None],  # id and name
        in_place_of: Turn | None = None,
    ) -> PassageOutcome:
        """Write the passage that follows `line`."""
        self.preview = showing.body(line, "") if line and self.shows_line else None
        async with self.context.database.begin() as session:
            story = await self.story(session)
            steering = orders.applied(story.steering or steering)
            # A note sets the story's tone, so the narrator then brings in no mood of its own.
            moods = [] if story.memory and story.memory.note else self.context.engine.sentiments
            steering = arcs.steered(steering, brief.stage, moods)
            is_kept = await prompts.keeps_topic(session, story, steering, in_place_of)
            direction = " ".join(filter(None, [brief.direction, orders.direction]))
            brief = Brief(
                brief.task, direction, keeps_topic=is_kept, variant=self.payload.seed,
                stage=brief.stage, roll=brief.roll,
            )  # fmt: skip
            prompt = await prompts.next_prompt(session, story, line, in_place_of, brief)
            prompt = await prompts.with_cast(session, story, prompt, *author)
        prompt = await self.context.recaller.with_recalled(prompt, story)
        steering = await self.available(steering)
        tokens = steering.max_tokens + _PART_TOKENS * len(prompt.brief.characters)
        tokens = TALE_TOKENS if brief.task == Task.TALE else tokens
        params = await self.story_params(story, steering.model_copy(update={"max_tokens": tokens}))
        written = await self.write(prompt, params, lambda text: showing.body(line, text))
        return PassageOutcome(
            **vars(written), steering=written.applied(_in_language_of(story, steering)),
            window=prompt.window, memory=prompt.memory, brief=prompt.brief,
        )  # fmt: skip

    async def append(self, session: AsyncSession, turn: Turn) -> None:
        story = await self.story(session)
        turn.id = self.job.id
        turn.author_id = turn.author_id or self.job.user_id
        await turns.append(session, story, turn)
        await self.note_change(session, story)
        self.follow_ups += [] if turn.ending else notes_due_after(story, turn.number)

    async def step_back(self, session: AsyncSession, story: Story, last: Turn) -> int | None:
        """Undo the last turn. Returns the id of the message that showed it."""
        turns.move(story, last.parent_id)
        story.undone = [*story.undone, last.id]
        await summaries.rewind(session, story, last)
        await lore.drop_cast_from(session, story, last.number)
        await rota.give_back(session, story.id, last.author_id if last.author else None)
        return await messages.relink(session, story.id, last.id, None)

    async def note_change(self, session: AsyncSession, story: Story) -> None:
        """Record that this job changed the story's text, and queue a summary if one is due."""
        story.changed_by = self.job.id
        is_due = await summaries.is_due(session, story)
        self.follow_ups = [MemoryPayload(story=story.id)] if is_due else []

    async def show_turn(self, turn_id: str, outcome: Outcome) -> bool:
        """Show a turn in this job's message. Return False if there is no such turn."""
        async with self.context.database.begin() as session:
            story = await self.story(session)
            if not (turn := await history.turn(session, story.id, turn_id)):
                return False
            text, markup = await showing.passage(session, story, turn, outcome.failure)
        self.shown_turn = turn_id
        await self.stream.finish(text + outcome.note, markup)
        return True

    async def nudge(self) -> None:
        """Tell whoever is next, once, in a new message, since an edit pings no one."""
        async with self.context.database.begin() as session:
            story = await self.story(session)
            seat = await rota.to_nudge(session, story.id) if story.current else None
        if seat:
            await self.note_sent(await self.chat.say(*showing.nudge(seat)))


class TurnPayload(StoryPayload):
    kind = "turn"
    author: str | None  # None if the turn is to no one's credit
    author_id: int | None = None  # if that is not the job's user
    steering: SteeringSettings
    line: str = ""
    ending: bool = False  # whether this is the story's last turn
    replied_to: str | None = None  # the turn that the line answered, if that is not the last
    tally: list[int] | None = None  # if the line won a vote: its ballots, and all that were cast
    typed: str | None = None  # the original message, if the model classified it
    read_as: Kind | None = None  # the kind that `typed` was classified as
    task: Task = Task.CONTINUE
    orders: Orders = Orders()
    closes: bool = False  # whether this turn closes the story. /end closes it beforehand.
    replaces: str | None = None  # the last turn, if that is another reading of the same message
    rolls: bool = False  # whether a die is to decide how well the line's action goes
    roll: int = 0  # the die's face, once it has been thrown

    @property
    def place(self) -> Place:
        if self.tally:
            return Place.FIRST  # it takes the place of the vote that it won
        return Place.LAST if self.ending else Place.IN_TURN


class TurnRunner(StoryRunner[TurnPayload, PassageOutcome]):
    @property
    def is_blank(self) -> bool:
        payload = self.payload
        return not (payload.line or payload.typed or payload.ending or self.stream.message_id)

    @property
    def is_shared(self) -> bool:
        return bool(self.payload.tally)

    async def run(self) -> PassageOutcome | TurnPayload:
        payload = self.payload
        if payload.rolls and not payload.roll:
            await self.stream.withdraw()  # so that the passage comes below the die
            return payload.model_copy(update={"roll": await self.chat.roll()})
        async with self.context.database.begin() as session:
            story = await self.story(session)
            last = await history.last_turn(session, payload.story)
        has_ending = last and last.brief and last.brief.task == Task.ENDING and not last.ending
        if payload.ending and (payload.line or (has_ending and not payload.typed)):
            return PassageOutcome()  # the story ends on those very words, or on its last passage
        self.shows_line = payload.typed not in (None, payload.line)
        misread = last if payload.replaces else None
        if misread:
            stage = prompts.brief_of(misread).stage
            roll = prompts.brief_of(misread).roll
        else:
            stage = arcs.stage_after(story, last)
            roll = payload.roll
        if stage and not (story.memory and story.memory.goal):
            await self._set_goal(story)
        is_ending = payload.ending or stage == Stage.ENDING
        brief = Brief(Task.ENDING if is_ending else payload.task, stage=stage, roll=roll)
        author = payload.author_id or self.job.user_id, payload.author
        return await self.write_passage(
            payload.line, brief, payload.steering, payload.orders, author, misread
        )

    async def _set_goal(self, story: Story) -> None:
        """Have the model name a goal, which a story with a set length needs to head for."""
        self.preview = showing.body(self.payload.line, "") if self.shows_line else None
        if goal := (await take_notes(self, story.id, ["goal"])).text:
            async with self.context.database.begin() as session:
                await queries.revise(session, story, goal=goal)

    async def record(self, session: AsyncSession, outcome: PassageOutcome) -> None:
        """Add the turn. Its line is kept even if no passage could be written."""
        payload = self.payload
        story = await self.story(session)
        kept = {"author", "author_id", "line", "ending", "replied_to", "tally", "typed"}
        turn = Turn(**payload.model_dump(include=kept), **outcome.written, kind=payload.read_as)
        if not turn.text:
            return
        brief = outcome.brief or Brief()
        is_last = bool(turn.passage) and (brief.stage == Stage.ENDING or brief.task == Task.TALE)
        turn.ending |= is_last
        if payload.replaces and (misread := await history.last_turn(session, story.id)):
            read = {"line": turn.line, "kind": turn.kind, "ending": turn.ending} | outcome.written
            turn = await turns.add_attempt(session, story, misread, id=self.job.id, **read)
            await messages.relink(session, story.id, misread.id, turn.id)
            await self.note_change(session, story)
            if misread.ending:
                await queries.reopen(session, story)
        else:
            await self.append(session, turn)
        if turn.number == 0 and turn.typed and story.title == showing.title(turn.typed):
            story.title = showing.title(turn.line)
        story.current &= not (payload.closes or is_last)

    async def deliver(self, outcome: PassageOutcome) -> None:
        if await self.show_turn(self.job.id, outcome):
            return await self.nudge()
        if self.payload.replaces and await self.show_turn(self.payload.replaces, outcome):
            return None
        is_over = self.payload.ending and not self.payload.closes
        if is_over and not outcome.failure:
            return await self.stream.finish(showing.the_end())
        text = literal(_(outcome.failure or STOPPED), "italic")
        await self.stream.finish(text + "\n\n" + showing.the_end() if is_over else text)
