"""Fetches the files that people send, and reads the lists in them."""

import asyncio
import json
import logging

from telegram import Document
from telegram.error import TelegramError

from bot.delivery.sending import Destination
from bot.delivery.transport import briefly
from bot.handlers.context import Question
from bot.handlers.word_lists import read_file
from bot.locale.i18n import _
from bot.stories import formats
from engine.api.charsets import Decoded, decode_file
from engine.api.errors import InputError

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 20 * 2**20  # the most that Telegram serves to a bot
MAX_LIST_BYTES = 500_000


async def list_in(text: str, *, phrases: bool = False) -> list[str]:
    """Return the words in a file's text, or with `phrases` its phrases."""
    if len(text.encode()) > MAX_LIST_BYTES:
        raise InputError(
            _("A file of words can have up to {size} kB.", size=MAX_LIST_BYTES // 1000)
        )
    if (listed := await asyncio.to_thread(read_file, text, phrases=phrases)) is None:
        raise unknown_json(text)
    return listed


def unknown_json(text: str) -> InputError:
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        return InputError(
            _("I can't read that file: its JSON is broken at line {line}.", line=line)
        )
    return InputError(
        _(
            "That JSON is no character card, lorebook, saved story or plain list of words, so I "
            "changed nothing."
        )
    )


async def text_in(document: Document, fallback: Question) -> Decoded:
    """Fetch and decode a file. Raises `fallback` if it cannot be fetched."""
    content = await _download(document, fallback)
    decoded = await asyncio.to_thread(lambda: decode_file(formats.unpacked(content)))
    if not content.strip() or (decoded and not decoded.text.strip()):
        raise InputError(_("That file is empty, so I changed nothing."))
    if not decoded:
        raise InputError(
            _(
                "I can't read that file. I take plain text, JSON, a character card's PNG, and my "
                "own exports."
            )
        )
    if len(decoded.text) > (most := formats.MAX_CHARACTERS):
        raise InputError(
            _("That can have up to {count} characters. Try a shorter one.", count=most)
        )
    return decoded


async def name_encoding(chat: Destination, decoded: Decoded) -> None:
    """Tell the sender which encoding was guessed, if the file was not UTF-8."""
    if decoded.encoding:
        await chat.say(
            _(
                "I read that file as {name}. If its letters are wrong, save it as UTF-8.",
                name=decoded.encoding,
            )
        )


async def _download(document: Document, fallback: Question) -> bytes:
    """Fetch a file. A self-hosted Bot API server serves none, but with --local names a path."""
    if (document.file_size or 0) > MAX_FILE_BYTES:
        raise InputError(
            _("Telegram lets me fetch files of up to {size} MB.", size=MAX_FILE_BYTES >> 20)
        )
    try:
        return bytes(await briefly((await briefly(document.get_file)).download_as_bytearray))
    except (TelegramError, OSError) as error:
        log.warning(
            "A file cannot be fetched (%s). If the Bot API server is your own, run it with "
            "--local, and let the bot read its folder under the same path.",
            type(error).__name__,
        )
        raise fallback from None
