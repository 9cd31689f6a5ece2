"""Tells when a text is plainly in a language that the model cannot write."""

import asyncio
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from babel import Locale
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from bot.locale.i18n import _, language
from engine.api.errors import InputError


@cache
def identifier() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def is_foreign(text: str, written: Sequence[str]) -> bool:
    """Errs towards letting text through: names and short lines look like many languages."""
    letters = re.sub(r"[\W\d_]", "", text[:500])
    latin = len(re.findall(r"[A-Za-zÀ-ɏ]", letters)) * 2 >= len(letters)
    if latin and len(letters) < 12:
        return False
    chance = sum(share for code, share in identifier().rank(text[:500]) if code in written)
    return bool(chance < (0.0005 if latin else 0.02))


def language_names(written: Sequence[str]) -> str:
    names = Locale(language.get()).languages
    return ", ".join(str(names.get(code, code)) for code in written)


async def require_language(text: str, written: Sequence[str]) -> None:
    if await asyncio.to_thread(is_foreign, text, written):
        names = language_names(written)
        raise InputError(
            _("I can't continue text in that language. I can write: {names}.", names=names)
        )
