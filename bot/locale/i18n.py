"""The interface's languages. `_` translates for whoever the current task is serving."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from gettext import GNUTranslations, NullTranslations
from importlib.resources import files
from io import BytesIO

from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

from engine.api.errors import InputError, UnknownNameError, choose
from engine.api.topics import normalize

LANGUAGES = ("en", "ru")
language: ContextVar[str] = ContextVar("language", default="en")


def set_language(code: str | None) -> None:
    """Use this Telegram language code from here on in the current task."""
    short = (code or "")[:2].lower()
    language.set(short if short in LANGUAGES else "en")


@contextmanager
def speaking(code: str) -> Iterator[None]:
    """Another language for a while, as for a message to someone else."""
    before = language.get()
    set_language(code)
    try:
        yield
    finally:
        language.set(before)


class NearMiss(InputError):
    """`typed` is not known, and may be a slip for one of `nearest`."""

    def __init__(self, message: str, typed: str, nearest: list[str]) -> None:
        super().__init__(message)
        self.typed, self.nearest = typed, nearest


@cache
def _catalog(code: str) -> NullTranslations:
    if code == "en":
        return NullTranslations()
    compiled = BytesIO()
    write_mo(compiled, read_po(BytesIO((files("bot.locale") / f"{code}.po").read_bytes())))
    return GNUTranslations(BytesIO(compiled.getvalue()))


def _(message: str, **values: object) -> str:
    translated = _catalog(language.get()).gettext(message)
    return translated.format(**values) if values else translated


def N_(message: str) -> str:
    """Marks a message that is translated later."""
    return message


def named(name: str, code: str | None = None) -> str:
    """A topic, mood or length as the current language, or this one, calls it."""
    code = code or language.get()
    return _catalog(code if code in LANGUAGES else "en").pgettext("name", name)


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Each name, under its spelling in each of the languages."""
    known = list(names)
    return {
        named(name, code).replace("ё", "е"): name for code in reversed(LANGUAGES) for name in known
    }


def find_named(typed: str, names: Iterable[str]) -> str | None:
    """The name that was typed, in any of the languages."""
    known, name = spellings(names), normalize(typed).replace("ё", "е")
    if name in known or name.isascii():
        return known.get(name)
    # Russian words change their endings: позитив, позитивный, позитивно
    stems = [
        each
        for each in known
        if len(name) > 4 and each[:-2].startswith(name[:-2]) and len(each) - len(name) < 4
    ]
    return known[stems[0]] if len(stems) == 1 else None


def choose_named(typed: str, names: list[str]) -> str:
    """The same, or an error that offers the nearest names."""
    known = spellings(names)
    try:
        return find_named(typed, names) or known[choose("name", typed, known)]
    except UnknownNameError as error:
        unknown = _("I don't know “{name}”.", name=error.typed)
        otherwise = _("Choose from: {names}.", names=", ".join(map(named, names)))
        hint = did_you_mean(error.nearest) or otherwise
        raise NearMiss(f"{unknown} {hint}", typed, error.nearest) from None


def did_you_mean(names: list[str]) -> str:
    return _("Did you mean {names}?", names=_(" or ").join(names)) if names else ""
