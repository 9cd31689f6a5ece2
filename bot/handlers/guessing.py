"""/guess: starting a round, guessing, and giving a secret in private."""

import random

from sqlalchemy import delete, func, select

from bot.core import clock
from bot.delivery import buttons
from bot.handlers import writing
from bot.handlers.context import Context, Handler, Question
from bot.jobs.rounds import RoundPayload, RoundRunner, SecretPayload
from bot.locale.i18n import _
from bot.storage.tables import Guess, Job, Secret
from engine.api import prose
from engine.api.errors import InputError
from engine.api.guessing import gives_away
from engine.api.language import language, read_table
from engine.api.topics import MAX_NAME_LENGTH, normalize, parse_topic

MAX_GUESSES = 3  # per player and sentence
_MAX_GUESS_WORDS = 10  # room for a guess that is put as a sentence
_MAX_SECRET_WORDS = 3
_INVITATION_SECONDS = 600  # how long after an invitation a private message counts as the secret


def open_round(context: Context) -> RoundRunner | None:
    here = context.jobs_here()
    return next((each for each in here if isinstance(each, RoundRunner) and each.is_open), None)


async def command(context: Context, button: buttons.NextRound | None = None) -> None:
    """Start a round. Text after /guess is a guess while a round is open, and otherwise a secret."""
    if running := open_round(context):
        if context.text:
            return await guess(context, running)
        raise InputError(_("A round is on already. Reply to it with your guess."))
    if context.text and context.chat.private:
        return await give(context)
    if context.text:
        warning = _("Everyone has seen that one. Give me a secret in private, or let me pick one.")
        ways = [(_("Give a secret"), buttons.GiveSecret()), (_("Next round"), buttons.NextRound())]
        await context.chat.say(warning, buttons.keyboard(ways))
    else:
        await _start(context)


async def _start(context: Context) -> None:
    given = None if context.chat.private else await _given_secret(context)
    code = given.language if given and given.language else context.usual_language
    texts = read_table(language(code).folder.name, "guess")
    secret = given.word if given and given.word else await _draw(context, texts["secrets"])
    lines = [each for each in texts["lines"] if not gives_away(secret, each, language(code))]
    payload = RoundPayload(secret=secret, language=code, line=random.choice(lines))
    if given:
        payload.author_id = given.user_id
        payload.author = given.name
    context.stop_quoting()
    await context.submit(payload, lane=f"round:{context.key}")
    if given:
        async with context.begin() as session:
            await session.execute(delete(Secret).filter_by(user_id=given.user_id))


async def _given_secret(context: Context) -> Secret | None:
    """Return the oldest secret that was given for this group, or by the sender for any group."""
    own = Secret.chat_id.is_(None) & (Secret.user_id == context.sender)
    ready = select(Secret).where(
        Secret.word.is_not(None), own | (Secret.chat_id == context.chat.chat_id)
    )
    async with context.begin() as session:
        return await session.scalar(ready.order_by(Secret.created).limit(1))


async def _draw(context: Context, secrets: list[str]) -> str:
    """Draw the chat's next secret from a shuffled deck, so that secrets do not repeat.

    The deck's seed is the moment at which the oldest of the chat's stored rounds was created.
    """
    recent = select(func.count(), func.min(Job.created)).filter_by(
        kind="round", chat_id=context.chat.chat_id
    )
    async with context.begin() as session:
        count, seed = (await session.execute(recent)).one()
    return normalize(random.Random(seed).sample(secrets, len(secrets))[count % len(secrets)])


async def guess(context: Context, running: RoundRunner) -> None:
    payload = running.payload
    text = " ".join(context.text.split())
    if context.sender == payload.author_id:
        return None  # whoever gave the secret may only watch, and an answer could give it away
    if len(prose.words(text)) > _MAX_GUESS_WORDS or len(text) > 2 * MAX_NAME_LENGTH:
        raise InputError(_("Guess one thing at a time, in a word or two."))
    own = {"job_id": running.job.id, "user_id": context.sender, "clues": len(payload.clues)}
    earlier = select(func.count(Guess.id)).filter_by(**own).where(Guess.id != context.key)
    async with context.begin() as session:
        if (await session.scalar(earlier) or 0) >= MAX_GUESSES:
            raise InputError(
                _(
                    "You have had your {count} guesses. Wait for the next sentence.",
                    count=MAX_GUESSES,
                )
            )
        row = Guess(id=context.key, name=context.name, text=text, **own)
        row.message_id = context.chat.reply_to
        await session.merge(row)
    if running_now := open_round(context):  # it may have gone on to its next sentence meanwhile
        running_now.wake()


async def next_clue(context: Context, button: buttons.NextClue) -> None:
    """Ask for the next sentence. Several presses on the same message bring only one."""
    running = _round_of(context, button.job)
    running.wake(hurry=button.clues == len(running.payload.clues))


async def give_up(context: Context, button: buttons.GiveUp) -> None:
    await writing.stop(context, buttons.Stop(_round_of(context, button.job).job.id))


def _round_of(context: Context, job_id: str) -> RoundRunner:
    if (running := open_round(context)) and running.job.id == job_id:
        return running
    raise InputError(_("That round is over."))


async def invite(context: Context, button: buttons.GiveSecret) -> None:
    """Take whoever pressed to the private chat, where their next message is the secret."""
    async with context.begin() as session:
        row = Secret(user_id=context.sender, chat_id=context.chat.chat_id, word=None)
        row.created = clock.time()
        await session.merge(row)
    context.toast = _("Send me the secret in our private chat.")
    await context.answer(f"https://t.me/{context.chat.bot.username}?start=secret")


async def invited(context: Context) -> Handler | None:
    """The handler for a private message from someone who has just been asked for a secret.

    It applies even if they may use the bot only in their group.
    """
    is_start = (context.command, context.text) == ("start", "secret")
    if not (context.chat.private and context.update.message and context.text):
        return None
    if context.command not in (None, "guess") and not is_start:
        return None
    async with context.begin() as session:
        row = await session.get(Secret, context.sender)
    if not (row and row.chat_id) or row.word or clock.time() > row.created + _INVITATION_SECONDS:
        return None
    if not context.services.access.allows(context.sender, row.chat_id):
        return None
    return (lambda context: context.tell(_usage())) if is_start else give


def _usage() -> str:
    return _("Send me one secret topic, in a word or two, such as: lighthouses")


async def give(context: Context) -> None:
    word = normalize(context.text)
    is_short = 0 < len(prose.words(word)) <= _MAX_SECRET_WORDS and len(word) <= MAX_NAME_LENGTH
    if not (is_short and word[0].isalnum() and parse_topic(word, [word]) == [(word, False)]):
        raise Question(_usage(), command="guess", awaited=True)
    await context.require_writable()
    code = await context.language_of(word)
    await context.submit(SecretPayload(word=word, language=code, author=context.name))
