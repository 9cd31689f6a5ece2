"""Continuing someone's text: in a chat, where it can be tried again, and in inline mode."""

from functools import partial
from typing import TypeVar

from sqlalchemy.ext.asyncio import AsyncSession
from telegram import InlineKeyboardButton, InlineKeyboardMarkup

from bot.delivery.rendering import continuation
from bot.jobs.runner import O, Outcome, Payload, Runner
from bot.locale.i18n import _
from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import history, messages, showing, turns
from bot.stories.lines import MAX_TEXT
from engine.api.brief import Brief, Task
from engine.api.intents import Kind
from engine.api.messages import Prompt
from engine.api.params import DEFAULT_TOKENS, TALE_TOKENS


class WritePayload(Payload):
    kind = "write"
    prompt: str
    steering: SteeringSettings
    reply: str | None = None  # the id of the one-off story, if this is another attempt at it
    brief: Brief = Brief()
    typed: str | None = None  # the original message, if the model classified it
    read_as: Kind | None = None  # the kind that `typed` was classified as


class InlinePayload(WritePayload):
    kind = "inline"


def text_after(reply: Turn, line: str = "") -> str:
    """Join a one-off reply and the line that follows it into the next reply's prompt."""
    return f"{reply.line}{reply.passage} {line}".rstrip()[-MAX_TEXT:]


W = TypeVar("W", bound=WritePayload)


class ReplyRunner(Runner[W, O]):
    """Stores its text as the only turn of a one-off story, for the buttons and /why."""

    @property
    def story_id(self) -> str:
        return self.payload.reply or self.job.id

    async def record(self, session: AsyncSession, outcome: O) -> None:
        job = self.job
        payload = self.payload
        if outcome.failure:
            return
        story = await session.get(Story, self.story_id, with_for_update=True) or Story(
            id=self.story_id, tree_id=self.story_id, chat_id=job.chat_id, thread_id=job.thread_id,
            starter_id=job.user_id, title="", current=False, one_off=True,
        )  # fmt: skip
        session.add(story)
        fields = {"id": job.id, "passage": outcome.text, "brief": payload.brief}
        fields["steering"] = outcome.applied(payload.steering)
        if payload.typed:
            fields |= {"typed": payload.typed, "kind": payload.read_as}
        if earlier := await history.last_turn(session, story.id):
            await turns.add_attempt(session, story, earlier, **fields)
        else:
            await turns.append(session, story, Turn(line=payload.prompt, **fields))

    async def on_sent(self, session: AsyncSession, message_id: int) -> None:
        if story := await session.get(Story, self.story_id):
            await messages.link(session, story.id, self.chat.chat_id, message_id, story.head_id)


class WriteRunner(ReplyRunner[WritePayload, Outcome]):
    async def run(self) -> Outcome:
        prompt = self.payload.prompt
        steering = self.payload.steering
        if self.payload.brief.task == Task.TALE and steering.max_tokens == DEFAULT_TOKENS:
            steering = steering.model_copy(update={"max_tokens": TALE_TOKENS})
        params = await self.params(steering)
        render = partial(continuation, prompt)
        self.preview = render("") if self.payload.read_as == Kind.ACTION else None
        return await self.write(Prompt(prompt, brief=self.payload.brief), params, render)

    async def deliver(self, outcome: Outcome) -> None:
        async with self.context.database.begin() as session:
            story = await session.get(Story, self.story_id)
            turn = await history.last_turn(session, self.story_id)
            shown = None
            if story and turn:
                shown = await showing.passage(session, story, turn, outcome.failure)
        if not shown:
            return await super().deliver(outcome)
        text, markup = shown
        await self.stream.finish(text + outcome.note, markup)


def inline_keyboard() -> InlineKeyboardMarkup:
    """Telegram lets a bot edit an inline message only if it has a keyboard.

    The button asks for a chat, since the kind that stays in the same one fails in channels.
    """
    button = InlineKeyboardButton(_("Write your own"), switch_inline_query="")
    return InlineKeyboardMarkup([[button]])


class InlineRunner(Runner[InlinePayload, Outcome]):
    """It stores no turn: an inline message's chat is unknown, so no one can reply to it."""

    def preview_keyboard(self) -> InlineKeyboardMarkup:
        return inline_keyboard()

    async def run(self) -> Outcome:
        prompt = self.payload.prompt
        params = await self.params(self.payload.steering)
        return await self.write(Prompt(prompt), params, partial(continuation, prompt))

    async def deliver(self, outcome: Outcome) -> None:
        text = "\n\n" + _(outcome.failure) if outcome.failure else outcome.text
        shown = continuation(self.payload.prompt, text) + outcome.note
        await self.stream.finish(shown, inline_keyboard())
