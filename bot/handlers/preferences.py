"""/topic, /sentiment, /strength, /length, /settings and /reset, typed or by buttons."""

import re

from bot.call import Call
from bot.delivery.rendering import in_rows, keyboard
from bot.i18n import N_, _, choose_named, named
from bot.storage import preferences
from bot.storage.tables import Preferences
from engine.errors import InputError
from engine.messages import DEFAULT_TOKENS, MAX_STRENGTH
from engine.topics import OFF, bags

LENGTHS = {"short": 40, "medium": DEFAULT_TOKENS, "long": 200}
SHORTEST, LONGEST = 10, 400
_TITLES = {
    "topic": N_("Topic"),
    "sentiment": N_("Sentiment"),
    "strength": N_("Strength"),
    "length": N_("Length"),
}
_HINTS = {
    "topic": N_("Pick one, or type it: /topic space"),
    "sentiment": N_("Pick one, or type it: /sentiment positive"),
    "strength": N_("0 is unsteered, and 10 is the most."),
    "length": N_("Pick one, or type a number of tokens, each about ¾ of a word: /length 120"),
}


async def choose(call: Call) -> None:
    """/topic and its three fellows."""
    field = call.command or ""
    if not call.text:
        return await _menu(call, call.sender, field)
    await call.place.say(_line(await _change(call, call.sender, field, call.text), field))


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
    if value:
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
    await call.show("\n".join(_line(current, field) for field in _TITLES), buttons)


async def _menu(call: Call, user: int, field: str) -> None:
    current = await _current(call, user)
    choices = [
        (
            "✓ " * (_parse(call, field, name) == getattr(current, field)) + named(name),
            f"set:{user}:{field}:{name}",
        )
        for name in _names(call, field)
    ]
    rows = in_rows(
        [choice for choice in choices if len(choice[1].encode()) <= 64][:90],
        6 if field == "strength" else 3,
    )
    await call.show(
        f"{_line(current, field)}\n{_(_HINTS[field])}",
        keyboard(*rows, [(_("‹ All settings"), f"set:{user}")]),
    )


def _names(call: Call, field: str) -> list[str]:
    return {
        "topic": [*bags(), OFF],
        "sentiment": [*call.services.engine.sentiments, OFF],
        "strength": [str(number) for number in range(MAX_STRENGTH + 1)],
        "length": list(LENGTHS),
    }[field]


def _parse(call: Call, field: str, typed: str) -> str | int | None:
    if field == "strength":
        return _number(typed, 0, MAX_STRENGTH)
    if field == "length" and re.search(r"\d", typed):
        return _number(typed.lower().removesuffix("tokens"), SHORTEST, LONGEST)
    name = choose_named(typed, _names(call, field))
    return LENGTHS[name] if field == "length" else None if name == OFF else name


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
    value = getattr(current, field)
    shown = {
        "strength": _("{number} of {most}", number=value, most=MAX_STRENGTH),
        "length": _("{number} tokens", number=value),
    }
    return f"{_(_TITLES[field])}: {shown.get(field) or named(value or OFF)}"


async def _current(call: Call, user: int) -> Preferences:
    async with call.services.database.begin() as session:
        return await preferences.load(session, user)


async def _change(call: Call, user: int, field: str, typed: str) -> Preferences:
    value = _parse(call, field, typed)
    async with call.services.database.begin() as session:
        return await preferences.change(session, user, field, value)
