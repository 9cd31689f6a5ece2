"""/topic, /sentiment, /strength, /length, /settings and /reset, typed or by buttons."""

import re
from typing import Any

from bot.call import Call
from bot.delivery.rendering import in_rows, inert, keyboard, shown
from bot.handlers import topics
from bot.i18n import N_, _, choose_named, named
from bot.storage import bags as own_bags
from bot.storage import preferences
from bot.storage.tables import Preferences
from engine.catalog import MOODS
from engine.errors import InputError
from engine.messages import DEFAULT_TOKENS, MAX_STRENGTH
from engine.topics import OFF, bags

LENGTHS = {"short": 40, "medium": DEFAULT_TOKENS, "long": 200}
SHORTEST, LONGEST = 10, 400
_MOST_OWN = 9  # bags among the buttons
_TITLES = {
    "topic": N_("Topic"),
    "sentiment": N_("Sentiment"),
    "strength": N_("Strength"),
    "length": N_("Length"),
}
_HINTS = {
    "topic": N_(
        "Pick one, or type any subject: /topic volcanoes\n"
        "Blend: /topic space, cooking\nAvoid: /topic space, -war"
    ),
    "sentiment": N_("Pick one, or type it: /sentiment positive"),
    "strength": N_("0 is unsteered, and 10 is the most."),
    "length": N_("Pick one, or type a number of tokens, each about ¾ of a word: /length 120"),
}


async def choose(call: Call) -> None:
    """/topic and its three fellows."""
    field = call.command or ""
    if not call.text:
        return await _menu(call, call.sender, field)
    if field != "topic":
        await call.place.say(
            inert(_line(await _change(call, call.sender, field, call.text), field))
        )
    elif answer := await topics.change(call, call.sender, call.text):
        await call.place.say(answer)


async def settings(call: Call) -> None:
    await _overview(call, call.sender)


async def reset(call: Call) -> None:
    await _reset(call, call.sender)


async def pressed(call: Call) -> None:
    """Data: the panel's owner, then a field to open, or a field and its new value."""
    owner, field, value = [*call.text.split(":", 2), "", ""][:3]
    await call.require_being(user := int(owner))
    if field == "reset":
        return await _reset(call, user)
    if value and field == "topic":
        await topics.change(call, user, value)
    elif value:
        await _change(call, user, field, value)
    await (_menu(call, user, field) if field and not value else _overview(call, user))


async def _reset(call: Call, user: int) -> None:
    async with call.services.database.begin() as session:
        await preferences.reset(session, user)
    await _overview(call, user)


async def _overview(call: Call, user: int) -> None:
    current = await _current(call, user)
    fields = [(_(title), f"set:{user}:{field}") for field, title in _TITLES.items()]
    buttons = keyboard(*in_rows(fields, 2), [(_("Reset"), f"set:{user}:reset")])
    await call.show(inert("\n".join(_line(current, field) for field in _TITLES)), buttons)


async def _menu(call: Call, user: int, field: str) -> None:
    current = await _current(call, user)
    names, chosen = _names(call, field), _value(current, field)
    if field == "topic" and call.place.private:
        async with call.services.database.begin() as session:
            own = list(await own_bags.names(session, user))[:_MOST_OWN]
        names = list(dict.fromkeys(own + names))
    choices = [
        ("✓ " * (_meaning(field, name) == chosen) + named(name), f"set:{user}:{field}:{name}")
        for name in names
    ]
    rows = in_rows(
        [choice for choice in choices if len(choice[1].encode()) <= 64][:90],
        6 if field == "strength" else 3,
    )
    await call.show(
        inert(_line(current, field)) + f"\n{_(_HINTS[field])}",
        keyboard(*rows, [(_("‹ All settings"), f"set:{user}")]),
    )


def _names(call: Call, field: str) -> list[str]:
    return {
        "topic": [*bags(), OFF],
        "sentiment": [*sorted(call.services.engine.sentiments, key=_moods_first), OFF],
        "strength": [str(number) for number in range(MAX_STRENGTH + 1)],
        "length": list(LENGTHS),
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


def _parse(call: Call, field: str, typed: str) -> str | int | None:
    if field == "strength":
        return _number(typed, 0, MAX_STRENGTH)
    if field == "length" and re.search(r"\d", typed):
        return _number(typed.lower().removesuffix("tokens"), SHORTEST, LONGEST)
    return _meaning(field, choose_named(typed, _names(call, field)))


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


async def _current(call: Call, user: int) -> Preferences:
    async with call.services.database.begin() as session:
        return await preferences.load(session, user)


async def _change(call: Call, user: int, field: str, typed: str) -> Preferences:
    value = _parse(call, field, typed)
    async with call.services.database.begin() as session:
        return await preferences.change(session, user, field, value)
