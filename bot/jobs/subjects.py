"""Has the engine list the words of a new subject, and then makes it the person's topic."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.rendering import Text, literal, shown, word_list
from bot.jobs.runner import Outcome, Payload, Runner
from bot.locale.i18n import _
from bot.locale.topics import suggestion, unknown
from bot.storage import bags, preferences
from bot.storage.values import SteeringSettings
from engine.api.messages import Define, Failed


def topic_card(topic: str | None, listed: dict[str, list[str]]) -> Text:
    """The topic, and the words that the model listed for it."""
    text = literal(f"{_('Topic')}: {shown(topic)}")
    for name, words in listed.items():
        text += literal(f"\n\n{name}: ", "bold") + literal(word_list(words))
    if listed:
        hint = _("To add and drop words: /bag {name} +one -another", name=next(iter(listed)))
        text += literal("\n\n" + hint, commands=True)
    return text


class SubjectPayload(Payload):
    kind = "subject"
    steering: SteeringSettings  # whose topic is the person's pending one


class SubjectOutcome(Outcome):
    bags: dict[str, list[str]] = {}  # as in a `Definition`
    own: list[str] = []  # the names of the person's bags that a suggestion may show


class SubjectRunner(Runner[SubjectPayload, SubjectOutcome]):
    payload_type, outcome_type = SubjectPayload, SubjectOutcome

    async def run(self) -> SubjectOutcome:
        found = await self.ask(Define(self.request_id(), await self.params(self.payload.steering)))
        if isinstance(found, Failed):
            return SubjectOutcome(failure=found.reason)
        return SubjectOutcome(**vars(found))

    async def record(self, session: AsyncSession, outcome: SubjectOutcome) -> None:
        user, known = self.job.user_id, not outcome.failure and all(outcome.bags.values())
        outcome.own = list(await bags.names(session, user)) if self.chat.private else []
        for name, words in outcome.bags.items() if known else ():
            await bags.keep(session, user, name, words, written=False)
        await preferences.settle_topic(session, user, self.payload.steering.topic, known=known)

    async def deliver(self, outcome: SubjectOutcome) -> None:
        if outcome.failure:
            return await super().deliver(outcome)
        listed, own = outcome.bags, outcome.own
        for name in (name for name, words in listed.items() if not words):
            advice = _("Try another word for it, or give me its words with /bag.")
            return await self.stream.finish(literal(unknown(name, own, advice), commands=True))
        text = topic_card(self.payload.steering.topic, listed)
        for question in filter(None, (suggestion(name, own, 0.78) for name in listed)):
            text += literal("\n" + question)
        await self.stream.finish(text)
