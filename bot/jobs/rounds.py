"""A round of the guessing game, which is one job from its first sentence to its score.

After each new sentence `run` returns an updated payload, which stores the round's progress. Only
the payload has the secret. Guesses are rows, which the job judges as they arrive.
"""

import asyncio
import re
from dataclasses import replace

from sqlalchemy import delete, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.core.tasks import race
from bot.delivery.buttons import Button, GiveSecret, GiveUp, NextClue, NextRound, keyboard
from bot.delivery.rendering import Text, literal, styled
from bot.delivery.sending import Keyboard
from bot.jobs.insight import WhyOutcome, send_picture
from bot.jobs.runner import AnyRunner, JobContext, Outcome, Payload, Runner
from bot.locale.i18n import N_, _
from bot.storage.tables import Guess, Job, JobState, Score, Secret
from engine.api.brief import Brief, Task
from engine.api.guessing import SENTENCE_TOKENS, STRENGTHS, Closeness, giveaways
from engine.api.language import language
from engine.api.messages import Define, Definition, Explain, Explanation, Match, Matches, Prompt
from engine.api.params import SamplingParams

CLUES = len(STRENGTHS)
_SOLO_SECONDS = 900  # how long a private round waits for a guess before it is given up
_SHOWN_SCORES = 10
_UNWRITABLE = N_("Sorry, I could not write that round. Try another.")


async def _secret_words(runner: AnyRunner, secret: str, code: str) -> list[str]:
    """Return the secret and then its bag of words, or [] if the model does not know it."""
    params = SamplingParams(topic=secret, language=code)
    found = await runner.ask(Define(runner.request_id(), params))
    if not isinstance(found, Definition):
        return []
    name, _avoided = params.topic_parts[0]
    built_in = language(code).bags
    words = found.bags.get(name, built_in.get(name))
    return [secret, *words] if words else []


class RoundPayload(Payload):
    kind = "round"
    secret: str
    language: str
    line: str  # the everyday line that the clues continue
    author_id: int | None = None  # the player who gave the secret, if one did
    author: str | None = None
    words: list[str] = []  # the secret's bag
    clues: list[str] = []  # the sentences so far
    deadline: float = 0  # when the next sentence is due
    earlier_message: int | None = None  # the round's message before its newest sentence


class RoundOutcome(Outcome):
    """How a round ended. `text` is the winning guess."""

    author_id: int | None = None  # the winner
    author: str | None = None
    points: int = 0


