"""Messages as plain text with entities. No parse mode is ever used, so text stays text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from telegram import MessageEntity
from telegram.constants import MessageLimit

from bot.locale.i18n import _, named
from bot.storage.values import SteeringSettings
from engine.api.topics import OFF, Part, parts_of, spell

# Telegram turns these into links or pings wherever they stand, except inside code.
_LIVE = re.compile(
    r"(?<!\w)[@/]\w+(?:@\w+)?|\b(?:https?|tg)://\S+|(?<![\w.-])(?:[\w-]+\.)+[a-zA-Z]{2,}\b(?:/\S*)?"
)


@dataclass(frozen=True)
class Text:
    """Runs of characters, each with one entity type or none."""

    runs: tuple[tuple[str, str | None], ...] = ()

    def __add__(self, other: "Text | str") -> "Text":
        return Text(self.runs + as_text(other).runs)

    def __str__(self) -> str:
        return "".join(run for run, _style in self.runs)

    @property
    def entities(self) -> list[MessageEntity]:
        entities, offset = [], 0
        for run, style in self.runs:
            if style and run.strip():
                entities.append(MessageEntity(style, offset, units(run)))
            offset += units(run)
        return entities

    def pages(self, limit: int = MessageLimit.MAX_TEXT_LENGTH) -> Iterator["Text"]:
        """Parts that each fit a message, cut at a space where there is one."""
        whole, start = str(self), 0
        while start < len(whole):
            fitting = whole[start : start + limit].encode("utf-16-le")[: 2 * limit]
            end = start + len(fitting.decode("utf-16-le", "ignore"))
            if end < len(whole) and (space := whole.rfind(" ", start + limit // 2, end)) > 0:
                end = space + 1
            if whole[start:end].strip():
                yield self._between(start, end)
            start = end

    def _between(self, start: int, end: int) -> "Text":
        runs, offset = [], 0
        for run, style in self.runs:
            runs.append((run[max(0, start - offset) : max(0, end - offset)], style))
            offset += len(run)
        return Text(tuple(runs))


def as_text(text: Text | str) -> Text:
    return text if isinstance(text, Text) else styled(text, None)


def styled(text: str, style: str | None) -> Text:
    """Our own words, in which commands stay tappable."""
    return Text(((text, style),))


def literal(text: str, style: str | None = None, *, commands: bool = False) -> Text:
    """People's words, or the model's, which must not ping or link. `commands` lets those be."""
    runs: list[tuple[str, str | None]] = []
    end = 0
    for match in _LIVE.finditer(text):
        if commands and match[0].startswith("/"):
            continue
        runs += [(text[end : match.start()], style), (match[0], MessageEntity.CODE)]
        end = match.end()
    return Text((*runs, (text[end:], style)))


def units(text: str) -> int:
    """Length as Telegram counts it."""
    return len(text.encode("utf-16-le")) // 2


def shown(topic: str | None) -> str:
    """A topic or a sentiment, in the current language."""
    return spell(Part(named(name), avoided) for name, avoided in parts_of(topic)) or named(OFF)


def word_list(words: Sequence[str], most: int = 60) -> str:
    rest = " " + _("and {count} more", count=len(words) - most) if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def describe(steering: SteeringSettings) -> str:
    """Such as “space, positive”."""
    names = map(shown, filter(None, (steering.topic, steering.sentiment)))
    return ", ".join(names) if steering.steers else _("unsteered")


def continuation(prompt: str, text: str) -> Text:
    """The end of the prompt in bold, then what was written."""
    if len(prompt) > 300:
        prompt = "…" + prompt[-300:].split(maxsplit=1)[-1]
    return literal(prompt, MessageEntity.BOLD) + literal(text)
