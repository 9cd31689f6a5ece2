"""Runs `steerbot` in a process forked from one that has imported the bot, which saves seconds.

The process has the test's clock, and perhaps the scripted engine. All else is as a user runs it.
"""

import gc
import os
import secrets
import sys
from random import Random

import bot.app.serving
import bot.engine_client.worker  # noqa: F401
from bot.cli.main import main
from bot.engine_client import local
from bot.locale import i18n
from engine.api.detection import identifier
from engine.api.language import CODES
from engine.serving.process import die_with_parent
from tests.clock import Clock
from tests.scripted_engine import SCRIPTED_ENGINE


def run(arguments, environment, folder, log, clock, script):
    os.setsid()
    die_with_parent()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    Clock(clock).install()
    seeds = Random(log.name + os.environ.get("SEED_SHIFT", ""))
    secrets.randbits = seeds.getrandbits  # the seeds of the texts
    if script:
        local.ENGINE_COMMAND[:] = [*SCRIPTED_ENGINE, str(script)]
    sys.argv = ["steerbot", *arguments]
    main()


# What each bot would otherwise load for itself.
identifier()
for code in CODES:
    i18n._catalog(code)
gc.freeze()
