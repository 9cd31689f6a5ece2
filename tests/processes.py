"""Starts `steerbot run` and `steerbot worker` against the local Bot API server."""

import multiprocessing
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil

from engine.api.messages import decode
from tests.conftest import environment
from tests.telegram_server.server import TOKEN, until

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.forked", "tests.processes"])


def _forked(*arguments):
    from tests.forked import run

    run(*arguments)


class Running:
    def __init__(self, pid, status, log):
        self.pid, self.status, self._log = pid, status, log

    @property
    def output(self):
        return self._log.read_text()

    async def says(self, words, times=1):
        await until(lambda: self.output.count(words) >= times or self.status() is not None)
        assert self.output.count(words) >= times, self.output

    async def engine(self):
        process = psutil.Process(self.pid)
        children = await until(lambda: self.status() is not None or process.children())
        assert self.status() is None, self.output
        return children[0]

    async def wait(self):
        await until(lambda: self.status() is not None)
        return self.status()

    async def stop(self, how=signal.SIGTERM):
        os.kill(self.pid, how)
        return await self.wait()


class Processes:
    """They get the scripted engine while `scripted` is set. With a `program`, that is run."""

    def __init__(self, telegram, data_dir, program=None, **settings):
        self.telegram, self.data_dir, self.settings = telegram, data_dir, settings
        self.program, self.scripted = program, True
        self.started = []
        self.folder = Path(mkdtemp(prefix="steerbot-test-"))  # logs, and the engine's script

    @property
    def output(self):
        return "".join(each.output for each in self.started)

    def requests(self, name="requests"):
        """Those that the scripted engines have got. `name` may also be "readings"."""
        (log := self.folder / f"{name}.jsonl").touch()
        return list(filter(None, map(decode, log.read_bytes().splitlines())))

    def script(self, state, on=True):
        """`state` is one that `scripted_engine.py` describes."""
        (self.folder / state).touch() if on else (self.folder / state).unlink()

    async def bot(self, wait=True, **settings):
        defaults = {"token": TOKEN, "api_url": self.telegram.url, "allow": "everyone"}
        # The tests' clock runs fast, so these two would pass unless a test moves it.
        defaults |= {"metrics": "off", "engine_timeout": 86_400, "vote_seconds": 86_400}
        bot = self._start("run", defaults | self.settings | settings, self.data_dir)
        if wait:
            await bot.says("is listening")
        return bot

    async def worker(self, prefix=()):
        """It gets the broker's address and the model, and nothing else of the bot's."""
        settings = {k: v for k, v in self.settings.items() if k in ("queue_url", "model")}
        folder = self.data_dir / "workers"
        if (self.data_dir / "heads").exists() and not folder.exists():  # spares it a first start
            shutil.copytree(self.data_dir / "heads", folder / "heads")
        return self._start("worker", settings | {"engine_timeout": 86_400}, folder, prefix)

    def _start(self, command, settings, data_dir, prefix=()):
        log, variables = (
            self.folder / f"{len(self.started)}.log",
            environment(**{"data_dir": data_dir} | settings),
        )
        with log.open("w") as file:
            if self.program:
                process = subprocess.Popen(
                    [*prefix, self.program, command], env=variables, cwd=self.data_dir,
                    stdout=file, stderr=file, start_new_session=True,
                )  # fmt: skip
                running = Running(process.pid, process.poll, log)
            else:
                script, clock = self.scripted and self.folder, self.telegram.clock.path
                arguments = ([command], variables, self.data_dir, log, clock, script)
                process = _FORKS.Process(target=_forked, args=arguments)
                process.start()
                running = Running(process.pid, lambda: process.exitcode, log)
        self.started.append(running)
        return running

    async def close(self):
        """Returns all that the processes printed."""
        for each in self.started:
            if each.status() is None:
                for kill in (os.killpg, os.kill):  # a new one may not have its own group yet
                    with suppress(ProcessLookupError):
                        kill(each.pid, signal.SIGKILL)
                await each.wait()
        output = self.output
        shutil.rmtree(self.folder)
        return output
