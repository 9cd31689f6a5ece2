"""Who each player is in a story."""

import re
from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.names import default_name
from bot.storage.tables import Character, Story
from bot.stories import history


def described(character: Character) -> str:
    """Such as “Orla, a getaway driver”."""
    return ", ".join(filter(None, [character.name, character.description]))


def is_named_in(name: str, text: str) -> bool:
    """“Doctor Ansel” counts as named by “Ansel” too."""
    return bool(re.search(rf"(?<!\w){re.escape(name.split()[-1])}(?!\w)", text))


async def chosen(
    session: AsyncSession, chat_id: int, thread_id: int | None, story_id: str | None
) -> Sequence[Character]:
    """Those named with /me: for this story, or with None for the next one to begin here."""
    found = select(Character).filter_by(chat_id=chat_id, thread_id=thread_id, story_id=story_id)
    return (await session.scalars(found.order_by(Character.name))).all()


async def adopt(session: AsyncSession, story: Story) -> None:
    """Give a new story the characters that were named before it began."""
    waiting = update(Character).filter_by(
        chat_id=story.chat_id, thread_id=story.thread_id, story_id=None
    )
    await session.execute(waiting.values(story_id=story.id))


async def copy(session: AsyncSession, source: Story, branch: Story) -> None:
    for each in await chosen(session, source.chat_id, source.thread_id, source.id):
        kept = {name: getattr(each, name) for name in ("user_id", "name", "description")}
        place = {"chat_id": branch.chat_id, "thread_id": branch.thread_id, "story_id": branch.id}
        session.add(Character(id=f"{branch.id}:{each.user_id}", **place, **kept))


async def cast(
    session: AsyncSession, story: Story, newcomers: dict[int, str] | None = None
) -> dict[int, Character]:
    """Each player's character, by the player's id. `newcomers` are people who may have no turn yet.

    Someone who plays alone is “you”, and so has a character only if they have named one.
    """
    people = await history.players(session, story.id) | (newcomers or {})
    found = {
        user: Character(name=default_name(name), description="")
        for user, name in people.items()
        if story.chat_id < 0
    }
    named = await chosen(session, story.chat_id, story.thread_id, story.id)
    return found | {each.user_id: each for each in named}
