import subprocess
import sys

from tests.conftest import steerbot
from tests.telegram_server.rules import ApiError


def test_windows_is_told_to_use_wsl():
    script = (
        "import os, platform, sys; platform.system = lambda: 'Windows'; del os.getuid; "
        "import asyncio; sys.modules.update(fcntl=None, resource=None); "
        "from bot.cli.main import main; main()"
    )
    result = subprocess.run([sys.executable, "-c", script, "chat"], capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "WSL" in result.stderr


def test_run_explains_how_to_get_a_token(tmp_path):
    result = steerbot(tmp_path, "run")
    assert result.returncode == 1
    assert "@BotFather" in result.stderr


async def test_a_rejected_token_or_a_broken_model_stops_the_bot(real_engine, start, tmp_path):
    bot = await start(wait=False, token="4200000:a-token-that-was-revoked")
    assert await bot.wait() == 1
    assert bot.output.startswith("STEERBOT_TOKEN")
    assert "revoked" not in bot.output

    bot = await start(wait=False, model=tmp_path)
    assert await bot.wait() == 1
    assert bot.output.splitlines()[-1].startswith("STEERBOT_MODEL")


async def test_a_second_poller_is_reported(start, telegram):
    telegram.fail("getUpdates", ApiError(409, "Conflict: terminated by other getUpdates request"))
    await (await start()).says("Another program is using this token")
