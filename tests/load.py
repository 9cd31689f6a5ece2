"""A seeded run of load and faults against the local Bot API server: `python -m tests.load`.

The tests run a short form of it. Every request carries its own number and its chat's.
"""

import argparse
import asyncio
import json
import random
import re
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import psutil
from sqlalchemy import select

from bot.cli.waits import THINKING_SECONDS, time_waits
from bot.core.settings import Settings
from bot.storage.database import open_database
from bot.storage.tables import Job, JobState, Turn
from tests import abuses, load_games, servers
from tests.bot.game import reading
from tests.clock import Clock
from tests.conftest import SMALL_MODEL, STEERBOT
from tests.processes import Processes
from tests.telegram_server.odd_updates import CHATS, odd_update
from tests.telegram_server.people import Telegram, is_final
from tests.telegram_server.server import TOKEN, until

FORGOTTEN = 800_000


@dataclass
class Shape:
    requests: int = 2000
    chats: int = 200
    kills: int = 50
    failure_rate: float = 0.05
    per_second: float = 10
    seed: int = 0
    abuses: bool = True
    games: int = 100  # of `load_games.py`, beside the requests


@dataclass
class Outcome:
    lost: int = 0
    doubled_turns: int = 0
    misdelivered: int = 0
    apologies: Counter = field(default_factory=Counter)  # by their text
    failed_games: list = field(default_factory=list)  # each one's kind, and its check's count
    odd_updates: int = 0
    leaks: int = 0  # of the token or a text into the output, and of what is forgotten into a file
    repeated_messages: int = 0
    kills: Counter = field(default_factory=Counter)
    share_of_429: float = 0
    resident: list = field(default_factory=list)  # the bot's megabytes, along the run

    @property
    def has_faults(self):
        counts = self.lost, self.doubled_turns, self.misdelivered, self.apologies, self.leaks
        return any(counts) or bool(self.failed_games)


def tiny_model(folder):
    from tests.engine.conftest import save_random_model  # which loads torch

    return save_random_model(folder, "gpt2")


