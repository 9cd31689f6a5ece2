import pytest

from bot.delivery.pacing import ChatRateLimiter
from tests.telegram_server.rules import ApiError, FloodControl


@pytest.mark.parametrize("chats", [[1], [-1], range(1, 200)])
async def test_a_flood_of_calls_stays_within_telegrams_limits(chats, monkeypatch):
    now = 1000.0

    async def sleep(seconds):
        nonlocal now
        now += seconds + 1e-4

    async def call(chat):
        flood.admit(chat)

    monkeypatch.setattr("bot.core.clock.monotonic", lambda: now)
    monkeypatch.setattr("bot.core.clock.sleep", sleep)
    monkeypatch.setattr("bot.core.clock.wait", lambda _, seconds: sleep(seconds))
    limiter, flood = ChatRateLimiter(), FloodControl(lambda: now)
    for chat in list(chats) * (400 // len(chats)):
        await limiter.process_request(call, (chat,), {}, "sendMessage", {"chat_id": chat}, None)
    with pytest.raises(ApiError, match="Too Many"):  # the same server does stop an unpaced bot
        for chat in list(chats) * 30:
            flood.admit(chat)
