"""Reads a message whose handler depends on what it means, and then has it routed again.

Such a message is no line of a running story: it answers a ballot, a question of the bot's, or a
story that is put away. So it needs no place in a story's lane.
"""

from bot.jobs import reading
from bot.jobs.runner import Outcome, Payload, Runner, Screened
from bot.storage.tables import Json, Story
from bot.stories import characters, lines, prompts
from engine.api.intents import Intent, Kind
from engine.api.messages import Prompt


class ScreenPayload(Payload):
    kind = "screen"
    update: Json  # the raw Telegram update
    command: str | None
    text: str
    author: str
    story: str | None  # the id of the story that the message may be about
    language: str


class ScreenOutcome(Outcome):
    intent: Intent = Intent.PROSE  # `text` holds the message's retelling


class ScreenRunner(Runner[ScreenPayload, ScreenOutcome]):
    announces_wait = False

    async def run(self) -> ScreenOutcome:
        payload = self.payload
        user = self.job.user_id
        action = lines.marked_action(payload.text)
        text = action or payload.text
        kinds = [Kind.ACTION] if action else list(Kind)
        prompt = Prompt(text)
        speaker = ""
        code = payload.language
        async with self.context.database.begin() as session:
            if payload.story and (story := await session.get(Story, payload.story)):
                prompt = await prompts.next_prompt(session, story, text)
                cast = await characters.cast(session, story, {user: payload.author})
                speaker = cast[user].name if user in cast else ""
                code = story.language or code
        found = await reading.read(self, prompt, code, kinds, speaker=speaker)
        return ScreenOutcome(intent=found.intent or Intent.PROSE, text=found.text)

    async def deliver(self, outcome: ScreenOutcome) -> None:
        payload = self.payload
        screened = Screened(payload.command, payload.text, outcome.intent, outcome.text)
        await self.context.reroute(payload.update, f"{self.job.id}r", screened)
