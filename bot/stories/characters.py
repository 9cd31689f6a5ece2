"""Who each player is in a story. A character is an entry of its lore."""

import re

from sqlalchemy.ext.asyncio import AsyncSession

from bot.locale.i18n import _
from bot.storage.names import default_name
from bot.storage.tables import Lore, Story
from bot.storage.values import LoreDraft
from bot.stories import history, lore
from engine.api.errors import InputError


def is_named_in(name: str, text: str) -> bool:
    """Whether the text has the name's last word, so that “Ansel” names “Doctor Ansel”."""
    return bool(re.search(rf"(?<!\w){re.escape(name.split()[-1])}(?!\w)", text))


async def played(session: AsyncSession, place: lore.Place) -> list[Lore]:
    return await lore.entries(session, place, Lore.user_id.is_not(None))


async def leave(session: AsyncSession, place: lore.Place, user_id: int) -> None:
    """Free the role that the player had taken, or delete the character that they had made."""
    for own in await lore.entries(session, place, Lore.user_id == user_id):
        own.user_id = None
        if not own.role:
            await session.delete(own)


async def take(session: AsyncSession, place: lore.Place, user_id: int, draft: LoreDraft) -> Lore:
    """Have the player play the entry with this name, which is made if there is none."""
    entry = await lore.named(session, place, draft.name)
    if entry and entry.user_id not in (None, user_id):
        raise InputError(_("Someone else plays {name} already.", name=entry.name))
    if not (entry and entry.user_id):
        await leave(session, place, user_id)
    if entry:
        entry.role |= entry.user_id is None
        entry.user_id = user_id
        entry.text = draft.text or entry.text
        entry.noted_at = None
    else:
        await lore.add(session, place, [draft], user_id=user_id)
    (own,) = await lore.entries(session, place, Lore.user_id == user_id)
    return own


async def cast(session: AsyncSession, story: Story, newcomers: dict[int, str]) -> dict[int, Lore]:
    """Each player's character, by the player's id. `newcomers` are people who may have no turn yet.

    Someone who plays alone is “you”, and so has a character only if they have named one.
    """
    people = await history.players(session, story.id) | newcomers
    found = {
        user: Lore(name=default_name(name), text="")
        for user, name in people.items()
        if story.chat_id < 0
    }
    named = await played(session, lore.Place.of(story))
    return found | {each.user_id: each for each in named if each.user_id}
