"""STEERBOT_BITS, which the engine reads for itself, so that it holds for a library's user too."""

import os

from engine.api.errors import InputError


def asked_bits() -> str:
    bits = os.environ.get("STEERBOT_BITS", "").strip().lower() or "auto"
    if bits not in ("auto", "4", "8"):
        raise InputError("STEERBOT_BITS: must be auto, 4 or 8.")
    return bits
