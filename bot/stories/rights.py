"""What of a story can be changed, and by whom. A manager is its starter or an admin.

`meant` is the id of the turn or the replacement that a repair names. None means the last one.
"""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.locale.i18n import _
from bot.storage.tables import Replacement, Story, Turn
from bot.stories import history
from bot.stories.history import Entry
from engine.api.errors import InputError


async def _is_meant(session: AsyncSession, story: Story, last: Turn, meant: str | None) -> bool:
    """Whether `meant` names the last turn. Any attempt at the same line counts."""
    is_last = meant in (None, last.id, last.line_id)
    named = last if is_last else await history.turn(session, story.id, meant)
    return named is not None and named.line_id == last.line_id


async def last_turn(session: AsyncSession, story: Story, meant: str | None) -> Turn:
    last = await history.last_turn(session, story.id)
    if last is None:
        raise _no_passage()
    if not await _is_meant(session, story, last, meant):
        raise InputError(_("Only the last passage can be changed. Reply to an old one to branch."))
    return last


async def rewritable(session: AsyncSession, story: Story, meant: str | None) -> Turn:
    """The last turn, if it is the one that is meant and can have another passage."""
    if (last := await last_turn(session, story, meant)).is_last_word:
        raise _no_passage()
    return last


def require_unrolled(turn: Turn, user_id: int) -> None:
    """Raise unless the turn is the sender's own action, and has had no die roll yet."""
    if turn.author_id != user_id or not (turn.line and turn.number) or turn.ending:
        raise InputError(_("In a /story, send 🎲 with what you try, like this: 🎲 I pick the lock"))
    if turn.brief and turn.brief.roll:
        raise InputError(_("That action has had its roll."))


def _no_passage() -> InputError:
    return InputError(_("There is no passage of mine to change. /undo takes back a line."))


async def rereadable(session: AsyncSession, story: Story, meant: str) -> Turn:
    """Like `rewritable`, but refuse an edited turn, since a new reading would drop the edit."""
    if (last := await rewritable(session, story, meant)).edited:
        raise InputError(_("That button is out of date."))
    return last


async def pageable(
    session: AsyncSession, story: Story, meant: str | None, line_id: str, attempt: int
) -> tuple[Turn, Turn]:
    """The last turn, and the sibling that is to take its place."""
    last = await last_turn(session, story, meant)
    sibling = await history.attempt(session, story.id, line_id, attempt, last.parent_id)
    if not sibling or sibling.tree_id != last.tree_id:
        raise InputError(_("That button is out of date."))
    return last, sibling


async def undoable(session: AsyncSession, story: Story, meant: str | None) -> tuple[Entry, bool]:
    """What is to be undone, and whether that is only a turn's edit.

    A replacement can be undone at any time, and a turn while it is the last.
    """
    if not (last := await history.last_turn(session, story.id)):
        raise InputError(_("There is nothing to undo."))
    if meant is None:
        since = await history.replacements(session, story.id, last.replacements)
        later = [each for each in since if each.number >= last.number and not each.undone]
        meant = later[-1].id if later else last.id
    named = await history.entry(session, story.id, meant)
    if isinstance(named, Replacement) and not named.undone:
        return named, False
    is_last = await _is_meant(session, story, last, meant)
    if is_last and meant == last.id and await history.turn(session, story.id, last.edits):
        return last, True
    if not is_last or (isinstance(named, Turn) and named.edits and meant != last.id):
        raise InputError(_("That is no longer the last passage, so I undid nothing."))
    if last.number == 0 and not (last.line and last.passage):
        raise InputError(_("There is nothing to undo."))
    return last, False


async def redoable(session: AsyncSession, story: Story, meant: str | None) -> Entry:
    """What is to be redone. By default the last thing undone, or the turn that once came next."""
    if last := await history.last_turn(session, story.id):
        for entry_id in [meant] if meant else reversed(story.undone):
            entry = await history.entry(session, story.id, entry_id)
            if entry and await _follows(session, story, entry, last):
                return entry
        if not meant and (turn := await history.continuation(session, story.id, last)):
            return turn
    if meant:
        raise InputError(_("The story has changed since, so I redid nothing. ‹ and › go back."))
    raise InputError(_("There is nothing to redo."))


async def _follows(session: AsyncSession, story: Story, entry: Entry, last: Turn) -> bool:
    """Whether the entry can be redone while `last` is the story's last turn."""
    if isinstance(entry, Replacement):
        return entry.undone
    if entry.line_id == last.line_id:  # an edit of the last turn, or its undone passage
        is_sibling = entry.parent_id == last.parent_id and entry.id != last.id
        return is_sibling and (entry.edits == last.id or not last.passage)
    return bool(entry.parent_id) and await _is_meant(session, story, last, entry.parent_id)


def author_of(entry: Entry, only_edit: bool = False) -> int | None:
    return entry.editor_id if only_edit and isinstance(entry, Turn) else entry.author_id


def require_author(author: int | None, user_id: int, manager: bool) -> None:
    if author != user_id and not manager:
        raise InputError(_("Only its author, the story's starter or an admin can do that."))


def require_editor(turn: Turn, user_id: int, manager: bool) -> None:
    """Raise if the passage was edited by someone else, unless the sender is a manager."""
    if turn.edited:
        require_author(turn.editor_id, user_id, manager)


def require_pager(old: Turn, new: Turn, user_id: int, manager: bool) -> None:
    """Raise unless the sender may page. Paging to another line is an undo and a redo."""
    require_editor(old, user_id, manager)
    if old.line_id != new.line_id:
        require_author(old.author_id, user_id, manager)
        require_redoer(new, old, user_id, manager)


def require_redoer(entry: Entry, last: Turn, user_id: int, manager: bool) -> None:
    is_edit = isinstance(entry, Turn) and entry.edits == last.id
    require_author(author_of(entry, is_edit), user_id, manager)
    if isinstance(entry, Turn) and entry.ending and not is_edit:
        require_manager(manager)


def require_manager(manager: bool) -> None:
    if not manager:
        raise InputError(_("Only the story's starter or an admin can do that."))
