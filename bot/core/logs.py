"""Logging that holds neither the token, which is in every Bot API address, nor people's text."""

import logging
import re
import sys
from typing import Any

from engine.api.errors import without_message

_TOKEN = re.compile(r"\d{5,}(?::|%3A)[\w-]{10,}|(?<=/bot)\d+(?::|%3A)[\w-]+")


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.name.startswith("telegram") and record.levelno == logging.CRITICAL:
            record.args = ()  # the body of an update that could not be parsed
        return _TOKEN.sub("<token>", super().format(record))

    def formatException(self, ei: Any) -> str:
        return without_message(ei[1])


def configure(level: int) -> None:
    """Only our own loggers go below WARNING: the libraries' would show people's text."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Redacting("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("bot").setLevel(level)
    if level < logging.WARNING:  # a service, whose output is kept
        sys.excepthook = lambda *error: logging.critical("Stopping on an error.", exc_info=error)
