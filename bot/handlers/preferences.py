"""/topic, /sentiment, /strength, /length, /mode, /settings and /reset, typed or by buttons."""

import re
from typing import Any

from bot.delivery.buttons import Setting, in_rows, keyboard
from bot.delivery.rendering import literal, shown
from bot.handlers import topics
from bot.handlers.context import Context
from bot.jobs.moods import MoodPayload
from bot.locale.i18n import N_, _, choose_named, find_named, named, spellings
from bot.locale.languages import is_foreign
from bot.storage import bags as own_bags
from bot.storage import preferences
from bot.storage.tables import Preferences
from engine.api.catalog import MOODS
from engine.api.errors import InputError
from engine.api.params import DEFAULT_TOKENS, MAX_STRENGTH, MODES
from engine.api.topics import OFF, builtin_bags, new_mood

LENGTHS = {"short": 40, "medium": DEFAULT_TOKENS, "long": 200}
SHORTEST, LONGEST = 10, 400
_MAX_OWN = 9  # bags among the buttons
_TITLES = {
    "topic": N_("Topic"),
    "sentiment": N_("Sentiment"),
    "strength": N_("Strength"),
    "length": N_("Length"),
    "mode": N_("Mode"),
}
_HINTS = {
    "topic": N_(
        "Pick one, or type any subject: /topic volcanoes\n"
        "Blend: /topic space, cooking\nAvoid: /topic space, -war"
    ),
    "sentiment": N_("Pick one, or type any mood: /mood funny"),
    "strength": N_("0 is unsteered, and 10 is the most."),
    "length": N_("Pick one, or type a number of tokens, each about ¾ of a word: /length 120"),
    "mode": N_("In story mode I write fiction. In plain mode I carry on in any kind of text."),
}


async def choose(context: Context) -> None:
    """/topic and the other settings."""
    field = "sentiment" if context.command == "mood" else context.command or ""
    if not context.text:
        return await _menu(context, context.sender, field)
    if field == "sentiment" and (name := _mood_by_name(context)):
        context.services.jobs.require_room(context.sender)
        previous = (await _current(context, context.sender)).sentiment
        async with context.begin() as session:
            await preferences.change(session, context.sender, field, name)
        await context.submit(
            MoodPayload(name=name, previous=None if previous == name else previous)
        )
    elif field != "topic":
        await context.chat.say(
            literal(_line(await _change(context, context.sender, field, context.text), field))
        )
    elif answer := await topics.change(context, context.sender, context.text):
        await context.chat.say(answer)


def _mood_by_name(context: Context) -> str | None:
    """What was typed, unless it is a class, a slip for one, or in a foreign language."""
    names, typed = _names(context, "sentiment"), context.text
    if find_named(typed, names) or not (name := new_mood(typed, spellings(names))):
        return None
    is_readable = name.isascii() or not is_foreign(name, context.services.settings.languages)
    return name if is_readable else None


async def settings(context: Context) -> None:
    await _overview(context, context.sender)


async def reset(context: Context) -> None:
    await _reset(context, context.sender)


async def pressed(context: Context, button: Setting) -> None:
    user, field, value = button.owner, button.field, button.value
    await context.require_being(user)
    if field == "reset":
        return await _reset(context, user)
    if value and field == "topic":
        await topics.change(context, user, value)
    elif value:
        await _change(context, user, field, value)
    await (_menu(context, user, field) if field and not value else _overview(context, user))


async def _reset(context: Context, user: int) -> None:
    async with context.begin() as session:
        await preferences.reset(session, user)
    await _overview(context, user)


async def _overview(context: Context, user: int) -> None:
    current = await _current(context, user)
    fields = [(_(title), Setting(user, field)) for field, title in _TITLES.items()]
    buttons = keyboard(*in_rows(fields, 2), [(_("Reset"), Setting(user, "reset"))])
    await context.show(literal("\n".join(_line(current, field) for field in _TITLES)), buttons)


async def _menu(context: Context, user: int, field: str) -> None:
    current = await _current(context, user)
    names, chosen = _names(context, field), _value(current, field)
    if field == "topic" and context.chat.private:
        async with context.begin() as session:
            own = list(await own_bags.names(session, user))[:_MAX_OWN]
        names = list(dict.fromkeys(own + names))
    choices = [
        ("✓ " * (_meaning(field, name) == chosen) + named(name), Setting(user, field, name))
        for name in names
    ]
    fitting = [choice for choice in choices if len(choice[1].pack().encode()) <= 64][:90]
    rows = in_rows(fitting, 6 if field == "strength" else 3)
    text = literal(_line(current, field)) + f"\n{_(_HINTS[field])}"
    await context.show(text, keyboard(*rows, [(_("‹ All settings"), Setting(user))]))


def _names(context: Context, field: str) -> list[str]:
    return {
        "topic": [*builtin_bags(), OFF],
        "sentiment": [*sorted(context.services.engine.sentiments, key=_moods_first), OFF],
        "strength": [str(number) for number in range(MAX_STRENGTH + 1)],
        "length": list(LENGTHS),
        "mode": list(MODES),
    }[field]


def _moods_first(name: str) -> int:
    return MOODS.index(name) if name in MOODS else len(MOODS)


def _meaning(field: str, name: str) -> str | int | None:
    """The value that one of `_names` stands for."""
    if field in ("length", "strength"):
        return LENGTHS.get(name) or int(name)
    return None if name == OFF else name


def _value(current: Preferences, field: str) -> Any:
    return current.current_topic if field == "topic" else getattr(current, field)


def _parse(context: Context, field: str, typed: str) -> str | int | None:
    if field == "strength":
        return _number(typed, 0, MAX_STRENGTH)
    if field == "length" and re.search(r"\d", typed):
        return _number(typed.lower().removesuffix("tokens"), SHORTEST, LONGEST)
    return _meaning(field, choose_named(typed, _names(context, field)))


def _number(typed: str, low: int, high: int) -> int:
    rule = _("That takes a whole number from {low} to {high}.", low=low, high=high)
    try:
        value = float(typed.replace(",", "."))
        nearest = round(max(min(value, high), low))
    except ValueError:
        raise InputError(rule) from None
    if nearest != value:
        raise InputError(rule + " " + _("The nearest is {number}.", number=nearest))
    return nearest


def _line(current: Preferences, field: str) -> str:
    value = _value(current, field)
    numbers = {
        "strength": _("{number} of {most}", number=value, most=MAX_STRENGTH),
        "length": _("{number} tokens", number=value),
    }
    return f"{_(_TITLES[field])}: {numbers.get(field) or shown(value)}"


async def _current(context: Context, user: int) -> Preferences:
    async with context.begin() as session:
        return await preferences.load(session, user)


async def _change(context: Context, user: int, field: str, typed: str) -> Preferences:
    value = _parse(context, field, typed)
    async with context.begin() as session:
        return await preferences.change(session, user, field, value)
