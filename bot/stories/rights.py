"""What of a story can be changed, and by whom. A manager is its starter or an admin."""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from bot.locale.i18n import _
from bot.storage.tables import Revision, Turn
from bot.stories import queries
from engine.api.errors import InputError


async def rewritable(session: AsyncSession, story_id: str, meant: str | None) -> Turn:
    """The last turn, if it is the one that is meant and can have another passage."""
    last = await queries.last_turn(session, story_id)
    if last and meant not in (None, last.id):
        raise InputError(_("Only the last passage can be changed. Reply to an old one to branch."))
    if last is None or (last.ending and last.line):
        raise InputError(_("There is no passage of mine to change. /undo takes back a line."))
    return last


async def rereadable(session: AsyncSession, story_id: str, meant: str) -> Turn:
    """The same, unless a new reading of its message would throw a player's edit away."""
    if (last := await rewritable(session, story_id, meant)).edited:
        raise InputError(_("That button is out of date."))
    return last


async def undoable(session: AsyncSession, story_id: str, meant: str | None) -> Turn | Revision:
    """The last thing done to the story. A button may mean the last turn in its place."""
    revision = await session.get(Revision, story_id)
    if revision and not revision.undone and meant in (None, revision.id):
        return revision
    last = await queries.last_turn(session, story_id)
    if last and meant not in (None, last.id):
        raise InputError(_("Only the last passage or change can be undone."))
    if last is None or (last.number == 0 and not last.passage):
        raise InputError(_("There is nothing to undo."))
    return last


async def redoable(session: AsyncSession, story_id: str) -> Turn | Revision:
    """The last thing that was undone."""
    revision = await session.get(Revision, story_id)
    if revision and revision.undone:
        return revision
    undone = select(Turn).where(Turn.story_id == story_id, Turn.undone).order_by(Turn.number)
    if turn := await session.scalar(undone.limit(1)):
        return turn
    raise InputError(_("There is nothing to redo."))


def require_author(done: Turn | Revision, user_id: int, manager: bool) -> None:
    if done.author_id != user_id and not manager:
        why = (
            _("The last change was someone else's edit.") + " "
            if isinstance(done, Revision)
            else ""
        )
        raise InputError(why + _("Only its author, the story's starter or an admin can do that."))


def require_manager(manager: bool) -> None:
    if not manager:
        raise InputError(_("Only the story's starter or an admin can do that."))
