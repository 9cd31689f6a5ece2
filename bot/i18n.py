"""The interface's languages. `_` translates for whoever the current task is serving."""

from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache
from gettext import GNUTranslations, NullTranslations
from importlib.resources import files
from io import BytesIO

from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

from engine.errors import InputError, UnknownNameError, choose

LANGUAGES = ("en", "ru")
language: ContextVar[str] = ContextVar("language", default="en")


def speak(code: str | None) -> None:
    """Use this Telegram language code from here on in the current task."""
    short = (code or "")[:2].lower()
    language.set(short if short in LANGUAGES else "en")


@cache
def _catalog(code: str) -> NullTranslations:
    if code == "en":
        return NullTranslations()
    compiled = BytesIO()
    write_mo(compiled, read_po(BytesIO((files("bot") / f"locales/{code}.po").read_bytes())))
    return GNUTranslations(BytesIO(compiled.getvalue()))


def _(message: str, **values: object) -> str:
    translated = _catalog(language.get()).gettext(message)
    return translated.format(**values) if values else translated


def N_(message: str) -> str:
    """Marks a message that is translated later."""
    return message


def named(name: str) -> str:
    """A topic, mood or length as the current language calls it."""
    return _catalog(language.get()).pgettext("name", name)


def choose_named(typed: str, names: Iterable[str]) -> str:
    """The name that was typed, in any of the languages."""
    known = list(names)
    spellings = {
        _catalog(code).pgettext("name", name).replace("ё", "е"): name
        for code in reversed(LANGUAGES)
        for name in known
    }
    name = typed.casefold().replace("ё", "е").strip()
    if not name.isascii():  # Russian words change their endings: позитив, позитивный, позитивно
        stems = [
            each
            for each in spellings
            if len(name) > 4 and each[:-2].startswith(name[:-2]) and len(each) - len(name) < 4
        ]
        name = stems[0] if len(stems) == 1 and name not in spellings else name
    try:
        return spellings[choose("name", name, spellings)]
    except UnknownNameError as error:
        unknown = _("I don't know “{name}”.", name=error.typed)
        hint = _("Did you mean {names}?", names=_(" or ").join(error.nearest))
        if not error.nearest:
            hint = _("Choose from: {names}.", names=", ".join(map(named, known)))
        raise InputError(f"{unknown} {hint}") from None
