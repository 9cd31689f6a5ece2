"""`steerbot generate`: one continuation, or a stream of them as JSON Lines."""

import asyncio
import json
import math
from dataclasses import fields, replace
from typing import Any

from rich.console import Console
from rich.text import Text

from bot.engines.local import LocalEngine
from bot.i18n import find_named
from bot.lines import read_lines
from bot.settings import Settings
from bot.shading import RAISED, words_of
from bot.tasks import until_first_ends
from bot.topics import read_topic
from engine.errors import InputError, choose
from engine.messages import Chunk, Done, Failed, Request
from engine.topics import OFF, spell

_INTERNAL = ("id", "define", "story", "explain", "alone")
_FIELDS = [field.name for field in fields(Request) if field.name not in _INTERNAL]
_LINES_AHEAD = 64


def _as_in_chat(request: Request, engine: LocalEngine) -> Request:
    """The request with names that only the bot knows, such as Russian ones, put as the engine's."""
    topic = spell(read_topic(request.topic, request.bags or (), engine.settings.languages))
    sentiment = find_named(request.sentiment or "", [*engine.sentiments, OFF])
    return replace(request, topic=topic, sentiment=sentiment or request.sentiment)


async def generate_one(settings: Settings, request: Request, *, why: bool) -> None:
    engine = LocalEngine(settings)
    request = _as_in_chat(request, engine)

    async def stream(request: Request, show: bool) -> Done:
        printed = 0  # after a crash, the chunks start again
        async for event in engine.generate(request):
            if isinstance(event, Failed):
                raise InputError(event.reason)
            if isinstance(event, Chunk) and show:
                print(event.text[printed - event.offset :], end="", flush=True)
                printed = max(printed, event.offset + len(event.text))
        assert isinstance(event, Done)
        return event

    async def write() -> None:
        done = await stream(request, not why)
        if why:
            _print_shaded(await stream(replace(request, explain=done.text), False))
        print()

    await until_first_ends(engine.supervise(), write())


def _print_shaded(explained: Done) -> None:
    """In colour on a terminal. Elsewhere, each raised word is followed by its factor."""
    console = Console()
    for word in words_of(explained):
        if console.is_terminal:
            style = "black on rgb({},{},{})".format(*word.colour) if word.lift > RAISED / 2 else ""
            gap = word.text.removesuffix(word.text.lstrip())
            console.print(Text(gap) + Text(word.text.lstrip(), style), end="", soft_wrap=True)
        else:
            print(
                word.text + (f"[×{math.exp(word.lift):.0f}]" if word.lift > RAISED else ""), end=""
            )
    for name, scores in explained.scores.items():
        every = math.ceil(len(scores) / 60)
        print(
            f"\n{name:>10} {''.join('▁▂▃▄▅▆▇█'[round(7 * score)] for score in scores[::every])}",
            end="",
        )


async def generate_batch(settings: Settings, descriptor: int, defaults: dict[str, Any]) -> bool:
    """Whether every line succeeded. `defaults` fills the fields that a line leaves out."""
    engine = LocalEngine(settings)
    answers: asyncio.Queue[asyncio.Task[dict[str, Any]] | None] = asyncio.Queue(_LINES_AHEAD)

    async def start_each() -> None:
        async with asyncio.TaskGroup() as tasks:
            number = 0
            async for line in read_lines(descriptor):
                number += 1
                if line.decode("utf-8-sig", "replace").strip():
                    await answers.put(tasks.create_task(_answer(engine, number, line, defaults)))
            await answers.put(None)
            await asyncio.Event().wait()  # until the last answer is printed

    async def print_each() -> bool:
        succeeded = True
        while task := await answers.get():
            answer = await task
            succeeded &= "error" not in answer
            print(json.dumps(answer), flush=True)
        return succeeded

    return bool(await until_first_ends(engine.supervise(), start_each(), print_each()))


def parse_line(number: int, line: bytes, defaults: dict[str, Any]) -> Request:
    try:
        given = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"This is not JSON ({getattr(error, 'msg', error)}).") from None
    if not isinstance(given, dict):
        raise InputError('A line must be an object, such as {"prompt": "The kitten"}.')
    values = {
        choose("field", name, _FIELDS): value for name, value in given.items() if value is not None
    }
    if "prompt" not in values:
        raise InputError("prompt is missing.")
    return Request(str(number), **(defaults | values))


async def _answer(
    engine: LocalEngine, number: int, line: bytes, defaults: dict[str, Any]
) -> dict[str, Any]:
    try:
        request = _as_in_chat(parse_line(number, line, defaults), engine)
        last = [event async for event in engine.generate(request)][-1]
    except InputError as error:
        last = Failed(str(number), str(error))
    if isinstance(last, Done):
        seconds = round(last.seconds, 2)
        return {
            "prompt": request.prompt,
            "text": last.text,
            "tokens": last.tokens,
            "seconds": seconds,
        }
    assert isinstance(last, Failed)
    return {"error": f"Line {number}: {last.reason}"}
