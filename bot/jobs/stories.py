"""A story's turns, and taking one back. They share the story's lane, and so keep their order."""

from sqlalchemy import delete, update
from sqlalchemy.ext.asyncio import AsyncSession
from telegram import InlineKeyboardMarkup

from bot.delivery.rendering import Text, continuation, describe, inert, keyboard
from bot.i18n import _
from bot.jobs.work import Work, as_outcome
from bot.storage import stories
from bot.storage.tables import Json, Story, Turn
from engine.language import language


class StoryWork(Work):
    """details: `story`, the `author`'s name and their `steering`."""

    async def story(self, session: AsyncSession) -> Story:
        return await session.get_one(Story, self.job.details["story"])

    async def sent(self, session: AsyncSession, message_id: int) -> None:
        await stories.link(session, self.job.details["story"], self.place.chat_id, message_id)
        await session.execute(
            update(Turn).where(Turn.id == self.job.id).values(message_id=self.stream.message_id)
        )

    def buttons(self) -> InlineKeyboardMarkup:
        story = self.job.details["story"]
        return keyboard(
            [
                (_("Go on"), f"on:{story}"),
                (_("Vote"), f"vote:{story}"),
                (_("Undo"), f"undo:{self.job.id}"),
            ]
        )

    async def warm_up(self) -> None:
        """The window has moved. Have the engine read it now, while people are still typing."""
        async with self.shop.database.begin() as session:
            story = await self.story(session)
            text = await stories.in_view(session, story)
        await self.generate(text, {"strength": 0, "max_tokens": 1}, part=9, story=story.id)


def credit(author: str | None, steering: Json) -> Text:
    whose = _("fixed for all") if steering.get("fixed") else author or _("Someone")
    return inert(f"\n\n— {whose}: {describe(steering)}", "italic")


def request_fields(steering: Json) -> Json:
    return {name: value for name, value in steering.items() if name != "fixed"}


class Writing(StoryWork):
    """details also: the `line`, which may be empty, and `ending` for the last passage."""

    async def write(self) -> Json:
        details = self.job.details
        async with self.shop.database.begin() as session:
            story = await self.story(session)
            so_far = await stories.in_view(session, story)
        steering = story.steering or details["steering"]
        line = details["line"]
        lead = language(self.shop.settings.languages[0]).last_words if details.get("ending") else ""

        def show(text: str) -> Text:
            return continuation(line, lead + text if line or lead else text.lstrip())

        prompt = " ".join(filter(None, [so_far, line, lead]))
        outcome = as_outcome(
            await self.generate(prompt, request_fields(steering), show, story=story.id)
        )
        if "text" in outcome:
            outcome["text"] = lead + outcome["text"] if line or lead else outcome["text"].lstrip()
        return outcome | {"steering": steering}

    async def record(self, session: AsyncSession, outcome: Json) -> None:
        """The line is kept even if nothing could be written after it."""
        job = self.job
        turn = Turn(
            id=job.id, author_id=job.user_id, author=job.details["author"],
            line=job.details["line"], passage=outcome.get("text", ""), steering=outcome["steering"],
        )  # fmt: skip
        if turn.text:
            outcome["moved"] = await stories.add_turn(session, await self.story(session), turn)
            outcome["first"] = turn.number == 0

    async def deliver(self, outcome: Json) -> None:
        details = self.job.details
        text = continuation(details["line"], outcome.get("text", ""))
        if "failure" in outcome:
            text += inert("\n\n" * bool(details["line"]) + _(outcome["failure"]), "italic")
        else:
            text += credit(details["author"], outcome["steering"])
        if details.get("ending"):
            return await self.stream.finish(
                text + "\n\n" + _("The end. /export sends the whole story.")
            )
        if outcome.get("first"):
            text += "\n\n" + _(
                "Reply to this message to add a line. I go on with your /topic and /sentiment."
            )
        await self.stream.finish(text, self.buttons())
        if outcome.get("moved"):
            await self.warm_up()


class Undoing(StoryWork):
    """details also: `manager` if the sender may undo anyone's turn, and the `turn` they mean."""

    async def write(self) -> Json:
        return {}

    async def record(self, session: AsyncSession, outcome: Json) -> None:
        details, story = self.job.details, await self.story(session)
        last = await stories.last_turn(session, story.id)
        if last is None or (last.number == 0 and not last.passage):
            outcome["answer"] = _("There is nothing to undo.")
        elif details["turn"] not in (None, last.id):
            outcome["answer"] = _("Only the last passage can be undone.")
        elif last.author_id != self.job.user_id and not details["manager"]:
            outcome["answer"] = _("Only its author, the story's starter or an admin can undo that.")
        else:
            outcome |= {
                "message_id": last.message_id,
                "removed": last.text if last.number else last.passage,
            }
            if last.number:
                await session.execute(delete(Turn).where(Turn.id == last.id))
                story.window = max(1, min(story.window, last.number - 3))
            else:
                last.passage = ""  # the opening stays
            end = (await stories.in_view(session, story))[-150:]
            outcome["answer"] = (
                _("Undone. Reply to go on from here:")
                + "\n\n"
                + ("…" if len(end) == 150 else "")
                + end
            )

    async def deliver(self, outcome: Json) -> None:
        if outcome.get("message_id"):
            await self.place.edit(outcome["message_id"], inert(outcome["removed"], "strikethrough"))
        await self.stream.finish(inert(outcome["answer"]))
