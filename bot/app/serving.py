"""`steerbot run`: the bot on Telegram, by polling or by a webhook."""

import asyncio
import fcntl
import logging
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

from sqlalchemy import BigInteger, cast, func, select
from telegram import Update
from telegram.error import (
    BadRequest,
    Conflict,
    InvalidToken,
    NetworkError,
    RetryAfter,
    TelegramError,
)
from telegram.ext import ApplicationBuilder, Updater

from bot.app.application import App, create_app
from bot.app.commands import publish_menus
from bot.app.monitoring import monitored
from bot.core import clock, metrics
from bot.core.settings import Settings
from bot.core.tasks import DRAIN_SECONDS, race, stop_requested
from bot.delivery.pacing import ChatRateLimiter
from bot.handlers.context import Services
from engine.api.errors import InputError

log = logging.getLogger(__name__)

_UPDATES = [Update.MESSAGE, Update.CALLBACK_QUERY, Update.INLINE_QUERY, Update.CHOSEN_INLINE_RESULT]
_START_TRIES = 4


def token_of(settings: Settings) -> str:
    if settings.token is None:
        raise InputError(
            "STEERBOT_TOKEN is not set. In Telegram, send /newbot to @BotFather, and put the "
            "token it gives "
            "you in a file called .env, as STEERBOT_TOKEN=123456:ABC… `steerbot chat` needs no "
            "token."
        )
    return settings.token.get_secret_value()


@contextmanager
def reaching_telegram(settings: Settings) -> Iterator[None]:
    """Puts a failure to reach Telegram in plain words, which also keeps the token out of them."""
    try:
        yield
    except InvalidToken:
        raise InputError(
            "STEERBOT_TOKEN: Telegram does not accept it. Check it with @BotFather."
        ) from None
    except TelegramError as error:
        raise InputError(
            f"{settings.api_url} cannot be used ({error}). Check the network and STEERBOT_API_URL."
        ) from None


async def run(settings: Settings) -> None:
    token = token_of(settings)
    bot_id = int(token.partition(":")[0])
    builder = (
        ApplicationBuilder()
        .token(token)
        .base_url(f"{settings.api_url}/bot")
        .base_file_url(f"{settings.api_url}/file/bot")
        .read_timeout(20)  # a send that times out may have arrived, so give it time
        .rate_limiter(ChatRateLimiter())
    )
    with reaching_telegram(settings):
        async with (
            create_app(settings, builder, bot_id) as app,
            _alone(app.services, bot_id),
        ):
            application = app.application
            for wait in range(_START_TRIES - 1):
                with suppress(NetworkError):
                    await application.initialize()
                    break
                await clock.sleep(wait)
            async with application:
                await app.services.jobs.resume()
                await app.inbox.resume(application.bot)
                with monitored(app.services):
                    await race(app.background(), _listen(app))


@asynccontextmanager
async def _alone(services: Services, bot_id: int) -> AsyncIterator[None]:
    """A second bot on the same database would answer the stored jobs a second time."""
    taken = InputError("This bot is running already, on the same database. Stop that one first.")
    with (services.settings.data_dir / f"{bot_id}.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise taken from None
        async with services.database() as session:
            if session.bind and session.bind.dialect.name == "postgresql":
                await session.connection(execution_options={"isolation_level": "AUTOCOMMIT"})
                if not await session.scalar(
                    select(func.pg_try_advisory_lock(cast(bot_id, BigInteger)))
                ):
                    raise taken
            yield


async def _listen(app: App) -> None:
    """Take updates until told to stop, then give the open work a moment to finish."""
    application, services = app.application, app.services
    bot, updater = application.bot, application.updater
    assert updater is not None
    await application.start()
    try:
        await race(stop_requested(), _receive(updater, services))
    finally:
        if updater.running:
            await updater.stop()
        # Whatever is left is stored, and is taken up at the next start.
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                await application.stop()
                if services.engine.ready.is_set():
                    await services.jobs.settled()
    log.info("@%s has stopped.", bot.username)


async def _receive(updater: Updater, services: Services) -> None:
    settings, bot = services.settings, services.bot
    if settings.webhook_url:
        secret = (
            settings.webhook_secret.get_secret_value()
            if settings.webhook_secret
            else secrets.token_urlsafe()
        )
        try:
            await updater.start_webhook(
                *settings.webhook_listen, urlsplit(settings.webhook_url).path,
                webhook_url=settings.webhook_url, allowed_updates=_UPDATES, secret_token=secret,
                bootstrap_retries=_START_TRIES, max_connections=1,  # one, to keep their order
            )  # fmt: skip
        except (OSError, BadRequest) as error:
            raise InputError(f"STEERBOT_WEBHOOK_URL or STEERBOT_WEBHOOK_LISTEN: {error}") from None
    else:
        await updater.start_polling(
            allowed_updates=_UPDATES, bootstrap_retries=_START_TRIES, error_callback=_polling_failed
        )
    if code := services.access.claim_code:
        link = f"https://t.me/{bot.username}?start={code}"
        print(f"This bot has no owner yet. Open this link to become its owner:\n{link}", flush=True)
    log.info("@%s is listening.", bot.username)
    with suppress(TelegramError):
        await publish_menus(bot)
    while True:  # PTB stops polling, and tells no one, if the token is revoked
        await clock.sleep(60)
        with suppress(NetworkError, RetryAfter):
            await bot.get_me()


def _polling_failed(error: TelegramError) -> None:
    metrics.ERRORS.labels("telegram").inc()
    if isinstance(error, Conflict):
        log.error("Another program is using this token. Stop it, or use another bot's token.")
    else:
        log.warning("Telegram did not answer (%s). Trying again.", error)
