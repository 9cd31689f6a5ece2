"""Each person's own topics: those they wrote, and those that the model listed for them."""

import time
from uuid import uuid4

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Bag

MOST_WRITTEN = 100
MOST_LISTED = 50  # beyond which the oldest go, since the model can list them again


async def of(session: AsyncSession, user_id: int) -> dict[str, Bag]:
    """By name, the newest first."""
    found = select(Bag).where(Bag.user_id == user_id).order_by(Bag.updated.desc())
    return {bag.name: bag for bag in await session.scalars(found)}


async def names(session: AsyncSession, user_id: int) -> dict[str, str]:
    """The id for each name, the newest first."""
    found = select(Bag.name, Bag.id).where(Bag.user_id == user_id).order_by(Bag.updated.desc())
    return dict((await session.execute(found)).tuples().all())


async def words(session: AsyncSession, ids: dict[str, str]) -> dict[str, list[str]]:
    """For these names and ids. A bag that has been deleted since is left out."""
    found = await session.scalars(select(Bag).where(Bag.id.in_(ids.values())))
    return {bag.name: bag.words for bag in found}


async def keep(
    session: AsyncSession, user_id: int, name: str, words: list[str], *, written: bool
) -> None:
    """What the model lists never replaces what a person has."""
    own = await of(session, user_id)
    if name in own and not written:
        return
    bag = own.pop(name, None) or Bag(id=uuid4().hex, user_id=user_id, name=name)
    bag.words, bag.written, bag.updated = words, written, time.time()
    session.add(bag)
    for old in [each for each in own.values() if not each.written][MOST_LISTED - 1 :]:
        await session.delete(old)
