"""Classifies a message to a story, in the story's lane, and continues as the job it asks for."""

from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery import buttons
from bot.delivery.rendering import literal
from bot.jobs import reading
from bot.jobs.fair_queue import Place
from bot.jobs.recaps import RecapPayload
from bot.jobs.runner import Payload
from bot.jobs.stories import StoryPayload, StoryRunner, TurnPayload
from bot.locale.i18n import _
from bot.storage.tables import Story
from bot.storage.values import Action, SteeringSettings
from bot.stories import (
    characters,
    cues,
    history,
    lines,
    messages,
    prompts,
    queries,
    rights,
    rota,
    showing,
)
from engine.api.brief import Task, task_for
from engine.api.errors import InputError
from engine.api.intents import Intent, Kind
from engine.api.messages import Prompt, Reading


class LinePayload(StoryPayload):
    kind = "line"
    text: str
    kinds: list[Kind] = list(Kind)  # the kinds that the reader may choose from
    author: str
    steering: SteeringSettings
    verbatim: bool = False  # whether the text is kept word for word, unclassified
    rolls: bool = False  # whether the message came with a die
    takes_turn: bool = True  # whether the sender must wait their turn, if the story keeps turns
    replied_to: str | None = None  # the turn that the message answered, if that is not the last
    replaces: str | None = None  # the turn made from an earlier reading of the same message

    @property
    def place(self) -> Place:
        return Place.ATTACHED if self.replaces else Place.IN_TURN


class HeldLine(reading.Aside):
    """A message that has not become a turn."""

    next_up: str = ""  # whose turn it is, if the message came out of turn
    is_late: bool = False  # whether the story ended while the message was queued


