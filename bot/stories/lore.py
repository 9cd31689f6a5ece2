"""Finds, adds and copies a story's lore: facts, players' characters, the cast and other entries."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from sqlalchemy import ColumnElement, delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.locale.i18n import _
from bot.storage.tables import Lore, Story
from bot.storage.values import LoreDraft
from engine.api import prose
from engine.api.errors import InputError
from engine.api.topics import BULLET

MAX_ENTRIES = 2000  # in one story
MAX_NAME = 100  # characters
MAX_TEXT = 10_000  # characters
_MAX_CAST_NAME_WORDS = 4


class Place(NamedTuple):
    """Where entries belong. With no story, they wait for the next one to begin in that chat."""

    chat_id: int
    thread_id: int | None
    story_id: str | None

    @classmethod
    def of(cls, story: Story) -> "Place":
        return cls(story.chat_id, story.thread_id, story.id)

    @property
    def holds(self) -> ColumnElement[bool]:
        """The SQL condition that selects the entries here."""
        if self.story_id:
            return Lore.story_id == self.story_id
        is_here = (Lore.chat_id == self.chat_id) & (Lore.thread_id == self.thread_id)
        return is_here & Lore.story_id.is_(None)


async def entries(session: AsyncSession, place: Place, *only: ColumnElement[bool]) -> list[Lore]:
    """List the entries: players' characters, then pinned ones, then the rest by age."""
    order = (Lore.user_id.is_(None), Lore.pinned.desc(), Lore.created, Lore.id)
    return list(await session.scalars(select(Lore).where(place.holds, *only).order_by(*order)))


async def named(session: AsyncSession, place: Place, name: str) -> Lore | None:
    """Find an entry by name in any letter case. Python compares, as SQLite folds only ASCII."""
    names = await session.execute(select(Lore.id, Lore.name).where(place.holds).order_by(Lore.id))
    found = next((key for key, each in names if each.casefold() == name.casefold()), None)
    return await session.get(Lore, found) if found else None


async def count(session: AsyncSession, place: Place) -> int:
    return await session.scalar(select(func.count()).where(place.holds)) or 0


def require_room(total: int) -> None:
    if total > MAX_ENTRIES:
        refusal = _(
            "A story holds up to {most} lore entries, and that makes {count}, so I changed "
            "nothing.",
            most=MAX_ENTRIES, count=total,
        )  # fmt: skip
        raise InputError(refusal)


async def add(
    session: AsyncSession, place: Place, drafts: Sequence[LoreDraft], **columns: Any
) -> int:
    """Add the drafts that are new, and return their number. Over the limit, none is added."""
    known = (await session.execute(select(Lore.name, Lore.text).where(place.holds))).all()
    seen = {(name.casefold(), text.casefold()) for name, text in known}
    batch = uuid4().hex
    shared = place._asdict() | {"created": clock.time()} | columns
    new = []
    for number, draft in enumerate(drafts):
        if (key := (draft.name.casefold(), draft.text.casefold())) not in seen:
            seen.add(key)
            new.append(Lore(id=f"{batch}-{number:05}", **draft.model_dump(), **shared))
    require_room(len(known) + len(new))
    session.add_all(new)
    return len(new)


async def adopt(session: AsyncSession, story: Story) -> None:
    """Give a new story the entries that were added before it began."""
    waiting = Place(story.chat_id, story.thread_id, None).holds
    await session.execute(update(Lore).where(waiting).values(story_id=story.id))


async def copy(session: AsyncSession, source: Story, branch: Story) -> None:
    for number, each in enumerate(await entries(session, Place.of(source))):
        own = {"id": f"{branch.id}-{number:05}"} | Place.of(branch)._asdict()
        session.add(Lore(**each.columns | own))


async def note_cast(session: AsyncSession, story: Story, cast: str, number: int) -> None:
    """Store the model's notes on the story's people, as of the turn with this number.

    `cast` has a sentence of the form “Name: text” for each, perhaps as an item of a list. An entry
    that a player has written or corrected is left alone.
    """
    place = Place.of(story)
    for sentence in prose.sentences(cast):
        parts = BULLET.sub("", sentence).partition(":")
        name, _colon, text = (part.strip(" -–—•*") for part in parts)
        if not (text and 0 < len(prose.words(name)) <= _MAX_CAST_NAME_WORDS):
            continue
        if entry := await named(session, place, name):
            if entry.noted_at is not None:
                entry.text = text
                entry.noted_at = number
        elif await count(session, place) < MAX_ENTRIES:
            await add(session, place, [LoreDraft(name=name, text=text)], noted_at=number)


async def drop_cast_from(session: AsyncSession, story: Story, number: int) -> None:
    """Delete the model's cast notes that were made at this turn number or later."""
    await session.execute(delete(Lore).where(Lore.story_id == story.id, Lore.noted_at >= number))
