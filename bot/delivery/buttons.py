"""The callback data of each kind of button, packed as `tag:field:field`.

Buttons stay in chats across upgrades. To change a kind's fields, give it a new tag: a button
whose tag is no longer declared gets the answer that it is out of date.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, dataclass_transform

from pydantic import TypeAdapter
from telegram import InlineKeyboardButton, InlineKeyboardMarkup

from engine.api.intents import Kind

_KINDS: dict[str, Any] = {}


@dataclass_transform(frozen_default=True)
class CallbackData:
    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str, formerly: str = "") -> None:
        """`formerly` is another tag, with the same fields, that buttons in old messages have."""
        cls.tag = tag
        _KINDS[tag] = _KINDS[formerly or tag] = dataclass(frozen=True)(cls)

    def pack(self) -> str:
        return ":".join([self.tag, *(str(each) for each in vars(self).values() if each != "")])


def unpack(data: str) -> CallbackData | None:
    tag, _, rest = data.partition(":")
    try:
        names = [field.name for field in fields(_KINDS[tag])]
        values = dict(zip(names, rest.split(":", len(names) - 1), strict=False))
        return TypeAdapter[CallbackData](_KINDS[tag]).validate_python(values)
    except (KeyError, ValueError):
        return None


Button = tuple[str, CallbackData]  # a label, and the data behind it


def keyboard(*rows: Sequence[Button]) -> InlineKeyboardMarkup | None:
    """None without any button, since Telegram refuses an empty keyboard."""
    made = [[InlineKeyboardButton(t, callback_data=data.pack()) for t, data in row] for row in rows]
    return InlineKeyboardMarkup([row for row in made if row]) if any(made) else None


def in_rows(buttons: Sequence[Button], width: int) -> list[Sequence[Button]]:
    return [buttons[start : start + width] for start in range(0, len(buttons), width)]


def ticked(label: str, is_chosen: bool) -> str:
    return f"✓ {label}" if is_chosen else label


def paging(page: int, pages: int, to_page: Callable[[int], CallbackData]) -> list[Button]:
    """Return buttons to the previous and the next page, which wrap around at the ends."""
    if pages < 2:
        return []
    before = (page - 1) % pages
    after = (page + 1) % pages
    return [
        (f"‹ {before + 1}/{pages}", to_page(before)),
        (f"{after + 1}/{pages} ›", to_page(after)),
    ]


def digest_of(text: str) -> str:
    """Names a thing in a button, so that an old button cannot drop whatever has taken its place."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def choices(offer: str, labels: Sequence[str]) -> list[Button]:
    """The buttons for an `Offer`'s actions."""
    return [(label, Choose(offer, index)) for index, label in enumerate(labels)]


class Choose(CallbackData, tag="do"):
    offer: str
    index: int


class Agree(CallbackData, tag="agree", formerly="forget"):
    offer: str
    agrees: bool


class Admit(CallbackData, tag="admit"):
    who: int
    allowed: bool
    language: str  # the language of whoever asked to be let in


class Start(CallbackData, tag="start"):
    owner: int
    topic: str
    mood: str = ""  # empty until the second tap


class Setting(CallbackData, tag="set"):
    owner: int
    field: str = ""  # the setting whose menu to open, or empty for the overview
    value: str = ""  # the setting's new value, or empty to leave it


class Speak(CallbackData, tag="speak"):
    """Sets a user's language."""

    owner: int
    code: str = ""  # empty for the language of their Telegram client


class StoryLanguage(CallbackData, tag="tongue"):
    story: str
    code: str


class More(CallbackData, tag="more"):
    """Continues a one-off answer."""

    line: str  # the turn's `line_id`
    attempt: int


class Stop(CallbackData, tag="stop"):
    job: str


class GoOn(CallbackData, tag="on"):
    story: str


class Undo(CallbackData, tag="undo"):
    entry: str


class Redo(CallbackData, tag="redo"):
    entry: str  # or the story's own id, for whatever was undone last


class Retry(CallbackData, tag="retry", formerly="again"):
    turn: str


class ShowAttempt(CallbackData, tag="attempt", formerly="page"):
    line: str  # the turn's `line_id`
    attempt: int


class Branch(CallbackData, tag="branch"):
    """Branches at the old passage that a turn replied to, and plays the turn's line there."""

    turn: str


class BranchAfter(CallbackData, tag="after"):
    turn: str


class ReadAs(CallbackData, tag="as"):
    """Overrides the kind that the model took a message for."""

    kind: Kind
    turn: str = ""  # the message's turn; empty if an offer's `Action` holds the text


class Ideas(CallbackData, tag="ideas"):
    story: str


class Skip(CallbackData, tag="skip"):
    story: str
    user: int


class Vote(CallbackData, tag="vote"):
    story: str


class Pick(CallbackData, tag="pick"):
    job: str
    choice: int


class CloseVote(CallbackData, tag="close"):
    job: str


class Drop(CallbackData, tag="drop"):
    story: str
    digest: str  # of the entry, summary, goal, note or phrase
    page: int = 0  # of /memory, to show afterwards


class Remembered(CallbackData, tag="memory"):
    story: str
    page: int


class Correct(CallbackData, tag="correct"):
    story: str
    digest: str  # of the entry


class TakeRole(CallbackData, tag="role"):
    story: str
    digest: str  # of the entry


class Length(CallbackData, tag="length"):
    story: str
    turns: int  # from now to its end, or 0 for no end


class NextClue(CallbackData, tag="clue"):
    job: str
    clues: int  # how many clues its message shows


class GiveUp(CallbackData, tag="giveup"):
    job: str


class NextRound(CallbackData, tag="round"):
    pass


class GiveSecret(CallbackData, tag="secret"):
    pass


class Help(CallbackData, tag="help"):
    section: int  # from 1, or 0 for the first page


class Bans(CallbackData, tag="bans"):
    story: str
    page: int = 0


class Unban(CallbackData, tag="unban"):
    story: str
    digest: str  # of the phrase
    page: int  # to show afterwards


class UnbanAll(CallbackData, tag="unbanall"):
    story: str


class Browse(CallbackData, tag="shelf"):
    skip: int  # how many stories come before this page


class Resume(CallbackData, tag="resume"):
    story: str


class NewStory(CallbackData, tag="new"):
    command: str = ""  # the command that starts a story of the chosen length, such as quick


class Delete(CallbackData, tag="delete"):
    story: str
    confirmed: bool = False  # true only in messages from before revision 0011
