"""What a player means by a short text: table talk, an action, a choice, a yes or a no."""

import re

from bot.locale.phrases import is_phrase, phrase
from engine.api import prose
from engine.api.language import ENGLISH

MAX_TEXT = 50_000  # characters of a text or a line, however many messages it came in

_LONGEST_TALK = 6  # words
_HAS_SUBJECT = re.compile(r"(?:i|we|you|he|she|it|they|the|an?|my|our|his|her|their)\b")


def _bare(text: str) -> str:
    return " ".join(text.lower().split()).strip(".,¡!¿?… ")


def is_remark(text: str) -> bool:
    """Whether its author has marked it as table talk."""
    return text.startswith(("//", "(("))


def looks_like_talk(text: str) -> bool:
    """A guess. An action, a quotation and a sentence that is written with care are no talk."""
    words = prose.words(re.sub(r"[:;]-?[DPpo3]\b", "", text).replace("’", "'"))
    if not words:
        return True
    is_sentence = len(words) > 2 and text[0].isupper() and text.endswith(".")
    if not is_sentence and re.match(rf"{phrase('chatty_starts')}\b", text.lower()):
        return True
    if is_sentence or text.startswith(tuple('>"“„«»—–')) or len(words) > _LONGEST_TALK:
        return False
    others = [word for word in words if not is_phrase("reactions", word[:40])]
    return len(others) < len(words) and all(is_phrase("small_words", word) for word in others)


def as_line(text: str, language: str | None) -> str:
    """“> open the door” is an action. As a whole sentence, it is followed by what comes of it."""
    if not text.startswith(">") or not (action := text.lstrip("> \n")):
        return text
    is_english = language in (None, ENGLISH)  # in the others, the verb itself says who acts
    if is_english and re.match(r"[a-z]", action) and not _HAS_SUBJECT.match(action):
        verb, space, rest = action.partition(" ")
        action = "I " + _first_person(verb) + space + rest
    return action[0].upper() + action[1:] + "." * action[-1].isalnum()


def _first_person(verb: str) -> str:
    """People type “> offers cheese” as often as “> offer cheese”."""
    if verb in ("has", "is"):
        return "have" if verb == "has" else "am"
    verb = re.sub(r"(?<=\w\w)ies$", "y", verb)
    return re.sub(r"(?:(?<=[cs]h|ss|[dg]o)|(?<=x))es$|(?<![sui])(?<!way)s$", "", verb)


def as_passage(text: str, line: str) -> str:
    """People edit a copy of the whole message, which has their line and the credit in it."""
    passage = re.sub(
        r"\n\n— [^\n:]{1,120}: [^\n]*[^\n.!?…](?:\n\n.*)?\Z", "", text, flags=re.DOTALL
    )
    if line and passage.startswith(line) and (rest := passage.removeprefix(line)):
        return rest
    first = re.match(r'["“„«¿¡]?(?!I\b)(\w)', passage)
    if line[-1:].isalnum() and first and first[1].isupper():
        return ". " + passage
    return " " * (not re.match(r"[,.;:!?]", passage)) + passage


def number_in(text: str) -> int | None:
    """The option that “2”, “#2” or “option 2!” picks."""
    found = re.fullmatch(rf"{phrase('option')}? ?([0-9]{{1,2}})\)?\ufe0f?\u20e3?", _bare(text))
    return int(found[1]) if found else None


def yes_or_no(text: str) -> bool | None:
    return (
        True if is_phrase("yes", _bare(text)) else False if is_phrase("no", _bare(text)) else None
    )


def leaning(text: str) -> bool | None:
    """Also from a few words that begin with a yes or a no, as “ok add it” does."""
    words = text.split()
    if (whole := yes_or_no(text)) is not None or text.endswith("."):
        return whole
    return yes_or_no(words[0]) if 0 < len(words) <= 4 else None


def means_none(text: str) -> bool:
    return is_phrase("none", _bare(text))


def means_off(text: str) -> bool:
    return is_phrase("off", _bare(text))


def asks_for_recap(text: str) -> bool:
    """As in “/story so far?”."""
    return is_phrase("so_far", _bare(text))