class LineRunner(StoryRunner[LinePayload, HeldLine]):
    @property
    def announces_wait(self) -> bool:
        return not self.payload.replaces

    async def run(self) -> HeldLine | Payload:
        payload = self.payload
        user = self.job.user_id
        async with self.context.database.begin() as session:
            story = await self.story(session)
            meant = payload.replaces
            try:
                old = await rights.rereadable(session, story, meant) if meant else None
            except InputError as error:
                return HeldLine(failure=str(error))
            text = await cues.capitalize_names(session, story, payload.text)
            prompt = await prompts.next_prompt(session, story, text, old)
            cast = await characters.cast(session, story, {user: payload.author})
            if old:
                payload.replaces = old.id
                self.stream.take_over(await messages.showing(session, story.id, old.id))
        speakers = sorted(cast, key=lambda each: each != user)  # an opening's “we” needs everyone
        names = [cast[each].name for each in speakers if each == user or not prompt.opening]
        found = await self._read(story, prompt, ", ".join(names))
        intent = found.intent
        if intent == Intent.RECAP and not old:
            return RecapPayload(story=story.id)
        if intent and intent.kind == Kind.QUESTION:
            prompt = await self.context.recaller.with_recalled(prompt, story)
            asked = replace(prompt, text=found.text or payload.text)
            return HeldLine(**vars(await reading.answer(self, asked, story.language)))
        if intent == Intent.TALK:
            return HeldLine()
        if prompt.opening and intent and intent.kind == Kind.REQUEST:
            return HeldLine(kind=Kind.REQUEST)
        return await self._held_back(intent) or self._turn(story, found)

    async def _read(self, story: Story, prompt: Prompt, speaker: str) -> Reading:
        kinds = self.payload.kinds
        if kinds == [Kind.PROSE] or self.payload.verbatim:
            return Reading("", Intent.PROSE if self.payload.replaces else None)
        return await reading.read(self, prompt, story.language, kinds, speaker=speaker, shows=True)

    async def _held_back(self, intent: Intent | None) -> HeldLine | None:
        """Take the sender's turn, or hold the line if it is late or out of turn."""
        payload = self.payload
        kind = intent.kind if intent else Kind.PROSE
        if not payload.takes_turn:
            return None
        async with self.context.database.begin() as session:
            story = await self.story(session)
            last = await history.last_turn(session, payload.story)
            if last and last.ending and not story.current:
                return HeldLine(kind=kind, is_late=True)
            other = await rota.take(
                session, story.id, self.job.user_id, payload.author, self.job.id
            )
        return HeldLine(kind=kind, next_up=other.name) if other else None

    def _turn(self, story: Story, found: Reading) -> TurnPayload:
        payload = self.payload
        intent = found.intent
        kept = {"story", "seed", "author", "steering", "replied_to", "replaces"}
        turn = TurnPayload(**payload.model_dump(include=kept), line=payload.text)
        turn.rolls = payload.rolls and story.head_id is not None  # an opening has nothing to try
        if intent:
            turn.typed = payload.text
            turn.read_as = intent.kind
        if found.for_child:
            turn.task = Task.TALE
        elif intent and intent.is_line and found.text:
            turn.line = found.text
            if intent.is_premise:  # a premise may hold more than a first sentence can
                turn.task = Task.PREMISE
                turn.orders = reading.Orders(direction=payload.text)
        elif intent and intent.kind == Kind.DIRECTION:
            turn.line = ""
            turn.orders = reading.Orders.of(found, payload.text, self.context.engine.sentiments)
            if intent == Intent.ENDING:  # only the starter closes a story without asking
                turn.task = Task.ENDING
                turn.ending = turn.closes = story.starter_id == self.job.user_id
        elif (intent and intent.kind == Kind.ACTION) or payload.kinds == [Kind.ACTION]:
            turn.line = lines.as_sentence(payload.text)
        else:
            turn.task = task_for(intent)
        return turn

    async def record(self, session: AsyncSession, outcome: HeldLine) -> None:
        if outcome.failure:
            return
        actions = [action for _label, action in self._choices(outcome)]
        story_id = None if outcome.is_late else self.payload.story
        offer = self.offer(story_id=story_id, name=self.payload.author, actions=actions)
        # After an answer, “ok lets go” is a line, and no yes to the first button.
        offer.command = "add" if outcome.kind == Kind.QUESTION else None
        session.add(offer)
        # The message became a turn on an earlier reading, so that turn is undone.
        if self.payload.replaces:
            story = await self.story(session)
            (misread,) = await history.recent(session, story.id, 1)
            await self.step_back(session, story, misread)
            await self.note_change(session, story)
            if misread.ending:
                await queries.reopen(session, story)

    async def show(self, outcome: HeldLine) -> None:
        labels = [label for label, _action in self._choices(outcome)]
        markup = buttons.keyboard(buttons.choices(self.job.id, labels))
        await self.stream.finish(literal(self._words(outcome), "italic"), markup)

    def _words(self, outcome: HeldLine) -> str:
        if outcome.is_late:
            return _("That story is put away. Shall I go on with your line?")
        if outcome.next_up:
            wait = _("{name} is next.", name=outcome.next_up)
            return wait + " " + _("I have kept your line: add it when your turn comes.")
        if outcome.kind == Kind.REQUEST:
            return _("That sounds like something new, and a story is running here.")
        return outcome.text or _("I took that for table talk.")

    def _choices(self, outcome: HeldLine) -> list[tuple[str, Action]]:
        """The labels and actions of the answer's buttons. A reply of “yes” picks the first."""
        story = self.payload.story
        text = f"{lines.DIE} {self.payload.text}" if self.payload.rolls else self.payload.text

        def read_as(kind: Kind) -> Action:
            return Action(button=buttons.ReadAs(kind).pack(), text=text)

        if outcome.is_late:
            return [(_("Resume"), Action(button=buttons.Resume(story).pack(), text=text))]
        if outcome.next_up:
            return [(_("Add it to the story"), read_as(outcome.kind))]
        choices = [(_("Add it to the story"), Action(command="add", text=text))]
        if outcome.kind == Kind.REQUEST:
            choices.append((_("Start a story"), Action(command="story", text=text)))
            return [*choices, (_("Write it apart"), Action(command="write", text=text))]
        others = (kind for kind in (Kind.DIRECTION, Kind.QUESTION) if kind != outcome.kind)
        return choices + [(showing.reading_label(kind), read_as(kind)) for kind in others]