class RoundRunner(Runner[RoundPayload, RoundOutcome]):
    uses_engine = False  # a round mostly waits for people, so it holds no slot in the engine
    is_shared = True

    def __init__(self, context: JobContext, job: Job) -> None:
        super().__init__(context, job)
        self._woken = asyncio.Event()
        self._is_hurried = False

    @property
    def is_stoppable(self) -> bool:
        return self.is_open

    @property
    def is_open(self) -> bool:
        return self.job.state == JobState.WAITING

    def wake(self, *, hurry: bool = False) -> None:
        """Wake the round to judge a new guess, or with `hurry` to write the next sentence."""
        self._is_hurried = self._is_hurried or hurry
        self.awaits_people = False
        self._woken.set()

    async def run(self) -> RoundOutcome | RoundPayload:
        payload = self.payload
        if self.stream.message_id == payload.earlier_message:
            self.stream.message_id = None  # a new message, since an edit would scroll out of sight
        await self.stream.finish(*self._board())
        while True:
            self._woken.clear()
            is_due = self._is_hurried or clock.time() >= payload.deadline
            if winner := await self._judge():
                return RoundOutcome(
                    text=winner.text, author_id=winner.user_id, author=winner.name,
                    points=CLUES + 1 - max(1, winner.clues),
                )  # fmt: skip
            is_abandoned = is_due and self.chat.private and payload.clues and not self._is_hurried
            if self.stop.is_set() or is_abandoned:
                return RoundOutcome()
            if is_due or self._is_hurried:
                return await self._next_clue() if len(payload.clues) < CLUES else RoundOutcome()
            self.awaits_people = not self._woken.is_set()
            await race(clock.wait(self._woken, payload.deadline - clock.time()), self.stop.wait())
            self.awaits_people = False

    def _request(self, number: int, words: list[str]) -> tuple[Prompt, SamplingParams]:
        """The prompt and parameters for writing, and later explaining, sentence `number`."""
        payload = self.payload
        prompt = Prompt(payload.line + "".join(payload.clues[:number]), brief=Brief(Task.CLUE))
        params = SamplingParams(
            topic=payload.secret, bags={payload.secret: words}, strength=STRENGTHS[number],
            max_tokens=language(payload.language).tokens(SENTENCE_TOKENS),
            language=payload.language, seed=payload.seed + number,
        )  # fmt: skip
        return prompt, params

    async def _next_clue(self) -> RoundOutcome | RoundPayload:
        """Write the next sentence. The engine's error is hidden, as it may name the secret."""
        payload = self.payload
        number = len(self.payload.clues)
        words = payload.words or await _secret_words(self, payload.secret, payload.language)
        written = await self.write(*self._request(number, words)) if words else Outcome()
        if self.stop.is_set() or not written.text:
            return RoundOutcome(failure=None if self.stop.is_set() else _UNWRITABLE)
        # The engine rewinds words that give the secret away, but keeps one if it finds no other.
        hidden = rf"(?i)(?<!\w){giveaways(payload.secret, language(payload.language))}"
        seconds = self.context.settings.guess_seconds * (2 if number + 1 == CLUES else 1)
        changes = {
            "words": words,
            "clues": [*payload.clues, re.sub(hidden, "…", written.text)],
            "deadline": clock.time() + (_SOLO_SECONDS if self.chat.private else seconds),
            "earlier_message": self.stream.message_id if number else None,
        }
        return payload.model_copy(update=changes)

    async def _judge(self) -> Guess | None:
        """Answer the new guesses in the order that they came, and return the first right one."""
        payload = self.payload
        new = select(Guess).filter_by(job_id=self.job.id, closeness=None).order_by(Guess.created)
        async with self.context.database.begin() as session:
            guesses = (await session.scalars(new)).all()
        if not (guesses and payload.words):
            return None
        params = SamplingParams(language=payload.language)
        texts = [each.text for each in guesses]
        found = await self.ask(
            Match(self.request_id(), Prompt(payload.secret), params, texts, payload.words)
        )
        verdicts = found.closeness if isinstance(found, Matches) else []
        for guess, closeness in zip(guesses, verdicts, strict=False):
            if closeness == Closeness.RIGHT:
                return guess
            async with self.context.database.begin() as session:
                await session.execute(
                    update(Guess).filter_by(id=guess.id).values(closeness=closeness)
                )
            await self._answer(guess, closeness)
            self._is_hurried |= self.chat.private
        return None

    async def _answer(self, guess: Guess, closeness: Closeness) -> None:
        """Answer a wrong guess. In a group a cold one gets only a reaction, to save messages."""
        chat = replace(self.chat, reply_to=guess.message_id)
        if closeness == Closeness.WARM:
            await chat.say(literal("🔥 " + _("“{text}” is warm!", text=guess.text)))
        elif chat.private or not await chat.react("👎"):
            await chat.say(literal("❄️ " + _("“{text}” is cold.", text=guess.text)))

    def _board(self) -> tuple[Text, Keyboard]:
        payload = self.payload
        count = len(self.payload.clues)
        heading = _("Guess my secret topic!")
        if payload.author:
            heading = _("Guess {name}'s secret topic!", name=payload.author)
        text = literal(heading + "\n\n", "bold")
        text += literal(payload.line + "".join(payload.clues[:-1]))
        if not count:
            return text + " …", None
        how = _("Send your guess.") if self.chat.private else _("Reply with your guess.")
        status = _(
            "Sentence {number} of {count}. Points for a right guess: {points}.",
            number=count, count=CLUES, points=CLUES + 1 - count,
        )  # fmt: skip
        text += literal(payload.clues[-1], "bold") + styled(f"\n\n{status} {how}", "italic")
        row: list[Button] = [(_("Give up"), GiveUp(self.job.id))]
        if count < CLUES:
            row.insert(0, (_("Next sentence"), NextClue(self.job.id, count)))
        return text, keyboard(row)

    async def record(self, session: AsyncSession, outcome: RoundOutcome) -> None:
        await session.execute(delete(Guess).filter_by(job_id=self.job.id))
        if outcome.author_id:
            key = {"chat_id": self.chat.chat_id, "user_id": outcome.author_id}
            score = await session.get(Score, key) or Score(**key, points=0)
            score.points += outcome.points
            score.name = outcome.author or ""
            score.updated = clock.time()
            session.add(score)

    async def deliver(self, outcome: RoundOutcome) -> None:
        """Send the result first, and then the picture, which takes a while."""
        best = select(Score).filter_by(chat_id=self.chat.chat_id).order_by(Score.points.desc())
        async with self.context.database.begin() as session:
            scores = (await session.scalars(best.limit(_SHOWN_SCORES))).all()
        verdict = _(outcome.failure) if outcome.failure else _("Nobody got it.")
        if outcome.author:
            verdict = "🎉 " + _(
                "{name} got it with “{text}”: +{points}",
                name=outcome.author, text=outcome.text, points=outcome.points,
            )  # fmt: skip
        secret = _("The secret: {text}", text=self.payload.secret)
        text = literal(verdict + "\n") + literal(secret, "bold")
        if scores:
            text += styled("\n\n" + _("Score") + "\n", "italic")
            text += literal("\n".join(f"{each.name}: {each.points}" for each in scores))
        row: list[Button] = [(_("Next round"), NextRound())]
        if not self.chat.private:
            row.append((_("Give a secret"), GiveSecret()))
        await self.chat.say(text, keyboard(row))
        self.stop.clear()
        if shading := await self._explained():
            await send_picture(self.chat, secret, shading)

    async def _explained(self) -> WhyOutcome | None:
        """Explain each sentence at the strength that it was written with."""
        payload = self.payload
        shading = WhyOutcome(text=self.payload.line)
        requests = (
            Explain(self.request_id(), *self._request(number, payload.words), clue)
            for number, clue in enumerate(payload.clues)
        )
        for found in await asyncio.gather(*map(self.ask, requests)):
            if not isinstance(found, Explanation):
                return None
            shading.pieces += found.pieces
            shading.lifts += found.lifts
            shading.asked += found.asked or [0.0] * len(found.pieces)
            for name, scores in found.scores.items():
                shading.scores.setdefault(name, []).extend(scores)
        return shading if shading.pieces else None


class SecretPayload(Payload):
    kind = "secret"
    word: str
    language: str
    author: str


class SecretRunner(Runner[SecretPayload, Outcome]):
    """Keeps a player's secret for a round, if the model knows it. No answer quotes the secret."""

    async def run(self) -> Outcome:
        if await _secret_words(self, self.payload.word, self.payload.language):
            return Outcome()
        return Outcome(failure=N_("I can't write about that one. Give me another secret."))

    async def record(self, session: AsyncSession, outcome: Outcome) -> None:
        if not outcome.failure:
            secret = Secret(user_id=self.job.user_id, name=self.payload.author)
            secret.word = self.payload.word
            secret.language = self.payload.language
            secret.created = clock.time()
            await session.merge(secret)  # which keeps the group of any invitation

    async def show(self, outcome: Outcome) -> None:
        await self.stream.finish(
            _("I have your secret. Now send /guess in your group, or tap “Next round” there.")
        )
