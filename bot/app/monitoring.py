"""Serves /health and /metrics."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from tornado.web import Application, RequestHandler

from bot.core import health
from bot.handlers.context import Services

log = logging.getLogger(__name__)


class _Metrics(RequestHandler):
    def get(self) -> None:
        self.set_header("Content-Type", CONTENT_TYPE_LATEST)
        self.write(generate_latest())


class _Health(RequestHandler):
    async def get(self) -> None:
        services: Services = self.settings["services"]
        parts = {"engine": services.engine.ready.is_set()}
        parts |= {part: health.is_well(part) for part in get_args(health.Check)}
        try:
            async with asyncio.timeout(3), services.database() as session:
                await session.execute(select(1))
        except (SQLAlchemyError, OSError):
            parts["database"] = False
        self.set_status(200 if all(parts.values()) else 503)
        self.write(parts)


@contextmanager
def monitored(services: Services) -> Iterator[None]:
    server = None
    if address := services.settings.metrics:
        routes: Any = [("/metrics", _Metrics), ("/health", _Health)]
        try:
            application = Application(routes, services=services, log_function=lambda _: None)
            server = application.listen(address.port, address.host)
        except OSError as error:
            log.warning("STEERBOT_METRICS: %s:%s: %s. Going on without.", *address, error.strerror)
    try:
        yield
    finally:
        if server:
            server.stop()
