"""Imports a file by what it holds: a character card, lore, a story, or the words of a bag."""

import asyncio
from pathlib import PurePath

from telegram import Document

from bot.delivery.rendering import word_list
from bot.handlers import bags, documents, lifecycle, stories
from bot.handlers.context import Choice, Context, Question, file_of
from bot.handlers.word_lists import is_prose
from bot.jobs.importing import ImportPayload
from bot.locale.i18n import _
from bot.locale.languages import require_language
from bot.storage.names import default_name
from bot.storage.values import Action
from bot.stories import arcs, characters, formats, lore, showing
from bot.stories.formats import Imported
from bot.stories.lorebooks import draft_of, typed_entry
from engine.api.errors import InputError
from engine.api.tables import is_json

COMMANDS = ("bag", "lore", *arcs.LENGTHS)  # the commands that take a file
MAX_TURNS = 10_000
_LISTED_NAMES = 8


def given(context: Context) -> Document | None:
    """The file that came with the command, or the one that a bare command or /bag replies to."""
    may_reply = context.command == "bag" or not context.text
    return context.file or (file_of(context.replied_to) if may_reply else None)


async def take(context: Context) -> None:
    """Import the given file. If its text could be prose or a list, the command decides."""
    document = context.file = given(context)
    assert document is not None
    decoded = await documents.text_in(document, _cannot_fetch(context))
    await _take_text(context, decoded.text, document.file_name or "")
    await documents.name_encoding(context.chat, decoded)


async def _take_text(context: Context, text: str, file_name: str) -> None:
    player = await _player(context)
    found = await asyncio.to_thread(formats.read_known, text, player)
    if found and context.command == "bag":
        refusal = _("That file is a story or lore, and no list of words, so I changed nothing.")
        raise Question(refusal, [_choice(context, _("Take it as that"), "story")])
    if not (found := found or await _plain_text(context, text)):
        name = _caption(context) or PurePath(file_name).stem.replace("_", " ")
        return await bags.save_listed(context, name, await documents.list_in(text))
    if found.turns or found.greetings:
        return await _begin(context, found, player)
    await _add_lore(context, found)


def _cannot_fetch(context: Context) -> Question:
    if context.command in (None, "bag"):
        paste = _("I can't fetch that file. Paste its words instead: /bag garden roses, shed")
        return Question(paste, command="bag")
    return Question(_("I can't fetch that file. Paste its text instead."), command=context.command)


def _caption(context: Context) -> str:
    """Return the text sent with the file, which names the bag or the story."""
    return context.text or ("" if context.command else context.caption)


def _choice(context: Context, label: str, command: str) -> Choice:
    assert context.file is not None
    return label, Action(command=command, text=_caption(context), file=context.file.to_dict())


async def _player(context: Context) -> str:
    """The name of the sender's character in the story that is to begin."""
    async with context.begin() as session:
        waiting = await characters.played(session, lore.Place(*context.chat.key, None))
    own = (each.name for each in waiting if each.user_id == context.sender)
    return next(own, default_name(context.name))


async def _plain_text(context: Context, text: str) -> Imported | None:
    """Read a text in no known format as lore or prose, or return None if it is a word list."""
    if context.command == "bag" or (is_json(text) and not context.command):
        return None
    if is_json(text):
        raise documents.unknown_json(text)
    if context.command == "lore":
        return _typed_lore(text)
    verdict = await asyncio.to_thread(is_prose, text)
    is_chosen = context.update.callback_query or context.agreed or context.aim
    if verdict or (context.command and (verdict is None or is_chosen)):
        return await asyncio.to_thread(formats.read_prose, text)
    if verdict is False and not context.command:
        return None
    question = _("That file could be a story or a list of words. Which is it?")
    ways = [_choice(context, _("A story"), context.command or "story")]
    raise Question(question, [*ways, _choice(context, _("Words for a topic"), "bag")])


def _typed_lore(text: str) -> Imported:
    """A text file for /lore has “NAME: TEXT” on each line."""
    found = Imported()
    for entry in map(typed_entry, filter(str.strip, text.splitlines())):
        if entry.name and entry.text:
            found.extras.lore.append(
                draft_of(entry.name, entry.text, found.left_out, cues=entry.cues)
            )
        else:
            found.left_out[formats.NO_ENTRY] += 1
    return found


async def _begin(context: Context, found: Imported, player: str) -> None:
    if len(found.turns) > MAX_TURNS:
        raise InputError(
            _("A story from a file can have up to {count} paragraphs.", count=MAX_TURNS)
        )
    texts = found.greetings or ["".join(turn) for turn in found.turns[:20]]
    await require_language(sample := " ".join(texts), context.model_languages)
    async with context.begin() as session:
        waiting = await lore.count(session, lore.Place(*context.chat.key, None))
    lore.require_room(waiting + len(found.extras.lore))
    context.text = _caption(context)
    code = await context.language_of(sample)
    title = showing.title(context.text or found.title or texts[0])
    command = context.command if context.command in arcs.LENGTHS else "story"
    _label, action = _choice(context, "", command)
    if not (story := await lifecycle.start(context, title, code, action)):
        return
    taken = _("I took that for a story to go on with. Paragraphs: {count}.", count=len(found.turns))
    if found.greetings:
        taken = _("I took that for a character card, and {name} opens the story.", name=found.title)
    payload = ImportPayload(
        story=story.id, imported=found, author=context.name, player=player,
        report=_report(taken, found),
    )  # fmt: skip
    await context.submit(payload)
    await lifecycle.say_put_away(context, story)


async def _add_lore(context: Context, found: Imported) -> None:
    if not found.extras.lore:
        raise InputError(
            _report(_("That file has no lore that I can use, so I changed nothing."), found)
        )
    story, place = await stories.lore_place(context)
    async with context.begin() as session:
        added = await lore.add(session, place, found.extras.lore)
    found.left_out[formats.KNOWN_ENTRY] += len(found.extras.lore) - added
    await stories.tell(context, story, _report(_("I took that for lore."), found))


def _report(taken: str, found: Imported) -> str:
    parts = [taken]
    if names := [showing.head(each.name or each.text, 40) for each in found.extras.lore]:
        listed = word_list(names, _LISTED_NAMES)
        parts.append(
            _("Lore ({count}): {names}. /memory shows it.", count=len(names), names=listed)
        )
    if left := [
        f"{_(what)} ({count})" if count > 1 else _(what)
        for what, count in found.left_out.items()
        if count
    ]:
        parts.append(_("Left out: {things}.", things="; ".join(left)))
    return "\n".join(parts)
