"""/undo and /redo, of a turn, an ending or a revision."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery.buttons import Button, Redo
from bot.jobs.repairs import Repair, RepairPayload, RepairRunner
from bot.locale.i18n import _
from bot.storage.tables import Revision, Story, Turn
from bot.stories import queries, revisions, rights, rota, showing, turns


class UndoPayload(RepairPayload):
    kind = "undo"
    reopens: bool = False  # whether the story had been ended when this was asked for
    quiet: bool = False  # whether the line has moved to a branch, so that there is nothing to say


class UndoRunner(RepairRunner[UndoPayload]):
    payload_type = UndoPayload

    def buttons(self) -> list[Button]:
        return [*super().buttons(), (_("Redo"), Redo(self.payload.story))]

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        done = await rights.undoable(session, story.id, self.payload.turn)
        reopens = self.payload.reopens and isinstance(done, Turn)
        if isinstance(done, Turn) and reopens and not done.ending:
            rights.require_manager(self.payload.manager)  # it was put away with no last passage
        else:
            rights.require_author(done, self.job.user_id, self.payload.manager)
            await self._take_back(session, story, done, outcome)
        outcome.answer = _("Undone. Reply to go on from here:")
        if reopens and not await queries.current(session, story.chat_id, story.thread_id):
            story.current = True
            outcome.answer = _("Undone, and the story is open again. Reply to go on from here:")
        (last,) = await queries.recent(session, story.id, 1)
        outcome.answer += "\n\n" + showing.tail(last.text, 150)

    async def _take_back(
        self, session: AsyncSession, story: Story, done: Turn | Revision, outcome: Repair
    ) -> None:
        if isinstance(done, Revision):
            return outcome.refresh(await revisions.flip(session, story, done))
        outcome.strike(done)
        if done.number:
            await turns.undo(session, story, done)
            await rota.give_back(session, story.id, done.author_id if done.author else None)
        else:  # of the first turn, the opening line stays
            outcome.kept, outcome.removed = done.line, done.passage
            undone = Revision(id=self.job.id, author_id=done.author_id, undone=True)
            await revisions.edit(session, story, done, undone, None)

    async def deliver(self, outcome: Repair) -> None:
        if self.payload.quiet:
            outcome.answer, outcome.refused = "", False
        await super().deliver(outcome)


class RedoPayload(RepairPayload):
    kind = "redo"


class RedoRunner(RepairRunner[RedoPayload]):
    payload_type = RedoPayload

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        undone = await rights.redoable(session, story.id)
        rights.require_author(undone, self.job.user_id, self.payload.manager)
        if isinstance(undone, Revision):
            outcome.refresh(await revisions.flip(session, story, undone))
            outcome.answer = _("Redone.")
            return
        if undone.ending:
            rights.require_manager(self.payload.manager)
            story.current = False
        await turns.redo(session, story, undone)
        if undone.author_id and undone.author:
            await rota.take(session, story.id, undone.author_id, undone.author, self.job.id)
        outcome.shown = undone.id
