"""The one way from the bytes of someone's file to its text."""

import math
import re
from unicodedata import normalize

from charset_normalizer import CharsetMatch, from_bytes

# What editors and spreadsheets save. With more code pages, a short file is often guessed wrong.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251"]
_MAX_CHAOS = 0.3  # the library's measure of garbled text


def to_text(content: bytes) -> str | None:
    """With "\\n" for every kind of line end, and accents composed. None for what is not text."""
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, chunk_size=20_000)
    match = min(matches, key=_doubt, default=None)
    if match is None or _doubt(match)[0] > _MAX_CHAOS:
        return None
    text = str(match)
    if len(re.findall("[\0-\b]", text[:1000])) > 3 or text.startswith(("%PDF", "{\\rtf")):
        return None
    return normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", ""))


def _doubt(match: CharsetMatch) -> tuple[float, int]:
    """Bytes are never valid Unicode by chance, however odd the text that they spell."""
    chaos = 0 if match.encoding.startswith("utf") else match.chaos
    return chaos, _ENCODINGS.index(match.encoding)
