"""Reads a message whose handler depends on what it means, and then has it routed again.

Such a message is no line of a running story: it answers a ballot, a question of the bot's, or a
story that is put away. So it needs no place in a story's lane.
"""

from sqlalchemy import select

from bot.jobs import reading
from bot.jobs.runner import Outcome, Payload, Runner, Screened
from bot.storage.tables import Json, Story
from bot.stories import characters, lines, prompts
from engine.api.intents import Intent, Kind
from engine.api.messages import Prompt


class ScreenPayload(Payload):
    kind = "screen"
    update: Json  # as Telegram sent it
    command: str | None
    text: str
    author: str
    story: str | None  # that it may be about
    language: str


class Verdict(Outcome):
    intent: Intent = Intent.PROSE  # and `text` is its retelling


class ScreenRunner(Runner[ScreenPayload, Verdict]):
    payload_type, outcome_type = ScreenPayload, Verdict

    @property
    def announces_wait(self) -> bool:
        return False

    async def run(self) -> Verdict:
        payload, user = self.payload, self.job.user_id
        action = lines.marked_action(payload.text)
        text, kinds = (action, [Kind.ACTION]) if action else (payload.text, list(Kind))
        prompt, speaker, code = Prompt(text), "", payload.language
        async with self.context.database.begin() as session:
            if story := await session.scalar(select(Story).where(Story.id == payload.story)):
                prompt = await prompts.next_prompt(session, story, text)
                cast = await characters.cast(session, story, {user: payload.author})
                speaker = cast[user].name if user in cast else ""
                code = story.language or code
        found = await reading.read(self, prompt, code, kinds, speaker=speaker)
        return Verdict(intent=found.intent or Intent.PROSE, text=found.text)

    async def deliver(self, outcome: Verdict) -> None:
        payload = self.payload
        screened = Screened(payload.command, payload.text, outcome.intent, outcome.text)
        await self.context.reroute(payload.update, f"{self.job.id}r", screened)