async def run(shape, processes, broker):
    """Every fourth chat is a group that writes a story. The others are private."""
    telegram, generator, outcome = processes.telegram, random.Random(shape.seed), Outcome()
    workers = [await processes.worker() for _ in range(2 if broker else 0)]
    # All but the strangers among the abuses are let in.
    welcome = [*range(-shape.chats, shape.chats + 1), *CHATS, FORGOTTEN]
    welcome += range(load_games.FIRST_CHAT, load_games.FIRST_CHAT + shape.games)
    processes.settings["allow"] = ",".join([*map(str, welcome), abuses.ALLOWED])
    bot = await processes.bot()
    chats = [-number if number % 4 == 0 else number for number in range(1, shape.chats + 1)]
    asked, openings = {}, {}
    floods = [
        await abuse(await abuses.Scene(telegram, n).begin())
        for n, abuse in enumerate(abuses.ABUSES)
        if shape.abuses
    ]
    floods = dict(zip(generator.sample(range(shape.requests), len(floods)), floods, strict=True))
    for line in ("/bag hushhush tea, cake", "A hushhush diary", "/story A hushhush tale"):
        await telegram.ask(FORGOTTEN, line)
    for line in ("/story A public tale", "/fix"):
        await telegram.ask(FORGOTTEN, line, -FORGOTTEN)
    telegram.failure_rate = shape.failure_rate

    async def kill():
        nonlocal bot
        victim = generator.choice(
            ["bot", "engine", "worker", "broker"] if broker else ["bot", "engine"]
        )
        index = generator.randrange(2)
        if victim == "bot":
            await bot.stop(signal.SIGKILL)
            bot = await processes.bot(wait=False)
        elif victim == "worker":
            await workers[index].stop(signal.SIGKILL)
            workers[index] = await processes.worker()
        elif victim == "engine":
            # Only one that has worked for a while. Five deaths in a row while loading rightly stop
            # the bot, and five on the same request look like that request's fault.
            parent = workers[index] if broker else bot
            await parent.says("engine is ready", parent.output.count("engine stopped") + 1)
            await asyncio.sleep(5 if processes.program else 0.5)
            stops = parent.output.count("engine stopped")
            (await parent.engine()).kill()
            await parent.says("engine stopped", stops + 1)
        else:
            broker.kill()
            broker.start()
        outcome.kills[victim] += 1

    kills = set(generator.sample(range(shape.requests), shape.kills))
    game_starts = set(generator.sample(range(shape.requests), shape.games))
    games = []
    for number in range(shape.requests):
        chat = chats[number % len(chats)]
        text = f"This is request {number} of chat {abs(chat)} and"
        if chat > 0:
            message = telegram.send(chat, text)
        elif chat not in openings:
            message = telegram.command(10_000 - chat, f"/story {text}", chat)
            openings[chat] = {
                "message_id": message,
                "date": 1,
                "chat": {"id": chat, "type": "supergroup"},
            }
        else:
            message = telegram.send(
                generator.randrange(20_000, 20_300), text, chat, reply_to_message=openings[chat]
            )
        asked[number] = (chat, message)
        if telegram.specification and number % 4 == 0:
            telegram.deliver(*odd_update(telegram.specification, generator))
            outcome.odd_updates += 1
        if number in floods:
            floods[number]()
        if number in game_starts:
            game = load_games.GAMES[len(games) % len(load_games.GAMES)]
            games.append((game.__name__, game(telegram, load_games.FIRST_CHAT + len(games))))
        if number in kills:
            await kill()
        if not shape.kills and number % (shape.requests // 10) == shape.requests // 10 - 1:
            outcome.resident.append(round(psutil.Process(bot.pid).memory_info().rss / 2**20))
        await asyncio.sleep(generator.expovariate(shape.per_second))

    def answers(chat, message):
        texts = [each["text"] for each in telegram.answers(chat, message) if is_final(each)]
        # The guard of a random model refuses some of its noise, and that is an answer too.
        return [text for text in texts if text.startswith("This is request") or "offensive" in text]

    waiting, progressed = list(asked.values()), time.monotonic()
    while waiting and time.monotonic() < progressed + 120:
        await asyncio.sleep(len(waiting) / 500 + 0.1)
        before, waiting = waiting, [place for place in waiting if not answers(*place)]
        progressed = progressed if waiting == before else time.monotonic()
    settings = Settings(
        data_dir=processes.data_dir, database_url=processes.settings.get("database_url")
    )
    outcome.failed_games = await failed_games(settings, games)
    telegram.send(FORGOTTEN, "/forget confirm")
    await until(
        lambda: any("forgotten" in m["text"] for m in telegram.messages[FORGOTTEN].values())
    )
    files = [path.read_bytes() for path in processes.data_dir.rglob("*") if path.is_file()]
    outcome.leaks = sum(b"hushhush" in content for content in files)
    outcome.leaks += sum(
        map(processes.output.count, (TOKEN.partition(":")[2], "hushhush", "This is request"))
    )
    async with open_database(settings.database) as database, database() as session:
        lines = await session.scalars(select(Turn.line).where(Turn.line.startswith("This is")))
        turns = Counter(int(line.split()[3]) for line in lines)
    for number, (chat, message) in asked.items():
        texts = answers(chat, message)
        outcome.lost += not texts or (chat < 0 and not turns[number])
        outcome.doubled_turns += turns[number] > 1
        outcome.repeated_messages += len(texts) > 1
        outcome.apologies.update(
            each["text"] for each in telegram.answers(chat, message) if "Sorry" in each["text"]
        )
    for _, params in telegram.calls:
        named = re.findall(r"of chat (\d+)", params.get("text") or "")
        outcome.misdelivered += any(int(each) != abs(params["chat_id"]) for each in named)
    limited = sum(error.code == 429 for _, error in telegram.errors)
    outcome.share_of_429 = limited / (len(telegram.calls) + len(telegram.errors))
    return outcome


async def failed_games(settings, games):
    """Return the games whose check does not come to 1, once none has finished for a minute."""
    progressed = time.monotonic()
    async with reading(settings.data_dir, settings.database_url) as rows:
        failed = []
        while games and time.monotonic() < progressed + 60:
            await asyncio.sleep(0.5)
            async with rows.database() as session:
                counts = [await check(session) for _, check in games]
            failed = [(name, n) for (name, _), n in zip(games, counts, strict=True) if n != 1]
            progressed = time.monotonic() if 1 in counts else progressed
            games = [game for game, n in zip(games, counts, strict=True) if n != 1]
    return failed


async def waited(telegram, user, text):
    start = time.perf_counter()
    asked = telegram.send(user, text)
    while not any(map(is_final, telegram.answers(user, asked))):
        await asyncio.sleep(0.002)
    return time.perf_counter() - start


async def fairness(processes):
    """/settings on an idle bot and under a full queue, and a text beside another's flood."""
    telegram, users = processes.telegram, iter(range(1000, 9000))
    await (await processes.bot()).says("engine is ready")

    async def probe(text, times):
        seconds = []
        for _ in range(times):
            seconds.append(await waited(telegram, next(users), text))
            await asyncio.sleep(0.2)
        return seconds

    idle, alone = await probe("/settings", 60), await probe("The kitten", 7)
    for number in range(500):
        telegram.send(1, f"This is flood number {number} and")
    flooded = await probe("The kitten", 7)
    print(f"A text: {median(flooded):.2f} s beside a flood of 500, {median(alone):.2f} s alone")

    numbers = count()

    def send(times):
        for number in islice(numbers, times):
            telegram.send(100_000 + number % 500, f"This is request {number} and")

    def said(words):
        return sum(words in sent["text"] for sent in telegram.called("sendMessage"))

    async def keep_full():
        """A new text is sent for each that has been written."""
        written = said("This is")
        while True:
            await asyncio.sleep(1)
            before, written = written, said("This is")
            send(written - before)

    while not said("too much"):
        send(100)
        await until(lambda: not telegram.updates)
        await telegram.ask(next(users), "/help")
    filling = asyncio.create_task(keep_full())
    await asyncio.sleep(15)
    full = await probe("/settings", 60)
    filling.cancel()
    idle, full = (quantiles(seconds, n=20)[-1] for seconds in (idle, full))
    print(
        f"/settings, p95: {full:.3f} s with the queue full, {idle:.3f} s idle, {full / idle:.2f}×"
    )


async def abuse(processes):
    """How long another person in the group waits after each abuse, and with none."""
    telegram = processes.telegram
    await (await processes.bot(allow=abuses.ALLOWED)).says("engine is ready")
    for number, each in enumerate(abuses.ABUSES):
        scene = await abuses.Scene(telegram, number).begin()
        flood = await each(scene)

        async def seconds(asked, scene=scene):
            start = time.perf_counter()
            await telegram.answer(scene.group, asked)
            return time.perf_counter() - start

        alone = await seconds(scene.line())
        await asyncio.sleep(20)  # until the group's rate limit has its whole burst again
        flood()
        asked = telegram.command(scene.other, "/settings", scene.group), scene.line()
        settings, line = await asyncio.gather(*map(seconds, asked))
        print(
            f"{each.__name__}: /settings {settings:.1f} s, a line {line:.1f} s, alone {alone:.1f} s"
        )
        for place in (scene.abuser, scene.group):
            telegram.command(scene.abuser, "/stop", place)


async def scaling(processes):
    """Requests a second from one worker and from two, each held to a core."""
    telegram, users, rates = processes.telegram, iter(range(1000, 9000)), []
    await processes.bot()

    async def written(texts):
        asked = [(user, telegram.send(user, "The kitten")) for user in islice(users, texts)]
        for place in asked:  # one at a time, since waiting takes processor time too
            await until(lambda place=place: telegram.answers(*place), 600)

    for core in range(2):
        await (await processes.worker(["taskset", "-c", str(core)])).says("engine is ready")
        await asyncio.sleep(2)
        await written(16 * (core + 1))  # to warm up
        start, texts = time.perf_counter(), 48 * (core + 1)
        await written(texts)
        rates.append(texts / (time.perf_counter() - start))
    print(
        f"Requests a second: {rates[1]:.2f} from two workers, {rates[0]:.2f} from one, "
        f"{rates[1] / rates[0]:.2f}×"
    )


async def waits(processes):
    """What `steerbot bench --waits` times, through the Bot API."""
    telegram = processes.telegram
    await (await processes.bot(rate=1000)).says("engine is ready")
    async with open_database(Settings(data_dir=processes.data_dir).database) as database:

        async def send(text):
            telegram.send(1, text)
            calls = len(telegram.calls)
            await until(
                lambda: any(name[:4] in ("send", "edit") for name, _ in telegram.calls[calls:])
            )
            while True:
                async with database.begin() as session:
                    busy = (Job.state != JobState.DELIVERED) & (Job.user_id == 1)
                    if not await session.scalar(select(Job.id).where(busy, Job.kind != "poll")):
                        return
                await asyncio.sleep(0.1)

        async for row in time_waits(send, database, THINKING_SECONDS):
            print(row, flush=True)


@asynccontextmanager
async def stage(data, **settings):
    specification = json.loads((data / "telegram/botapi.json").read_bytes()) if data else None
    with TemporaryDirectory() as folder:
        async with Telegram(
            Clock(Path(folder) / "clock", speed=1), specification
        ).running() as telegram:
            processes = Processes(telegram, Path(folder), STEERBOT, **settings)
            try:
                yield processes
            finally:
                await processes.close()


async def main(part, model, data, sqlite):
    if alone := {"fairness": fairness, "abuse": abuse, "waits": waits}.get(part):
        async with stage(data, model=model) as processes:
            return await alone(processes)
    with ExitStack() as stack:
        broker, settings = None, {"model": model}
        if part == "scaling" or not sqlite:
            broker = servers.Broker()
            stack.callback(broker.kill)
            settings["queue_url"] = broker.url
        if not sqlite:
            settings["database_url"] = stack.enter_context(servers.postgresql())()
        if part != "scaling":
            settings["model"] = tiny_model(Path(stack.enter_context(TemporaryDirectory())))
        async with stage(data, **settings) as processes:
            if part == "scaling":
                return await scaling(processes)
            shape = Shape() if part == "faults" else Shape(kills=0, failure_rate=0, abuses=False)
            print(outcome := await run(shape, processes, broker))
            if outcome.has_faults:  # the logs go with the processes, so show what they say of it
                telling = r"(?m)^\d{4}-.*(?:engine|set aside|listening).*"
                print(*re.findall(telling, processes.output), sep="\n")
    if outcome.has_faults:
        sys.exit("The load run failed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.load")
    parser.add_argument(
        "part", choices=["faults", "limits", "fairness", "abuse", "scaling", "waits"]
    )
    parser.add_argument("--data", type=Path, help="the public data, to make odd updates from")
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL and workers")
    parser.add_argument("--model", default=SMALL_MODEL, help="for all but faults and limits")
    asyncio.run(main(**vars(parser.parse_args())))
