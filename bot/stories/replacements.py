"""/replace, and taking it back. Only jobs call this, in the story's lane.

A replacement changes no turn: `history` applies it to each turn that it reads. The title, the
memory and the lore are changed in place.
"""

from collections import defaultdict, deque
from collections.abc import Callable

from sqlalchemy.ext.asyncio import AsyncSession

from bot.locale.i18n import _
from bot.storage.database import Database
from bot.storage.tables import Replacement, Story
from bot.storage.values import TextChange
from bot.stories import history, lore, queries, showing, substitution
from engine.api.errors import InputError
from engine.api.memory import Memory

MAX_REPLACEMENTS = 500  # in one story, since reading an old turn applies them all
_LONGEST_NOTE = 12_000  # characters that a text of the memory may grow to

Rewriter = Callable[[str, str], str]  # (place, text) -> new text


def _too_long() -> InputError:
    return InputError(_("That would make a passage too long, so I changed nothing."))


async def affected(database: Database, story: Story, old: str, new: str) -> list[str]:
    """The ids of the turns that a replacement would change, the newest first."""
    found = []
    async for page in history.pages(database, story.id, story.head_id):
        for turn in page:
            if not (changed := substitution.in_turn(old, new, turn.line, turn.passage)):
                raise _too_long()
            if changed != (turn.line, turn.passage):
                found.append(turn.id)
    return found


async def add(
    session: AsyncSession, story: Story, replacement: Replacement, changes_turns: bool
) -> None:
    last = await history.last_turn(session, story.id)
    replacement.story_id = story.id
    replacement.number = last.number if last else 0
    replacement.ordinal = len(await history.replacements(session, story.id))
    if replacement.ordinal >= MAX_REPLACEMENTS:
        raise InputError(_("A story takes up to {count} replacements.", count=MAX_REPLACEMENTS))
    await _apply(session, story, replacement)
    if not (changes_turns or replacement.changes):
        raise InputError(_("The story has no “{text}”.", text=replacement.old))
    session.add(replacement)


async def flip(session: AsyncSession, story: Story, replacement: Replacement) -> None:
    """Toggle a replacement's undone state, reverting and reapplying later ones around it."""
    stack = await history.replacements(session, story.id, replacement.ordinal)
    for each in reversed(stack):
        if not each.undone:
            await _revert(session, story, each)
    replacement.undone = not replacement.undone
    for each in stack:
        if not each.undone:
            await _apply(session, story, each, refuses=False)


async def _apply(
    session: AsyncSession, story: Story, replacement: Replacement, *, refuses: bool = True
) -> None:
    """Apply a replacement to the title, the memory and the lore.

    A text that would grow too long raises an error, or without `refuses` is left as it is.
    """

    def rewriter(place: str, text: str) -> str:
        changed = substitution.substitute(replacement.old, replacement.new, text)
        if place == "lore":
            changed = changed or "…"  # `_revert` could not find an emptied text again
        if place == "title" or place.endswith(".name"):
            return showing.head(changed, max(showing.MAX_TITLE, len(text))) or "…"
        if (is_too_long := len(changed) > max(_LONGEST_NOTE, len(text))) and refuses:
            raise _too_long()
        return text if is_too_long else changed

    replacement.changes = await _rewrite(session, story, rewriter)


async def _revert(session: AsyncSession, story: Story, replacement: Replacement) -> None:
    """Restore the texts that a replacement changed, except those changed again since."""
    earlier = defaultdict[tuple[str, str], deque[str]](deque)
    for place, before, after in replacement.changes:
        earlier[place, after].append(before)

    def rewriter(place: str, text: str) -> str:
        return earlier[place, text].popleft() if earlier[place, text] else text

    await _rewrite(session, story, rewriter)


async def _rewrite(session: AsyncSession, story: Story, rewriter: Rewriter) -> list[TextChange]:
    """Rewrite the title, the memory and the lore. Nothing changes if `rewriter` raises.

    Return the changes in order. A change names no entry, since a branch's copies have other ids.
    So a text that already equals a change's result is listed too, to tell the two apart.
    """
    texts: list[TextChange] = []

    def rewritten(place: str, text: str) -> str:
        texts.append(TextChange(place, text, rewriter(place, text)))
        return texts[-1].after

    memory = story.memory or Memory()
    title = rewritten("title", story.title)
    notes = {n: rewritten(n, getattr(memory, n)) for n in ("summary", "goal", "note")}
    entries = [
        (each, field, rewritten(place, text))
        for each in await lore.entries(session, lore.Place.of(story))
        for field, place in (("name", "lore.name"), ("text", "lore"), ("cues", "lore"))
        if (text := getattr(each, field))
    ]
    story.title = title
    await queries.revise(session, story, **notes)
    for entry, field, text in entries:
        setattr(entry, field, text)
    results = {(each.place, each.after) for each in texts if each.after != each.before}
    return [each for each in texts if (each.place, each.after) in results]
