"""Fetches the files that people send, and reads the lists in them."""

import asyncio
import logging

from telegram import Document, Message
from telegram.error import TelegramError

from bot.delivery.transport import briefly
from bot.handlers.question import Question
from bot.handlers.word_lists import read_file
from bot.locale.i18n import _
from engine.api.errors import InputError

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 500_000


def file_of(message: Message | None) -> Document | None:
    """The file that a message carries. A GIF is none, though Telegram also calls it a document."""
    return message.document if message and not message.animation else None


async def read_list(document: Document, fallback: Question, *, phrases: bool = False) -> list[str]:
    """A file's words, or else its phrases. Raises `fallback` if the file cannot be fetched."""
    too_large = _("A file of words can have up to {size} kB.", size=MAX_FILE_BYTES // 1000)
    if (document.file_size or 0) > MAX_FILE_BYTES:
        raise InputError(too_large)
    content = await _download(document, fallback)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(too_large)
    if (listed := await asyncio.to_thread(read_file, bytes(content), phrases=phrases)) is None:
        raise InputError(_("I can't read that file. Save the words as plain text, in UTF-8."))
    return listed


async def _download(document: Document, fallback: Question) -> bytearray:
    """A self-hosted Bot API server serves no files. With --local it names a path to read."""
    try:
        return await briefly((await briefly(document.get_file)).download_as_bytearray)
    except (TelegramError, OSError) as error:
        log.warning(
            "A file cannot be fetched (%s). If the Bot API server is your own, run it with "
            "--local, and let the bot read its folder under the same path.",
            type(error).__name__,
        )
        raise fallback from None
