"""/never, which keeps phrases out of a story, and the pages on which they are seen and dropped."""

import re

from telegram import Document

from bot.delivery.buttons import Bans, Button, Unban, UnbanAll, digest_of, in_rows, keyboard, paging
from bot.delivery.rendering import literal, styled, word_list
from bot.handlers import consent
from bot.handlers.context import Context, Question, file_of
from bot.handlers.documents import list_in, name_encoding, text_in
from bot.handlers.stories import announce, change, current_story, require_player
from bot.handlers.word_lists import read_phrases
from bot.locale.i18n import N_, _
from bot.storage.tables import Story
from bot.storage.values import Action
from engine.api.errors import InputError
from engine.api.params import MAX_NEVER, fold_phrase
from engine.api.topics import MAX_WORD_LENGTH, OFF

_PAGE_SIZE = 20  # phrases on a page, and in an answer
_MINUS = re.compile(r"(?:^|(?<=[,;])) *[-−](?=[^\s,;-])")  # a sign, and not a bullet or a dash
_EMPTY = N_("This story keeps no phrases out.")


async def never(context: Context) -> None:
    """Ban the phrases of a list or a file. “-PHRASE” drops a ban, and “off” drops them all."""
    story = await current_story(context)
    text = context.text
    await require_player(context, story)
    if _MINUS.match(text) and "\n" not in text:
        await _drop_named(context, story, read_phrases(_MINUS.sub("", text)))
    elif text.lower() == OFF:
        await drop_all(context, UnbanAll(story.id))
    else:
        await _ban(context, story, await _given_phrases(context))


async def _given_phrases(context: Context) -> list[str]:
    """Return the phrases that were typed or sent in a file, or else the quoted text."""
    phrases = read_phrases(context.text)
    message = context.update.message
    if document := _given_file(context):
        paste = _(
            "I can't fetch that file. Paste its phrases instead: /never suddenly, a deep breath"
        )
        decoded = await text_in(document, Question(paste, command="never"))
        phrases += await list_in(decoded.text, phrases=True)
        await name_encoding(context.chat, decoded)
    elif not phrases and message and message.quote:
        phrases = [" ".join(context.quoted.split())]
    return list(filter(None, phrases))


def _given_file(context: Context) -> Document | None:
    """Return the message's file, or the one that a bare /never replies to, unless the bot's own."""
    may_reply = not (context.text or context.replies_to_bot)
    return context.file or (file_of(context.replied_to) if may_reply else None)


async def _ban(context: Context, story: Story, phrases: list[str]) -> None:
    if not phrases:
        usage = _(
            "Give me words or phrases to keep out, or a file of them, like this: "
            "/never suddenly, a deep breath"
        )
        raise context.question_for(usage, "never")
    fitting = _distinct([phrase for phrase in phrases if len(phrase) <= MAX_WORD_LENGTH])
    too_long = [phrase for phrase in phrases if len(phrase) > MAX_WORD_LENGTH]
    left_out = _(
        "Left out, since a phrase can have up to {count} characters: {phrases}",
        count=MAX_WORD_LENGTH, phrases=_listed(too_long),
    )  # fmt: skip
    if not fitting:
        raise Question(left_out, command="never")
    banned = _distinct([*story.never, *fitting])
    if len(banned) > MAX_NEVER:
        refusal = _(
            "A story keeps out up to {most} phrases, and that makes {count}, so I changed nothing. "
            "Send fewer, or drop some with /memory.",
            most=MAX_NEVER, count=len(banned),
        )  # fmt: skip
        raise InputError(refusal)
    await change(context, story, never=banned)
    text = literal(_("I will keep these out from now on: {phrases}", phrases=_listed(fitting)))
    text += "\n" + _("/memory takes that back.")
    await announce(context, story, text + literal(f"\n\n{left_out}") if too_long else text)


async def _drop_named(context: Context, story: Story, phrases: list[str]) -> None:
    named = set(map(fold_phrase, phrases))
    banned = set(map(fold_phrase, story.never))
    kept = [phrase for phrase in story.never if fold_phrase(phrase) not in named]
    await change(context, story, never=kept)
    report = []
    if dropped := [phrase for phrase in story.never if fold_phrase(phrase) in named]:
        report.append(_("Allowed again: {phrases}", phrases=_listed(dropped)))
    unknown = [phrase for phrase in phrases if fold_phrase(phrase) not in banned]
    if unknown or not dropped:
        report.append(_("Not on the list: {phrases}", phrases=_listed(unknown or [context.text])))
    await announce(context, story, literal("\n\n".join(report)))


def _distinct(phrases: list[str]) -> list[str]:
    """Drop each phrase that the engine would treat as a repeat of an earlier one."""
    first: dict[str, str] = {}
    for phrase in phrases:
        first.setdefault(fold_phrase(phrase), phrase)
    return list(first.values())


def _listed(phrases: list[str]) -> str:
    """Format the first phrases for an answer, each quoted and cut to the longest allowed length."""
    most = MAX_WORD_LENGTH
    cut = (each[:most] + "…" if len(each) > most else each for each in phrases)
    return word_list([_("“{text}”", text=each) for each in cut], _PAGE_SIZE)


async def browse(context: Context, button: Bans) -> None:
    await _show_page(context, await current_story(context, button.story), button.page)


async def drop(context: Context, button: Unban) -> None:
    story = await current_story(context, button.story)
    await require_player(context, story)
    kept = [phrase for phrase in story.never if digest_of(phrase) != button.digest]
    await change(context, story, never=kept)
    await _show_page(context, await current_story(context), button.page)


async def drop_all(context: Context, button: UnbanAll) -> None:
    """Drop every banned phrase, after a confirmation."""
    story = await current_story(context, button.story)
    await require_player(context, story)
    question = _(
        "Drop every phrase on the list ({count})? That cannot be undone.", count=len(story.never)
    )
    action = Action(button=button.pack())
    if not story.never or await consent.confirmed(context, action, question, _("Drop all")):
        await change(context, story, never=[])
        await context.show(_(_EMPTY))


async def _show_page(context: Context, story: Story, page: int) -> None:
    """Show a page of the story's bans, or the last page if the list has since become shorter."""
    if not story.never:
        await context.show(_(_EMPTY))
        return
    pages = (len(story.never) - 1) // _PAGE_SIZE + 1
    page = min(page, pages - 1)
    start = page * _PAGE_SIZE
    text = styled(_("All phrases ({count})", count=len(story.never)), "bold") + "\n"
    drops: list[Button] = []
    for number, phrase in enumerate(story.never[start : start + _PAGE_SIZE], start + 1):
        text += literal(f"\n{number}. {phrase}")
        drops.append((f"✕ {number}", Unban(story.id, digest_of(phrase), page)))
    text += "\n\n" + _("To drop one by name: /never -suddenly")
    arrows = paging(page, pages, lambda to: Bans(story.id, to))
    clear = [(_("Drop all"), UnbanAll(story.id))]
    await context.show(text, keyboard(*in_rows(drops, 5), arrows, clear))
