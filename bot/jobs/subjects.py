"""Has the engine list the words of a new subject, and then makes it the person's topic."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.rendering import Text, inert, shown, word_list
from bot.i18n import _
from bot.jobs.work import Work, as_outcome
from bot.storage import bags, preferences
from bot.storage.tables import Json
from bot.topics import suggestion, unknown
from engine.messages import Done


def topic_card(topic: str | None, listed: dict[str, list[str]]) -> Text:
    """The topic, and the words that the model listed for it."""
    text = inert(f"{_('Topic')}: {shown(topic)}")
    for name, words in listed.items():
        text += inert(f"\n\n{name}: ", "bold") + inert(word_list(words))
    if listed:
        hint = _("To add and drop words: /bag {name} +one -another", name=next(iter(listed)))
        text += inert("\n\n" + hint, commands=True)
    return text


class Defining(Work):
    """details: `steering`, whose topic is the person's pending one."""

    async def write(self) -> Json:
        result = await self.generate("-", self.job.details["steering"], define=True)
        return {"bags": result.bags} if isinstance(result, Done) else as_outcome(result)

    async def record(self, session: AsyncSession, outcome: Json) -> None:
        user, topic = self.job.user_id, self.job.details["steering"]["topic"]
        known = "bags" in outcome and all(outcome["bags"].values())
        outcome["own"] = list(await bags.names(session, user)) if self.place.private else []
        if known:
            for name, words in outcome["bags"].items():
                await bags.keep(session, user, name, words, written=False)
        await preferences.settle_topic(session, user, topic, known=known)

    async def deliver(self, outcome: Json) -> None:
        if "failure" in outcome:
            return await self.stream.finish(inert(_(outcome["failure"])))
        listed, own = outcome["bags"], outcome["own"]
        for name in (name for name, words in listed.items() if not words):
            advice = _("Try another word for it, or give me its words with /bag.")
            return await self.stream.finish(inert(unknown(name, own, advice), commands=True))
        text = topic_card(self.job.details["steering"]["topic"], listed)
        for question in filter(None, (suggestion(name, own, 0.78) for name in listed)):
            text += inert("\n" + question)
        await self.stream.finish(text)
