"""/replace: changes a name or a phrase throughout a story."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.jobs.repairs import MAX_REFRESHED, Repair, RepairPayload, RepairRunner
from bot.locale.i18n import _
from bot.storage.tables import Replacement, Story
from bot.stories import replacements
from engine.api.errors import InputError


class ReplacePayload(RepairPayload):
    kind = "replace"
    old: str
    new: str


class ReplaceRunner(RepairRunner[ReplacePayload]):
    adds_text = True

    async def run(self) -> Repair:
        """Find the affected turns here, since a scan in `record` would block other writes."""
        old, new = self.payload.old, self.payload.new
        async with self.context.database.begin() as session:
            story = await self.story(session)
        try:
            changed = await replacements.affected(self.context.database, story, old, new)
        except InputError as error:
            return Repair(answer=str(error), refused=True)
        answer = _("“{old}” is now “{new}” throughout the story.", old=old, new=new)
        if not new:
            answer = _("“{old}” is gone from the story.", old=old)
        if len(changed) > MAX_REFRESHED:
            answer += " " + _("Older messages stay as they were, but the export has it.")
        return Repair(refreshed=changed[:MAX_REFRESHED], answer=answer)

    async def repair(self, session: AsyncSession, story: Story, outcome: Repair) -> None:
        old, new = self.payload.old, self.payload.new
        made = Replacement(id=self.job.id, author_id=self.job.user_id, old=old, new=new)
        await replacements.add(session, story, made, changes_turns=bool(outcome.refreshed))
