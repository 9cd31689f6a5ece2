"""Turns typed lines into the updates that Telegram would send."""

import os
import re
import sys
import time
import zlib
from uuid import uuid4

from sqlalchemy import func, select
from telegram.ext import ExtBot

from bot.app.application import App, create_app
from bot.app.router import route
from bot.cli.lines import read_lines
from bot.cli.screen import FIRST_ID, Json, Screen, buttons, chat
from bot.core.settings import AllowList, Settings
from bot.core.tasks import race
from bot.jobs.votes import PollRunner
from bot.storage.tables import Story, StoryMessage

_HELP = (
    ":1, :2 … press a button, and so does its label, as in :again\n"
    ":reply TEXT replies to the story, which adds a line\n"
    ":group moves to a group, where every line is such a reply, and :private moves back\n"
    ":as NAME speaks as someone else. Ctrl-D leaves.\n"
)


class _People:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.name, self.in_group = "You", False

    @property
    def user(self) -> Json:
        number = FIRST_ID + 1 + zlib.crc32(self.name.casefold().encode())
        return {
            "id": number,
            "is_bot": False,
            "first_name": self.name,
            "language_code": os.environ.get("LANG", "en"),
        }

    @property
    def chat_id(self) -> int:
        return -FIRST_ID if self.in_group else int(self.user["id"])

    def act(self, line: str, story_message: int | None) -> Json | None:
        """The update that this line stands for, unless it only changes who is speaking."""
        word, _, rest = line.partition(" ")
        match word.casefold():
            case ":as" if rest.strip():
                self.name = rest.strip()
            case ":group" | ":private":
                self.in_group = word.casefold() == ":group"
            case ":reply" if rest.strip():
                return self._say(rest, story_message, reply=True)
            case _ if re.match(r":\w", line):
                return self._press(line[1:].casefold())
            case _:
                return self._say(line, story_message, reply=self.in_group)
        return None

    def _here(self) -> list[Json]:
        return [
            each for each in reversed(self._screen.messages) if each["chat"]["id"] == self.chat_id
        ]

    def _say(self, text: str, story_message: int | None, *, reply: bool) -> Json | None:
        message = {"message_id": next(self._screen.ids), "date": int(time.time()), "text": text}
        message |= {"chat": chat(self.chat_id), "from": self.user}
        if command := re.match(r"/\w+(@\w+)?", text, re.ASCII):
            message["entities"] = [{"type": "bot_command", "offset": 0, "length": command.end()}]
        elif reply and story_message:
            message["reply_to_message"] = {
                "message_id": story_message,
                "date": 1,
                "chat": message["chat"],
            }
        elif reply:
            print("There is no story here to add that to. /story starts one.\n", flush=True)
            return None
        return {"message": message}

    def _press(self, typed: str) -> Json | None:
        message = next((each for each in self._here() if buttons(each)), None)
        for number, button in enumerate(buttons(message) if message else [], 1):
            if typed in (str(number), button["text"].casefold().removeprefix("✓ ")):
                query = {"id": "0", "from": self.user, "chat_instance": "0", "message": message}
                return {"callback_query": query | {"data": button["callback_data"]}}
        print(f"There is no such button.\n{_HELP}", flush=True)
        return None


async def converse(settings: Settings) -> None:
    screen = Screen(settings.data_dir / "downloads", sys.stdout.isatty())
    bot: ExtBot[None] = ExtBot("0:terminal", request=screen, get_updates_request=screen)
    settings = settings.model_copy(update={"allow": AllowList(everyone=True), "rate": 1e9})
    async with create_app(settings, bot, FIRST_ID) as app, bot:
        try:
            await race(app.background(), _read(app, screen))
        finally:
            await app.services.jobs.drop(lambda _: True)  # no one is left to answer


async def _read(app: App, screen: Screen) -> None:
    people, interactive = _People(screen), sys.stdin.isatty()

    async def act(line: str) -> None:
        current = (StoryMessage.chat_id == people.chat_id) & Story.current
        async with app.services.database.begin() as session:
            latest = await session.scalar(
                select(func.max(StoryMessage.message_id)).join(Story).where(current)
            )
        if update := people.act(line, latest):
            await route(app.services, update | {"update_id": 0}, uuid4().hex, lambda: None)
            await app.services.jobs.settled()

    def prompt() -> None:
        if interactive:
            print(f"{people.name}{' in the group' * people.in_group}> ", end="", flush=True)

    if interactive:
        print("Loading the model…", flush=True)
        await app.services.engine.ready.wait()  # or its progress bar would run over the prompt
        print(f"\n{_HELP}")
        await act("/start")
    prompt()
    async for raw in read_lines(sys.stdin.fileno()):
        if line := raw.decode("utf-8-sig", "replace").strip():
            await act(line)
        prompt()
    for runner in app.services.jobs.runners(lambda _: True):
        if isinstance(runner, PollRunner):  # lines may be waiting behind it
            runner.wake(close=True)
    await app.services.jobs.settled()
    print(end="\n" * interactive)
