import pytest

from bot.core.settings import AllowList, load_settings
from engine.api.errors import InputError
from tests.conftest import steerbot
from tests.telegram_server.rules import ApiError


@pytest.fixture
def dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / ".env"


@pytest.mark.parametrize(
    "line",
    [
        "TOKEN=secret",
        "API_URL=telegram",
        "DEVICE=gpu",
        "ALLOW=12,@bob",
        "DATABASE_URL=secret",
        "GUARD=2",
        "QUEUE_URL=secret",
        "METRICS=all",
        "RATE=0",
        "LANGUAGES=english",
    ],
)
def test_a_wrong_setting_is_named_in_one_line(dotenv, line):
    dotenv.write_text(f"STEERBOT_{line}\n")
    with pytest.raises(InputError, match=f"^STEERBOT_{line.partition('=')[0]}: [^\n]+$") as error:
        load_settings()
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("typed", ["1,-2", " 1 ; -2, ", "1 -2", "[1, -2]"])
def test_an_allow_list_may_be_typed_any_way(dotenv, typed):
    dotenv.write_text(f"\ufeffSTEERBOT_ALLOW={typed}\r\nOTHER=1\r\n")
    assert load_settings().allow == AllowList(frozenset({1, -2}))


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
