"""Classifies a message outside any story, and continues as the reply that it asks for."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery import buttons
from bot.delivery.rendering import literal
from bot.jobs import reading
from bot.jobs.replies import WritePayload, text_after
from bot.jobs.runner import Payload, Runner
from bot.locale.i18n import _
from bot.locale.languages import language_of
from bot.storage.tables import Turn
from bot.storage.values import Action, SteeringSettings
from bot.stories import lines
from bot.stories.prompts import brief_of
from engine.api.brief import Brief, Task, task_for
from engine.api.intents import OPENING_KINDS, Intent, Kind
from engine.api.messages import Prompt, Reading

_GOING_ON = (Intent.CONTINUE, Intent.DIRECTION, Intent.ENDING)  # other directions ask for a rewrite
_FIRST_KINDS = (*OPENING_KINDS, Kind.TALK)  # for a message with no text before it


class MessagePayload(Payload):
    kind = "message"
    text: str
    steering: SteeringSettings
    kinds: list[Kind] = list(Kind)  # the kinds that the reader may choose from
    earlier: str | None = None  # the id of the one-off turn that it may be about
    quoted: str = ""  # or else the text of someone's message that it may be about
    follows: bool = False  # whether it is a reply to `earlier`, so that prose carries that on
    retries: bool = False  # whether any direction asks for a rewrite, as after /again


class MessageRunner(Runner[MessagePayload, reading.Aside]):
    async def run(self) -> reading.Aside | WritePayload:
        payload = self.payload
        offered = self.context.engine.languages
        reply, before = await self._earlier()
        kinds = [kind for kind in payload.kinds if before or kind in _FIRST_KINDS] or payload.kinds
        prompt = Prompt(payload.text, opening=before)
        code = await language_of(before or payload.text, offered)
        found = await reading.read(self, prompt, code, kinds, shows=not before)
        kind = found.intent.kind if found.intent else kinds[0]
        if kind == Kind.TALK:
            return reading.Aside()
        if kind == Kind.QUESTION:
            asked = Prompt(found.text or payload.text, opening=before)
            return await reading.answer(self, asked, code)
        if kind == Kind.DIRECTION:
            written = self._directed(found, reply, before)
        else:
            written = self._continued(found, kind, before)
        code = await language_of(written.prompt, offered)
        written.steering = written.steering.model_copy(update={"language": code})
        return written

    async def _earlier(self) -> tuple[Turn | None, str]:
        async with self.context.database.begin() as session:
            reply = await session.get(Turn, self.payload.earlier) if self.payload.earlier else None
        return reply, text_after(reply) if reply else self.payload.quoted

    def _continued(self, found: Reading, kind: Kind, before: str) -> WritePayload:
        """Build the reply to prose, an action or a request. A request is its own prompt."""
        payload = self.payload
        line = payload.text
        if kind == Kind.ACTION:
            line = found.text or lines.as_sentence(line)
        goes_on = kind == Kind.ACTION or (kind == Kind.PROSE and payload.follows)
        prompt = f"{before} {line}".strip()[-lines.MAX_TEXT :] if goes_on else line
        task = Task.TALE if found.for_child else task_for(found.intent)
        return WritePayload(
            prompt=prompt, steering=payload.steering, brief=Brief(task),
            typed=payload.text if found.intent else None, read_as=kind if found.intent else None,
        )  # fmt: skip

    def _directed(self, found: Reading, reply: Turn | None, before: str) -> WritePayload:
        payload = self.payload
        orders = reading.Orders.of(found, payload.text, self.context.engine.sentiments)
        written = WritePayload(
            prompt=before, steering=orders.applied(payload.steering),
            brief=Brief(Task.CONTINUE, orders.direction),
            typed=payload.text, read_as=Kind.DIRECTION,
        )  # fmt: skip
        if reply and (payload.retries or found.intent not in _GOING_ON):
            kept = reply.steering.model_dump(include={"max_tokens", "sentiment"})
            written.prompt = reply.line
            written.reply = reply.story_id
            written.steering = orders.applied(payload.steering.model_copy(update=kept))
            written.brief = Brief(brief_of(reply).task, orders.direction, reply.passage)
        elif found.intent == Intent.DIRECTION and found.text:
            written.prompt = f"{before} {found.text}"
            written.brief = Brief(Task.CONTINUE)
        elif found.intent == Intent.ENDING:
            written.brief = Brief(Task.ENDING, orders.direction, variant=payload.seed)
        return written

    async def record(self, session: AsyncSession, outcome: reading.Aside) -> None:
        text = self.payload.text
        if self.payload.follows and (reply := await session.get(Turn, self.payload.earlier)):
            text = text_after(reply, text)
        session.add(self.offer(actions=[Action(command="write", text=text)]))

    async def show(self, outcome: reading.Aside) -> None:
        words = outcome.text or _("I took that for table talk.")
        if not (self.payload.earlier or self.payload.quoted):
            words += " " + _("Send me a few words to continue, or start a /story.")
        markup = buttons.keyboard(buttons.choices(self.job.id, [_("Continue it")]))
        await self.stream.finish(literal(words, "italic", commands=not outcome.text), markup)
