"""Starts `steerbot run` and `steerbot worker` against the local Bot API server."""

import asyncio
import os
import shutil
import signal
from contextlib import suppress

import psutil

from tests.conftest import STEERBOT, environment
from tests.telegram_server.server import TOKEN, until


class Running:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return self._log.read_text()

    async def says(self, words, times=1):
        await until(
            lambda: self.output.count(words) >= times or self.process.returncode is not None
        )
        assert self.output.count(words) >= times, self.output

    async def engine(self):
        return (await until(psutil.Process(self.process.pid).children))[0]

    async def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return await self.process.wait()


class Processes:
    def __init__(self, telegram, data_dir, **settings):
        self.telegram, self.data_dir, self.settings = telegram, data_dir, settings
        self.started = []

    async def bot(self, program=STEERBOT, wait=True, **settings):
        defaults = {
            "token": TOKEN,
            "api_url": self.telegram.url,
            "allow": "everyone",
            "metrics": "off",
        }
        bot = await self._start([program, "run"], defaults | self.settings | settings)
        if wait:
            await bot.says("is listening")
        return bot

    async def worker(self, prefix=()):
        """It gets the broker's address and the model, and nothing else of the bot's."""
        settings = {
            name: value for name, value in self.settings.items() if name in ("queue_url", "model")
        }
        folder = self.data_dir / "workers"
        if (self.data_dir / "heads").exists() and not folder.exists():  # spares it a first start
            shutil.copytree(self.data_dir / "heads", folder / "heads")
        return await self._start([*prefix, STEERBOT, "worker"], settings, folder)

    async def _start(self, command, settings, folder=None):
        log = self.data_dir / f"process-{len(self.started)}.log"
        with log.open("w") as file:
            process = await asyncio.create_subprocess_exec(
                *command, env=environment(folder or self.data_dir, **settings), cwd=self.data_dir,
                stdout=file, stderr=file, start_new_session=True,
            )  # fmt: skip
        self.started.append(Running(process, log))
        return self.started[-1]

    async def close(self):
        for each in self.started:
            if each.process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(each.process.pid, signal.SIGKILL)
                await each.process.wait()
