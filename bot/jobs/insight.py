"""/compare and /why: what steering did to a text."""

import asyncio
import re

from bot.delivery.rendering import Text, describe, inert, styled
from bot.i18n import _, named
from bot.jobs.replies import Continuing
from bot.jobs.work import Work, as_outcome
from bot.shading import RAISED, Word, words_of
from bot.storage.tables import Json
from engine.messages import Done, Failed
from engine.prose import words


class Comparing(Continuing):
    """Plain and steered from one seed. The steered text is kept, for /why."""

    async def write(self) -> Json:
        prompt, steering = self.job.details["prompt"], self.job.details["steering"]
        plain, steered = await asyncio.gather(
            self.generate(prompt, steering, strength=0), self.generate(prompt, steering)
        )
        if isinstance(plain, Failed) or isinstance(steered, Failed):
            return as_outcome(plain if isinstance(plain, Failed) else steered)
        explained = await self.generate(prompt, steering, part=1, explain=steered.text)
        shaded = words_of(explained) if isinstance(explained, Done) else []
        return {"text": steered.text, "plain": plain.text, "words": shaded or [(steered.text, 0)]}

    async def deliver(self, outcome: Json) -> None:
        if "failure" in outcome:
            return await self.stream.finish(inert(_(outcome["failure"])))
        prompt = self.job.details["prompt"]
        opening = inert(prompt if len(prompt) <= 100 else "…" + prompt[-100:])
        text = styled(_("Plain") + "\n", "italic") + opening + inert(outcome["plain"])
        title = _("Steered: {steering}", steering=describe(self.job.details["steering"]))
        text += inert(f"\n\n{title}\n", "italic") + opening
        known = set(words(prompt + " " + outcome["plain"]))
        for word in (Word(*each) for each in outcome["words"]):
            text += (
                _marked(word.text)
                if word.lift > RAISED and not known >= set(words(word.text))
                else inert(word.text)
            )
        await self.stream.finish(
            text + styled("\n\n" + _("In bold: the words that steering brought in."), "italic")
        )


def _marked(word: str) -> Text:
    before, letters, after = re.split(r"(\w.*\w|\w)", word, maxsplit=1)
    return inert(before) + inert(letters, "bold") + inert(after)


class Explaining(Work):
    """details: `prompt`, `text` and `steering`."""

    async def write(self) -> Json:
        details = self.job.details
        result = await self.generate(
            details["prompt"], details["steering"], explain=details["text"]
        )
        return vars(result) if isinstance(result, Done) else as_outcome(result)

    async def deliver(self, outcome: Json) -> None:
        from bot.picture import draw  # Pillow and its fonts are slow to load

        if "failure" in outcome:
            return await self.stream.finish(inert(_(outcome["failure"])))
        done = Done(**outcome)
        title = _("Steered: {steering}", steering=describe(self.job.details["steering"]))
        scores = {named(name): values for name, values in done.scores.items()}
        picture = await asyncio.to_thread(
            draw, title, self.job.details["prompt"], words_of(done), scores
        )
        caption = _(
            "The deeper the colour, the more steering raised the word. Below: how well the text "
            "fitted as it went."
        )
        await self.place.file("why.png", picture, caption)
        if self.stream.message_id:  # it had to wait, and said so
            await self.stream.finish(inert(title))
