"""Starts the engine as a child process, talks to it, and replaces it if it dies or hangs."""

import asyncio
import logging
import sys
from asyncio.subprocess import PIPE, Process
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from signal import SIGKILL

from bot.core import clock, metrics
from bot.core.settings import Settings
from bot.core.tasks import race
from bot.engine_client.base import (
    CRASHED,
    EngineClient,
    failed_self_check,
    summary,
    unfit_languages,
)
from engine.api import messages
from engine.api.errors import InputError
from engine.api.messages import Abort, AnyRequest, Chunk, Event, Failed, Fatal, Ready, Result

log = logging.getLogger(__name__)

ENGINE_COMMAND = [sys.executable, "-P", "-m", "engine.serving.process"]
_MAX_FAILED_STARTS = 5
# How often the engine may die with one request alone in it, before that request is failed. A kill
# comes from a person or from a lack of memory, so it is weaker evidence than a crash or a hang.
_MAX_DEATHS = {"crashed": 2, "killed": 5}


class LocalClient(EngineClient):
    def __init__(
        self, settings: Settings, more_heads: Path | None = None, *, recheck: bool = False
    ) -> None:
        """With `recheck`, the engine repeats the self-check of its model's first start."""
        super().__init__(settings)
        self.settings = settings
        self._recheck = recheck
        self._folders = [settings.heads_dir, *([more_heads] if more_heads else [])]
        self._process: Process | None = None
        # If the engine dies, its oldest request gets a key of `_MAX_DEATHS`, and the others None.
        self._listeners: dict[str, asyncio.Queue[Event | str | None]] = {}
        self._last_heard = 0.0
        self._retrying = asyncio.Lock()  # held by the one isolated request that the engine has

    async def supervise(self) -> None:
        failed_starts = 0
        while True:
            status, failed_start = await self._serve()
            failed_starts = failed_starts + 1 if failed_start else 0
            if failed_starts == _MAX_FAILED_STARTS:
                # The system kills a process for which it has no memory.
                advice = "Is there enough memory?" if status == -SIGKILL else "Its error is above."
                raise InputError(
                    f"The engine keeps stopping (status {status}) while it loads "
                    f"{self.settings.model or 'the model'}. {advice}"
                )
            metrics.ERRORS.labels("engine").inc()
            log.warning("The engine stopped with status %s. Starting it again.", status)
            await clock.sleep(failed_starts)

    async def generate(self, request: AnyRequest) -> AsyncGenerator[Event]:
        """Run a request. If the engine dies, its requests are retried one at a time.

        A request fails only if the engine keeps dying while running it alone. After each try it
        goes to the back of the line, so deaths that have another cause fall on different requests.
        """
        deaths: Counter[str] = Counter()
        while all(deaths[cause] < most for cause, most in _MAX_DEATHS.items()):
            async with self._retrying if request.isolated else nullcontext():
                while not self.ready.is_set():
                    await self.ready.wait()
                if not self._listeners:
                    self._last_heard = clock.monotonic()
                events = self._listeners[request.id] = asyncio.Queue()
                try:
                    self._send(request)
                    while isinstance(event := await events.get(), Chunk):
                        yield event
                finally:
                    if self._listeners.get(request.id) is events:
                        del self._listeners[request.id]
                        self._send(Abort(request.id))
            if isinstance(event, Result):
                yield event
                return
            if event and request.isolated:
                deaths[event] += 1
            request = replace(request, isolated=True)
        log.error("Request %s keeps crashing the engine, and is set aside.", request.id)
        yield Failed(request.id, CRASHED)

    def _send(self, message: AnyRequest | Abort) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(messages.encode(message))

    async def _serve(self) -> tuple[int, bool]:
        """Run one engine to its end. Returns its exit status, and whether it died while loading."""
        settings = self.settings
        process = self._process = await asyncio.create_subprocess_exec(
            *ENGINE_COMMAND,
            *([f"--model={settings.model}"] if settings.model else []),
            f"--device={settings.device}",
            *(f"--heads={folder}" for folder in self._folders),
            *(f"--language={code}" for code in settings.languages),
            *([f"--guard={settings.guard_model}"] if settings.guard else []),
            *([f"--candidates={settings.candidates}"] if settings.candidates else []),
            *(["--recheck"] if self._recheck else []),
            stdin=PIPE,
            stdout=PIPE,
            limit=2**24,
        )
        self._last_heard = clock.monotonic()
        try:
            hung = await race(self._listen(process), self._until_hung())
            failed_start = not hung and not self.ready.is_set()
        finally:
            self.ready.clear()
            cause = "killed" if process.returncode == -SIGKILL else "crashed"
            # The engine serves in order of arrival, so only the oldest can have been in it alone.
            for index, events in enumerate(self._listeners.values()):
                events.put_nowait(None if index else cause)
            self._listeners.clear()
            with suppress(ProcessLookupError):
                process.kill()
            status = await process.wait()
        return status, failed_start

    async def _until_hung(self) -> bool:
        """Return once the engine has sent no heartbeat for too long while loading or busy."""
        limit = self.settings.engine_timeout
        while (
            self.ready.is_set() and not self._listeners
        ) or clock.monotonic() < self._last_heard + limit:
            await clock.sleep(0.5)
        log.error("The engine has been silent for %g s with work to do.", limit)
        return True

    async def _listen(self, process: Process) -> None:
        while process.stdout and (line := await process.stdout.readline()).endswith(b"\n"):
            self._last_heard = clock.monotonic()
            match message := messages.decode(line):
                case Fatal():
                    raise InputError(message.reason)
                case Ready():
                    self._on_ready(message)
                case Chunk() if message.id in self._listeners:
                    self._listeners[message.id].put_nowait(message)
                case _ if isinstance(message, Result) and message.id in self._listeners:
                    self._listeners.pop(message.id).put_nowait(message)
        await process.wait()  # its output closes a moment before its exit status is known

    def _on_ready(self, ready: Ready) -> None:
        if self.ready.is_set():
            log.info("The engine now offers: %s.", ", ".join(ready.sentiments))
        elif ready.path == "fast":
            log.info("The engine is ready: %s.", summary(ready))
        else:
            log.warning("The engine is ready: %s, which is several times slower.", summary(ready))
        if ready.unfit and not self.ready.is_set():
            log.warning("%s", unfit_languages(ready))
        if ready.faults and not (self.ready.is_set() or self._recheck):
            log.warning("%s", failed_self_check(ready))
        self.description = ready
        self.sentiments = ready.sentiments
        self.languages = ready.languages
        self.max_sequences = ready.max_sequences
        self.ready.set()
