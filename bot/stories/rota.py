"""Tracks whose turn it is. A story keeps turns for as long as it has `Seat` rows."""

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.storage.tables import Seat, Turn
from bot.stories import history

PATIENCE_MINUTES = 5  # after which the others may go on without whoever is next


async def seats(session: AsyncSession, story_id: str) -> list[Seat]:
    """The story's seats in playing order, the next player first."""
    found = select(Seat).filter_by(story_id=story_id).order_by(Seat.place)
    return list(await session.scalars(found))


async def whose_turn(session: AsyncSession, story_id: str) -> Seat | None:
    """The next player's seat, or None if there are fewer than two players."""
    seated = await seats(session, story_id)
    return seated[0] if len(seated) > 1 else None


async def to_nudge(session: AsyncSession, story_id: str) -> Seat | None:
    """Return the next player's seat and mark it as nudged, or None if it was already."""
    if not (seat := await whose_turn(session, story_id)) or seat.nudged:
        return None
    seat.nudged = True
    return seat


async def clear(session: AsyncSession, story_id: str) -> None:
    await session.execute(delete(Seat).filter_by(story_id=story_id))


async def to_back(session: AsyncSession, story_id: str, user_id: int, name: str, key: str) -> None:
    """Seat this person last. `key` names the update or job, so that a repeat is known."""
    place = max((seat.place for seat in await seats(session, story_id)), default=0) + 1
    await session.merge(
        Seat(
            story_id=story_id, user_id=user_id, name=name, place=place,
            moved=clock.time(), moved_by=key, nudged=False,
        )
    )  # fmt: skip


async def give_back(session: AsyncSession, story_id: str, user_id: int | None) -> None:
    """Make this person next again, after their turn is undone."""
    seated = await seats(session, story_id)
    for seat in seated:
        seat.nudged = False
        if seat.user_id == user_id:
            seat.place = seated[0].place - 1
            seat.moved = clock.time()


async def retake(session: AsyncSession, story_id: str, turn: Turn, key: str) -> None:
    """Use up the author's turn again, after their undone turn is restored."""
    if turn.author_id and turn.author:
        await take(session, story_id, turn.author_id, turn.author, key)


async def take(
    session: AsyncSession, story_id: str, user_id: int, name: str, key: str
) -> Seat | None:
    """Use up this person's turn, or else return whose it is. A newcomer may always join in."""
    seated = await seats(session, story_id)
    own = next((seat for seat in seated if seat.user_id == user_id), None)
    if not seated or (own and own.moved_by == key):
        return None
    if own and own is not seated[0]:
        last = await history.last_turn(session, story_id)
        since = max(last.created if last else 0, *(seat.moved for seat in seated))
        if clock.time() < since + 60 * PATIENCE_MINUTES:
            return seated[0]
        await session.delete(seated[0])  # they have left, and get a seat again by writing
    await to_back(session, story_id, user_id, name, key)
    return None
