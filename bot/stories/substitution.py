"""What /replace does to one text."""

import re
from functools import lru_cache, partial

from bot.stories.lines import MAX_TEXT
from engine.api import prose

_GAP = "\0"  # stands where words were taken out. No stored text has it.
_GAP_AT_START = re.compile(r'(\A\s*|\n\s*|[.!?…]["”’»]?\s+|["“«„(])\0[\0,;:.!?… ]*(\w?)')
_GAP_WITHIN = re.compile(r"(?:[,;:]?\s*\0)+(?=[,;:.!?…])|(?: *\0)+")


def substitute(old: str, new: str, text: str, preceding: str = "") -> str:
    """Replace whole words `old` with `new`. `preceding` is the text just before `text`."""
    if new:
        return _pattern(old).sub(partial(_in_case_of, old, new), text)
    marked, count = re.subn(_pattern(old).pattern + "(?:['’]s\\b)?", _GAP, text)
    if not count:
        return text
    # If `text` starts within a sentence, a stand-in letter keeps it from getting a capital.
    lead = "x" if preceding and not prose.ends_sentence(preceding) else ""
    marked = _GAP_AT_START.sub(lambda gap: gap[1] + gap[2].upper(), lead + marked)
    return _GAP_WITHIN.sub("", marked)[len(lead) :].rstrip(" ")


def in_turn(old: str, new: str, line: str, passage: str) -> tuple[str, str] | None:
    """Substitute in a turn's line and passage, never emptying both. None if they get too long."""
    changed = substitute(old, new, line), substitute(old, new, passage, line)
    if len("".join(changed)) > max(MAX_TEXT, len(line + passage)):
        return None
    return changed if "".join(changed).strip() else ("…", "")


@lru_cache(1024)
def _pattern(old: str) -> re.Pattern[str]:
    """Match `old` as whole words. With a capital, case counts: “Will” leaves “will” alone."""
    words = r"\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in old.split())
    forms = f"(?i:{words})" if old == old.lower() else f"{words}|{re.escape(old.upper())}"
    return re.compile(rf"(?<!\w)(?:{forms})(?!\w)")


def _in_case_of(old: str, new: str, match: re.Match[str]) -> str:
    found = match[0]
    if found.isupper() and len(found) > 1 and not old.isupper():
        return new.upper()
    return new[:1].upper() + new[1:] if found[0].isupper() and not old[0].isupper() else new
