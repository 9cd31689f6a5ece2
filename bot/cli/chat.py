"""`steerbot chat`: the bot, with a terminal in Telegram's place."""

import sys
from collections.abc import Callable, Coroutine
from typing import Any
from uuid import uuid4

from telegram.ext import ExtBot

from bot.app.application import App, create_app
from bot.cli.lines import read_lines
from bot.cli.people import HELP, People, ReplyTargets
from bot.cli.screen import FIRST_ID, Screen
from bot.core.settings import AllowList, Settings
from bot.core.tasks import race
from bot.jobs.rounds import RoundRunner
from bot.jobs.votes import PollRunner
from bot.storage import offers
from bot.stories import messages, queries


class Terminal:
    def __init__(self, app: App, screen: Screen) -> None:
        self.app = app
        self.people = People(screen)

    async def act(self, line: str) -> None:
        """Handle one typed line, and return once the bot has answered."""
        if update := self.people.act(line, await _reply_targets(self.app, self.people)):
            await self.app.handle(update | {"update_id": 0}, uuid4().hex, lambda: None)
            await self.app.services.jobs.settled()


async def with_terminal(
    settings: Settings, use: Callable[[Terminal], Coroutine[Any, Any, None]]
) -> None:
    """Run the bot, open to everyone and printing its answers, until `use` returns."""
    screen = Screen(settings.data_dir / "downloads", sys.stdout.isatty())
    bot: ExtBot[None] = ExtBot("0:terminal", request=screen, get_updates_request=screen)
    settings = settings.model_copy(update={"allow": AllowList(everyone=True), "rate": 1e9})
    async with create_app(settings, bot, FIRST_ID) as app, bot:
        try:
            await race(app.background(), use(Terminal(app, screen)))
        finally:
            await app.services.jobs.drop(lambda _: True)  # no one is left to answer


async def converse(terminal: Terminal) -> None:
    """Pass each line of standard input to the bot, until the input ends."""
    app, people = terminal.app, terminal.people
    interactive = sys.stdin.isatty()

    def prompt() -> None:
        if interactive:
            place = " in the group" if people.in_group else ""
            print(f"{people.name}{place}> ", end="", flush=True)

    if interactive:
        print("Loading the model…", flush=True)
        await app.services.engine.ready.wait()  # else its progress bar overwrites the prompt
        print(f"\n{HELP}")
        await terminal.act("/start")
    prompt()
    async for line in read_lines(sys.stdin.fileno()):
        if line is None:
            print("That is not text in a known encoding.", file=sys.stderr)
        elif line.strip():
            await terminal.act(line.strip())
        prompt()
    for runner in app.services.jobs.runners(lambda _: True):
        if isinstance(runner, PollRunner):  # lines may be queued behind an open vote
            runner.wake(close=True)
    await app.services.jobs.settled()
    print(end="\n" if interactive else "")


async def _reply_targets(app: App, people: People) -> ReplyTargets:
    chat_id, newest = people.chat_id, people.newest
    async with app.services.database.begin() as session:
        story = await queries.current(session, chat_id, None)
        shown = await messages.newest(session, story.id) if story else 0
        asked = await offers.of_message(session, chat_id, newest)
    is_asked = asked and asked.awaited and (asked.shared or asked.user_id == people.user["id"])
    for runner in app.services.jobs.runners(lambda job: job.chat_id == chat_id):
        if isinstance(runner, RoundRunner) and runner.is_open:  # so that a line is a guess
            return ReplyTargets(story=shown, question=runner.stream.message_id or 0)
    return ReplyTargets(story=shown, question=newest if is_asked else 0)
