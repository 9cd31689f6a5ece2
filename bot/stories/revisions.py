"""/edit and /replace, which change what a story has already, and taking them back.

Only jobs call this, in the story's lane.
"""

import re
from collections.abc import Callable
from functools import partial

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from bot.locale.i18n import _
from bot.storage.tables import Character, Revision, Story, Turn, TurnAttempt
from bot.storage.values import TextChange
from bot.stories import queries, summaries, turns
from bot.stories.lines import MAX_TEXT
from engine.api.errors import InputError
from engine.api.memory import Memory

Rewriter = Callable[[str, str], str]  # from a text's place and the text, to what it is to be


async def edit(
    session: AsyncSession, story: Story, last: Turn, revision: Revision, passage: str | None
) -> None:
    """Put this in place of the last passage. With None, the turn keeps only its line."""
    await turns.keep_attempt(session, last)
    revision.attempt = last.attempt
    if passage is None:
        await turns.show_attempt(session, story, last, None)
    else:
        await turns.add_attempt(session, story, last, passage=passage, edited=True)
    await _keep(session, story, revision)


async def replace(
    session: AsyncSession, story: Story, revision: Revision, old: str, new: str
) -> list[Turn]:
    """Change whole words, in all that the story has. Returns the turns that have changed."""
    pattern = _pattern(old) if new else re.compile(_pattern(old).pattern + "[,.!?]* ?")
    substitute = partial(pattern.sub, partial(_in_case_of, old, new))

    def checked(place: str, text: str) -> str:
        if len(changed := substitute(text)) > max(MAX_TEXT, len(text)):
            raise InputError(_("That would make a passage too long, so I changed nothing."))
        return "…" if place.endswith((".title", ".name")) and not changed.strip() else changed

    revision.changes, changed = await _rewrite(session, story, checked)
    if not revision.changes:
        raise InputError(_("The story has no “{text}”.", text=old))
    await _keep(session, story, revision)
    return changed


async def flip(session: AsyncSession, story: Story, revision: Revision) -> list[Turn]:
    """Undo a revision, or redo it if it is undone. Returns the turns that have changed."""
    revision.undone = not revision.undone
    if revision.changes:
        wanted = {
            (place, after if revision.undone else before): before if revision.undone else after
            for place, before, after in revision.changes
        }
        return (await _rewrite(session, story, lambda *key: wanted.get(key, key[1])))[1]
    (last,) = await queries.recent(session, story.id, 1)
    other, revision.attempt = revision.attempt, last.attempt
    await turns.show_attempt(session, story, last, other)
    return [last]


async def _keep(session: AsyncSession, story: Story, revision: Revision) -> None:
    await turns.settle(session, story)
    revision.story_id = story.id
    session.add(revision)


def _pattern(old: str) -> re.Pattern[str]:
    """A capital marks a name, so that changing “Will” leaves “will” alone."""
    words = r"\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in old.split())
    forms = f"(?i:{words})" if old == old.lower() else f"{words}|{re.escape(old.upper())}"
    return re.compile(rf"(?<!\w)(?:{forms})(?!\w)")


def _in_case_of(old: str, new: str, match: re.Match[str]) -> str:
    found = match[0]
    if found.isupper() and len(found) > 1 and not old.isupper():
        return new.upper()
    return new[:1].upper() + new[1:] if found[0].isupper() and not old[0].isupper() else new


async def _rewrite(
    session: AsyncSession, story: Story, rewriter: Rewriter
) -> tuple[list[TextChange], list[Turn]]:
    """Nothing is changed if `rewriter` raises. Undone turns count, since they may come back."""
    changes: list[TextChange] = []

    def rewritten(place: str, text: str) -> str:
        if (changed := rewriter(place, text)) != text:
            changes.append(TextChange(place, text, changed))
        return changed

    own = Turn.story_id == story.id
    texts: list[tuple[Story | Turn | TurnAttempt | Character, str, str]] = [
        (story, story.id, "title")
    ]
    for turn in await session.scalars(select(Turn).where(own).order_by(Turn.number)):
        texts += [(turn, turn.id, "line"), (turn, turn.id, "passage")]
    for attempt in await session.scalars(select(TurnAttempt).join(Turn).where(own)):
        texts.append((attempt, f"{attempt.turn_id}.{attempt.number}", "passage"))
    for character in await session.scalars(select(Character).filter_by(story_id=story.id)):
        texts += [(character, character.id, "name"), (character, character.id, "description")]
    results = [
        (row, name, rewritten(f"{key}.{name}", getattr(row, name))) for row, key, name in texts
    ]
    memory = story.memory or Memory()
    await queries.revise(
        session, story,
        summary=rewritten("summary", memory.summary), cast=rewritten("cast", memory.cast),
        goal=rewritten("goal", memory.goal), note=rewritten("note", memory.note),
        facts=[rewritten("fact", fact) for fact in memory.facts],
    )  # fmt: skip
    changed: dict[Turn, None] = {}
    for row, name, text in results:
        if text != getattr(row, name):
            setattr(row, name, text)
            if isinstance(row, Turn) and not row.undone:
                changed[row] = None
                summaries.outdate(story, row.number)
    return changes, list(changed)
