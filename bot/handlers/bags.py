"""/bag, and lists of words in files: topics of a person's own."""

import asyncio

from bot.delivery.rendering import literal, whose, word_list
from bot.handlers.context import Context, Question
from bot.handlers.word_lists import Entries, is_writable, read_entries, split_name, without
from bot.locale.i18n import _, find_named
from bot.locale.languages import is_foreign
from bot.storage import bags, preferences
from bot.storage.tables import Bag
from engine.api import topics
from engine.api.errors import InputError
from engine.api.language import Language, language
from engine.api.slurs import has_slur
from engine.api.topics import MAX_WORDS, OFF, Part, normalize, parse_topic, parts_of, spell


async def bag(context: Context) -> None:
    async with context.begin() as session:
        own = await bags.of(session, context.sender)
    if not context.text:
        raise Question(_usage(list(own) if context.chat.private else []), command="bag")
    name, rest = split_name(context.text, own)
    entries = read_entries(rest)
    if name not in own and (entries.is_edit or not entries.added):
        name = find_named(name, topics.builtin_bags()) or name
    if not entries.is_edit and len(entries.added) == 1 and find_named(entries.added[0], [OFF]):
        await _delete(context, own, name)
    elif entries.added or entries.dropped:
        await _save(context, own, name, entries)
    elif words := _words(context, own, name):
        await _say(context, f"{name}: {', '.join(words)}")
    else:
        raise InputError(_("I have no bag called “{name}”.", name=name[:40]) + " " + _usage([]))


async def save_listed(context: Context, name: str, words: list[str]) -> None:
    async with context.begin() as session:
        own = await bags.of(session, context.sender)
    await _save(context, own, normalize(name), Entries(words, [], False))


def _usage(names: list[str]) -> str:
    usage = _(
        "Make a topic of your own like this: /bag garden roses, shed, watering can\n"
        "Or send me a text file of words.\n\n/bag garden — show its words\n"
        "/bag garden +tulips -shed — add and drop words\n/bag garden off — delete it"
    )
    return usage + ("\n\n" + _("Yours: {names}", names=", ".join(names)) if names else "")


def _words(context: Context, own: dict[str, Bag], name: str) -> list[str]:
    built_in = language(context.usual_language).bags
    return own[name].words if name in own else list(map(normalize, built_in.get(name, ())))


async def _save(context: Context, own: dict[str, Bag], name: str, entries: Entries) -> None:
    _require_name(name)
    if name not in own and sum(each.written for each in own.values()) >= bags.MAX_WRITTEN:
        raise InputError(
            _("You have {count} bags. Delete one first: /bag NAME off", count=bags.MAX_WRITTEN)
        )
    before = _words(context, own, name) if entries.is_edit or name in own else []
    kept = [word for word in before if entries.is_edit and word not in entries.dropped]
    if (count := len({*entries.added, *kept})) > MAX_WORDS:
        raise InputError(
            _("A bag holds {most} words, and that makes {count}.", most=MAX_WORDS, count=count)
        )
    code = await context.language_of(" ".join(entries.added))
    usable = await asyncio.to_thread(_usable, context, entries.added, language(code))
    words = list(dict.fromkeys(usable + kept))  # the first words count the most
    notes = {
        _("Left out, since I could never write them"): without(entries.added, usable),
        _("Dropped"): without(before, words),
        _("Not in the bag"): without(entries.dropped, before),
    }
    report = "".join(
        f"\n\n{title}: {', '.join(word[:80] for word in some)}"
        for title, some in notes.items()
        if some
    )
    if not words:
        raise InputError(_("That would leave the bag empty, so I changed nothing.") + report)
    async with context.begin() as session:
        await bags.keep(session, context.sender, name, words)
        if not entries.is_edit:
            await preferences.change(session, context.sender, "topic", name)
    title = "" if entries.is_edit else f"{_('Topic')}: {name}\n\n"
    await _say(context, f"{title}{name} ({len(words)}): {word_list(words)}{report}")


def _require_name(name: str) -> None:
    try:
        if parse_topic(name, [name]) == [Part(name)] and not find_named(name, [OFF]):
            return
    except InputError:
        pass
    raise InputError(
        _(
            "A bag's name has up to {most} characters, with no commas and no leading dash. "
            "A file takes its name from its caption.",
            most=topics.MAX_NAME_LENGTH,
        )
    )


def _usable(context: Context, words: list[str], spoken: Language) -> list[str]:
    return [
        word
        for word in words
        if is_writable(word)
        and not (context.services.settings.guard and has_slur(word, spoken))
        and (word.isascii() or not is_foreign(word, context.model_languages))
    ]


async def _delete(context: Context, own: dict[str, Bag], name: str) -> None:
    if name not in own:
        raise InputError(_("I have no bag called “{name}”.", name=name[:40]))
    async with context.begin() as session:
        await session.delete(await session.get_one(Bag, own[name].id))
        parts = parts_of((await preferences.load(session, context.sender)).topic)
        if name not in topics.builtin_bags() and any(part.name == name for part in parts):
            left = spell(part for part in parts if part.name != name)
            await preferences.change(session, context.sender, "topic", left)
    await _say(context, _("Deleted {name}: {words}", name=name, words=", ".join(own[name].words)))


async def _say(context: Context, text: str) -> None:
    await context.chat.say(whose(context.name_in_group) + literal(text))
