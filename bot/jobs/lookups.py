"""Has the engine look up a subject or a mood that a person has named in their settings."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.buttons import choices, keyboard
from bot.delivery.rendering import Text, literal, shown, whose, word_list
from bot.jobs.runner import Outcome, Payload, Runner
from bot.locale.i18n import _, did_you_mean, unknown
from bot.locale.topics import similar
from bot.storage import bags, preferences
from bot.storage.values import Action, SteeringSettings
from engine.api.messages import Define, Failed
from engine.api.params import SamplingParams
from engine.api.topics import parts_of, spell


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
    steering: SteeringSettings  # its topic is the person's pending topic
    whose: str = ""  # the person's name, in a group


class SubjectOutcome(Outcome):
    bags: dict[str, list[str]] = {}  # each subject's words, empty if the model does not know it
    own: list[str] = []  # the names of the person's bags that a suggestion may show

    @property
    def missed(self) -> str | None:
        """The first subject that the model does not know."""
        return next((name for name, words in self.bags.items() if not words), None)

    def suggestions(self) -> dict[str, str]:
        """Map each known topic that may have been meant to the subject that was typed."""
        names, cutoff = ([self.missed], 0.65) if self.missed else (list(self.bags), 0.78)
        return {near: name for name in names for near in similar(name, self.own, cutoff)}


class SubjectRunner(Runner[SubjectPayload, SubjectOutcome]):
    """Lists the words of each new subject, and then makes the pending topic the person's own."""

    async def run(self) -> SubjectOutcome:
        found = await self.ask(Define(self.request_id(), await self.params(self.payload.steering)))
        if isinstance(found, Failed):
            return SubjectOutcome(failure=found.reason)
        return SubjectOutcome(**vars(found))

    async def record(self, session: AsyncSession, outcome: SubjectOutcome) -> None:
        user = self.job.user_id
        known = not outcome.failure and all(outcome.bags.values())
        outcome.own = list(await bags.names(session, user)) if self.chat.private else []
        code = self.payload.steering.language or self.context.engine.languages[0]
        for name, words in outcome.bags.items() if known else ():
            await bags.keep(session, user, name, words, code)
        await preferences.settle_topic(session, user, self.payload.steering.topic, known=known)
        parts = parts_of(self.payload.steering.topic)
        actions = []
        for near, typed in outcome.suggestions().items():
            mended = spell(p._replace(name=near) if p.name == typed else p for p in parts)
            actions.append(Action(command="topic", text=mended or ""))
        if outcome.missed or actions:
            session.add(self.offer(command="topic" if outcome.missed else None, actions=actions))

    async def show(self, outcome: SubjectOutcome) -> None:
        near = list(outcome.suggestions())
        text = whose(self.payload.whose)
        if outcome.missed:
            advice = _("Try another word for it, or give me its words with /bag.")
            text += literal(unknown(outcome.missed, near, advice), commands=True)
        else:
            text += topic_card(self.payload.steering.topic, outcome.bags)
            text += literal("\n" + did_you_mean(near) if near else "")
        await self.stream.finish(text, keyboard(choices(self.job.id, near)))


class MoodPayload(Payload):
    kind = "mood"
    name: str  # already set as the person's sentiment, so that their next text need not wait
    previous: str | None
    whose: str = ""  # the person's name, in a group
    language: str | None = None  # the language of `name`


class MoodRunner(Runner[MoodPayload, Outcome]):
    """Restores the previous mood if the model does not know the new one."""

    async def run(self) -> Outcome:
        name = self.payload.name
        params = SamplingParams(sentiment=name, language=self.payload.language)
        found = await self.ask(Define(self.request_id(), params))
        if not isinstance(found, Failed):
            return Outcome()
        return Outcome(missing=name) if found.unknown_sentiment else Outcome(failure=found.reason)

    async def record(self, session: AsyncSession, outcome: Outcome) -> None:
        chosen = await preferences.load(session, self.job.user_id)
        if (outcome.missing or outcome.failure) and chosen.sentiment == self.payload.name:
            chosen.sentiment = self.payload.previous
        if outcome.missing:
            session.add(self.offer(command="sentiment"))

    async def show(self, outcome: Outcome) -> None:
        text = f"{_('Sentiment')}: {self.payload.name}"
        if outcome.missing:
            advice = _("Try another word, such as funny, scary or cosy.")
            text = unknown(outcome.missing, [], advice)
        await self.stream.finish(whose(self.payload.whose) + literal(text))
