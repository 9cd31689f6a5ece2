"""Each person's own topics: those they wrote, and those that the model listed for them."""

from uuid import uuid4

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.storage.tables import Bag

MAX_WRITTEN = 100
MAX_LISTED = 50  # beyond which the oldest go, since the model can list them again


async def of(session: AsyncSession, user_id: int) -> dict[str, Bag]:
    """By name, the newest first."""
    found = select(Bag).where(Bag.user_id == user_id).order_by(Bag.updated.desc())
    return {bag.name: bag for bag in await session.scalars(found)}


async def names(session: AsyncSession, user_id: int) -> dict[str, str]:
    """The id for each name, the newest first."""
    found = select(Bag.name, Bag.id).where(Bag.user_id == user_id).order_by(Bag.updated.desc())
    return dict((await session.execute(found)).tuples().all())


async def find(session: AsyncSession, ids: dict[str, str]) -> list[Bag]:
    """For these names and ids. A bag that has been deleted since is left out."""
    return [bag for each in ids.values() if (bag := await session.get(Bag, each))]


def suits(bag: Bag, code: str, first: str) -> bool:
    """Whether it serves a text in this language. The model must list it again if it did so in
    another, or under a translated name. `first` is the model's first language.
    """
    return bag.written or ((bag.language or first) == code and bag.name in bag.words)


async def keep(
    session: AsyncSession, user_id: int, name: str, words: list[str], listed_in: str | None = None
) -> None:
    """`listed_in` is a language if the model listed them. That never replaces a person's own."""
    written = listed_in is None
    bag = await session.scalar(select(Bag).filter_by(user_id=user_id, name=name))
    if bag is None or written:
        bag = bag or Bag(id=uuid4().hex, user_id=user_id, name=name)
        bag.words, bag.written, bag.updated = words, written, clock.time()
        bag.language = listed_in
        session.add(bag)
        listed = select(Bag.id).filter_by(user_id=user_id, written=False)
        oldest = listed.order_by(Bag.updated.desc()).offset(MAX_LISTED)
        await session.execute(delete(Bag).where(Bag.id.in_(oldest)))
