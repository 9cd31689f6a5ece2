"""Measures what a long story costs the bot: `python -m tests.long_story [DATABASE_URL]`.

A real bot process plays two stories over HTTP, with the scripted engine. Their lines alternate, so
that both meet the same machine. Each figure is the bot process's own processor time.
"""

import asyncio
import random
import sys
from itertools import accumulate
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil
from sqlalchemy import select

from bot.core.settings import Settings
from bot.storage.database import open_database
from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from engine.api.memory import Memory
from tests.bot.game import Game, reading
from tests.clock import Clock
from tests.processes import Processes
from tests.telegram_server.people import Telegram

LENGTHS, LINES, IN_VIEW = (100, 10_000), 41, 24
_RANDOM = random.Random(0)
_WORDS = ["".join(_RANDOM.choices("aeioubdklmnprst", k=6)) for _ in range(20_000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def sentence():
    return " ".join(_RANDOM.choices(_WORDS, cum_weights=_ZIPF, k=11)).capitalize() + "."


async def lengthen(database, chat, length):
    async with database.begin() as session:
        story = await session.scalar(select(Story).filter_by(chat_id=chat))
        opening = story.head_id
        memory = story.memory = Memory(summary=" ".join(sentence() for _ in range(8)))
        for number in range(1, length):
            key, passage = f"{chat}-{number}", "".join(" " + sentence() for _ in range(4))
            turn = Turn(
                id=key, line_id=key, story_id=story.id, tree_id=story.id, opening_id=opening,
                parent_id=story.head_id, number=number, attempt=0, replacements=0,
                author_id=chat, author="Ann", line=sentence(), passage=passage, memory=memory,
                steering=SteeringSettings(), window=max(1, number - IN_VIEW),
            )  # fmt: skip
            session.add(turn)
            story.head_id = key
        story.window = length - IN_VIEW


async def measure(game, process, database):
    async def cost(action):
        before = sum(process.cpu_times()[:2])
        await action
        return 1000 * (sum(process.cpu_times()[:2]) - before)

    async def stored():
        return (await game.rows("SELECT sum(length(line || passage)) FROM turns"))[0][0]

    for chat in LENGTHS:
        await game.at(chat).send(chat, "/story The kitten")
        await lengthen(database, chat, chat)
    lines = {chat: [] for chat in LENGTHS}
    for _ in range(LINES):
        for chat, costs in lines.items():
            costs.append(await cost(game.at(chat).send(chat, sentence())))
    print("| Turns | First line | Later: mean | median | /replace | Branch | Characters added |")
    for chat, (first, *later) in lines.items():
        own, before = game.at(chat), await stored()
        replacing = await cost(own.send(chat, f"/replace {_WORDS[0]} -> kitten"))
        stray = await own.reply(chat, "Or not.", own.messages[-5])
        branching = await cost(own.press(chat, stray, "Branch"))
        figures = (first, sum(later) / len(later), median(later), replacing, branching)
        print(
            f"| {chat} |", *(f"{each:.0f} ms |" for each in figures), f"{await stored() - before} |"
        )
    short, long = (sum(costs[1:]) for costs in lines.values())
    print(f"A line costs {long / short:.2f} times as much in the long story.")


async def main(database_url=None):
    with TemporaryDirectory() as name:
        folder = Path(name)
        async with Telegram(Clock(folder / "clock", speed=1)).running() as telegram:
            chosen = {"database_url": database_url} if database_url else {}
            processes, url = (
                Processes(telegram, folder),
                Settings(data_dir=folder, **chosen).database,
            )
            try:
                bot = await processes.bot(**chosen)
                async with reading(folder, database_url) as rows, open_database(url) as database:
                    await measure(Game(telegram, rows, 0), psutil.Process(bot.pid), database)
            finally:
                await processes.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
