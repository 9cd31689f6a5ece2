"""/undo and /redo, of a turn, an edit or a replacement."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.buttons import Button, Redo
from bot.jobs.repairs import MAX_REFRESHED, Repair, RepairPayload, RepairRunner
from bot.locale.i18n import _
from bot.storage.tables import Replacement, Story, Turn
from bot.stories import history, messages, queries, replacements, rights, rota, showing, turns


async def _flip(session: AsyncSession, story: Story, replacement: Replacement) -> list[str]:
    """Undo or redo a replacement, and return the ids of the latest turns that changed."""
    before = await history.in_view(session, story.id, story.head_id, story.window)
    await replacements.flip(session, story, replacement)
    after = await history.in_view(session, story.id, story.head_id, story.window)
    changed = [new.id for old, new in zip(before, after, strict=True) if old.text != new.text]
    return changed[-MAX_REFRESHED:]


class UndoPayload(RepairPayload):
    kind = "undo"
    # Whether a bare /undo came for a closed story. Unless its last turn is an ending, the story
    # is only reopened.
    reopens: bool = False
    quiet: bool = False  # whether to say nothing, since the line has moved to a branch


class UndoRunner(RepairRunner[UndoPayload]):
    def buttons(self, outcome: Repair) -> list[Button]:
        redo = Redo(outcome.undone or self.payload.story)
        return [*super().buttons(outcome), (_("Redo"), redo)]

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        payload = self.payload
        done, only_edit = await rights.undoable(session, story, payload.meant(story))
        turn = done if isinstance(done, Turn) and not only_edit else None
        if turn and payload.reopens and not (turn.ending or story.current):
            rights.require_manager(payload.manager)
        else:
            author = rights.author_of(done, only_edit)
            rights.require_author(author, self.job.user_id, payload.manager)
            await self._take_back(session, story, done, only_edit, outcome)
        outcome.answer = _("Undone. Reply to go on from here:")
        if turn and (turn.ending or payload.reopens) and await queries.reopen(session, story):
            outcome.answer = _("Undone, and the story is open again. Reply to go on from here:")
        (last,) = await history.recent(session, story.id, 1)
        outcome.answer += "\n\n" + showing.tail(last.text, 150)

    async def _take_back(
        self, session: AsyncSession, story: Story, done: history.Entry, only_edit: bool,
        outcome: Repair,
    ) -> None:  # fmt: skip
        outcome.undone = done.id
        if isinstance(done, Replacement):
            outcome.refreshed = await _flip(session, story, done)
            story.undone = [*story.undone, done.id]
        elif done.number and not only_edit:
            outcome.message_id = await self.step_back(session, story, done)
            outcome.removed = done.text
        else:  # a sibling takes its place: what it was an edit of, or the opening line alone
            earlier = done.edits if only_edit else await history.bare_sibling(session, done)
            if earlier is None:
                earlier = f"{self.job.id}-0"
                await turns.add_attempt(session, story, done, id=earlier, passage="")
            turns.move(story, earlier)
            await messages.relink(session, story.id, done.id, earlier)
            outcome.refreshed = [earlier]
            story.undone = [*story.undone, done.id]

    async def deliver(self, outcome: Repair) -> None:
        if self.payload.quiet:
            outcome.answer = ""
            outcome.refused = False
        await super().deliver(outcome)


class RedoPayload(RepairPayload):
    kind = "redo"


class RedoRunner(RepairRunner[RedoPayload]):
    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        entry = await rights.redoable(session, story, self.payload.meant(story))
        (last,) = await history.recent(session, story.id, 1)
        rights.require_redoer(entry, last, self.job.user_id, self.payload.manager)
        story.undone = [each for each in story.undone if each != entry.id]
        outcome.answer = _("Redone.")
        if isinstance(entry, Replacement):
            outcome.refreshed = await _flip(session, story, entry)
            return
        if entry.line_id == last.line_id:
            turns.move(story, entry.id)
            await messages.relink(session, story.id, last.id, entry.id)
            outcome.refreshed = [entry.id]
        else:
            story.current &= not entry.ending
            await rota.retake(session, story.id, entry, self.job.id)
            outcome.shown = await turns.redo(session, story, entry, last, self.job.id)
