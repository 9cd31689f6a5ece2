"""/compare and /why: what steering did to a text."""

import asyncio
import re
from dataclasses import replace

from bot.delivery.rendering import Text, describe, literal, styled
from bot.delivery.sending import Destination
from bot.delivery.shading import RAISED, Word, words_of
from bot.jobs import reading
from bot.jobs.replies import ReplyRunner, WritePayload
from bot.jobs.runner import Outcome, Payload, Runner
from bot.locale.i18n import N_, _, named
from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import history, prompts
from engine.api.brief import Brief, task_for
from engine.api.intents import OPENING_KINDS
from engine.api.messages import Explain, Explanation, Failed, Prompt
from engine.api.prose import words


class ComparePayload(WritePayload):
    kind = "compare"


class Comparison(Outcome):
    plain: str = ""
    asked: str = ""  # with the topic and mood in the prompt, but no steering
    words: list[Word] = []  # of the steered text


class CompareRunner(ReplyRunner[ComparePayload, Comparison]):
    """Writes three texts from one seed: plain, prompted only, and steered."""

    async def run(self) -> Comparison:
        prompt = Prompt(self.payload.prompt)
        params = await self.params(self.payload.steering)
        if params.mode == "story":  # classify the prompt once, not in each of four requests
            read = await reading.read(self, prompt, params.language, OPENING_KINDS)
            prompt = replace(prompt, brief=Brief(task_for(read.intent)))
        variants = replace(params, strength=0), replace(params, method="asked"), params
        plain, asked, steered = await asyncio.gather(*(self.write(prompt, v) for v in variants))
        if failure := plain.failure or steered.failure:
            return Comparison(failure=failure)
        params = replace(params, sentiment=None) if steered.missing else params
        found = await self.ask(Explain(self.request_id(), prompt, params, steered.text))
        shaded = [Word(steered.text, 0)]
        if isinstance(found, Explanation):
            shaded = words_of(found.pieces, found.lifts, found.asked)
        return Comparison(**vars(steered), plain=plain.text, asked=asked.text, words=shaded)

    async def show(self, outcome: Comparison) -> None:
        prompt = self.payload.prompt
        opening = literal(prompt if len(prompt) <= 100 else "…" + prompt[-100:])
        text = styled(_("Plain") + "\n", "italic") + opening + literal(outcome.plain)
        if outcome.asked not in ("", outcome.plain):  # a base model, for one, is never asked
            heading = styled("\n\n" + _("Only asked") + "\n", "italic")
            text += heading + opening + literal(outcome.asked)
        title = _title(outcome.applied(self.payload.steering))
        text += literal(f"\n\n{title}\n", "italic") + opening
        known = set(words(f"{prompt} {outcome.plain} {outcome.asked}"))
        for word in outcome.words:
            brought_in = word.lift > RAISED and not known >= set(words(word.text))
            text += _marked(word.text) if brought_in else literal(word.text)
        legend = _("In bold: the words that steering brought in.")
        await self.stream.finish(text + styled("\n\n" + legend, "italic") + outcome.note)


def _title(steering: SteeringSettings) -> str:
    return _("Steered: {steering}", steering=describe(steering))


def _marked(word: str) -> Text:
    before, letters, after = re.split(r"(\w.*\w|\w)", word, maxsplit=1)
    return literal(before) + literal(letters, "bold") + literal(after)


class WhyPayload(Payload):
    """Names a story's turn, or else holds a reply's prompt and text."""

    kind = "why"
    steering: SteeringSettings
    turn: str | None = None
    story: str | None = None  # the story to read the turn in, if not the turn's own
    prompt: str = ""
    text: str = ""
    brief: Brief = Brief()


class WhyOutcome(Outcome):
    """The fields of an `Explanation`. `text` is the end of the prompt."""

    pieces: list[str] = []
    lifts: list[float] = []
    asked: list[float] = []
    scores: dict[str, list[float]] = {}


class WhyRunner(Runner[WhyPayload, WhyOutcome]):
    async def run(self) -> WhyOutcome:
        payload = self.payload
        if payload.turn:
            async with self.context.database.begin() as session:
                stored = await session.get(Turn, payload.turn)
                story_id = stored and (payload.story or stored.story_id)
                story = await session.get(Story, story_id) if story_id else None
                if not story or not (turn := await history.turn(session, story.id, payload.turn)):
                    return WhyOutcome(failure=N_("I no longer have that text."))
                prompt, text = await prompts.prompt_of(session, story, turn)
        else:
            prompt = Prompt(payload.prompt, brief=payload.brief)
            text = payload.text
        params = await self.params(payload.steering)
        found = await self.ask(Explain(self.request_id(), prompt, params, text))
        if isinstance(found, Failed):
            return WhyOutcome(failure=found.reason)
        return WhyOutcome(**vars(found), text=" ".join(prompt.parts)[-300:])

    async def show(self, outcome: WhyOutcome) -> None:
        title = _title(self.payload.steering)
        await send_picture(self.chat, title, outcome)
        if self.stream.message_id:  # a queue notice is showing
            await self.stream.finish(literal(title))


async def send_picture(chat: Destination, title: str, shading: WhyOutcome) -> None:
    from bot.delivery.picture import draw  # Pillow is slow to load

    shaded = words_of(shading.pieces, shading.lifts, shading.asked)
    scores = {named(name): values for name, values in shading.scores.items()}
    picture = await asyncio.to_thread(draw, title, shading.text, shaded, scores)
    caption = _(
        "The deeper the colour, the more steering raised the word. Below: how well the text "
        "fitted as it went."
    )
    if any(shading.asked):
        caption += " " + _("Underlined: the words that asking for it in the prompt raised.")
    await chat.file("why.png", picture, caption)
