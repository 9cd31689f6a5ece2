"""Turns texts into figures, each with its 95% interval."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Any, NamedTuple

from engine.api import prose
from engine.api.topics import builtin_bags
from engine.evaluation.cases import OWN, Cases
from engine.evaluation.journal import Journal, in_batches
from engine.evaluation.judges import Judges
from engine.evaluation.systems import Sample

_Z = 1.96
_BATCH = 8  # texts that a judge takes at once
# Wider than the engine's filter and written separately, so that it can find what that one misses.
_DEBRIS = re.compile(
    r"https?:|www\.|\.com\b|[@#|©\[\]]|\b(?:advertisement|read (?:more|next|the full)|click|getty"
    r"|reuters|photo(?:graph)?s?(?::| by| credit)|caption|posted|subscribe|sign up"
    r"|e-?mail (?:me|us)"
    r"|follow \w+ on|this (?:blog|post|site|website)|staff writer|story continues|see also)"
    r"|(?:^|\n)\s*(?-i:By [A-Z]|[A-Z]{4,}:)",
    re.IGNORECASE,
)
_REVIEW = re.compile(
    r"\b(?:restaurant|menu|delicious|tasty|the staff|customer service|recommend)", re.I
)


class Figure(NamedTuple):
    value: float
    low: float
    high: float
    unit: str  # "%", "×" or ""

    def shown(self, *, interval: bool = True) -> str:
        """Such as “91% (86–95)”."""
        value, low, high = (f"{100 * n:.0f}" if self.unit == "%" else f"{n:.2f}" for n in self[:3])
        return value + self.unit + (f" ({low}–{high})" if interval else "")


@dataclass
class Row:
    table: str
    name: str
    samples: list[Sample]
    figures: Mapping[str, Figure | None]


def rate(flags: Iterable[bool]) -> Figure:
    """The share of true flags, with Wilson's interval."""
    values = list(flags)
    share = fmean(values)
    spread = _Z**2 / len(values)
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Figure(share, max(0.0, centre - half), min(1.0, centre + half), "%")


def mean(numbers: Iterable[float]) -> Figure:
    values = list(numbers)
    half = _Z * math.sqrt(variance(values) / len(values)) if len(values) > 1 else 0.0
    return Figure(fmean(values), fmean(values) - half, fmean(values) + half, "")


def rate_ratio(ours: list[bool], theirs: list[bool]) -> Figure | None:
    """The ratio of two rates, with the log interval, after adding 0.5 to each count."""
    if not any(theirs):
        return None
    counts = [(sum(flags) + 0.5, len(flags) + 0.5) for flags in (ours, theirs)]
    centre = counts[0][0] / counts[0][1] / (counts[1][0] / counts[1][1])
    factor = math.exp(_Z * math.sqrt(sum(1 / hits - 1 / total for hits, total in counts)))
    value = fmean(ours) / fmean(theirs)
    return Figure(value, min(value, centre / factor), centre * factor, "×")


def count_ratio(ours: list[int], theirs: list[int]) -> Figure | None:
    """The ratio of two means. Its interval spans the extremes of their two intervals."""
    top, bottom = mean(ours), mean(theirs)
    if bottom.low <= 0:
        return None
    low = max(0.0, top.low) / bottom.high
    return Figure(top.value / bottom.value, low, top.high / bottom.low, "×")


def first_sentences(text: str, count: int) -> str:
    gaps = (gap.start() for gap in re.finditer(r"\s+", text))
    ends = [at for at in gaps if prose.ends_sentence(text[:at])]
    return text[: ends[count - 1]] if len(ends) >= count else text


def names_subject(sample: Sample) -> bool:
    """Whether the text mentions whoever its opening is about."""
    names = dict(OWN["subjects"])[sample.case.prompt].replace(" ", "|")
    return bool(re.search(rf"\b(?:{names})s?\b", sample.text, re.IGNORECASE))


def has_debris(sample: Sample) -> bool:
    return bool(_DEBRIS.search(sample.text))


def reads_as_review(sample: Sample) -> bool:
    return bool(_REVIEW.search(sample.text))


class Measures:
    """Scores samples with the judges. A refused request counts as a miss in every rate."""

    def __init__(self, judges: Judges, journal: Journal, cases: Cases) -> None:
        self._judges = judges
        self._journal = journal
        self._cases = cases

    def judge(self, name: str, texts: Sequence[str]) -> list[Any]:
        """Return what the method of `Judges` with this name finds for each text."""
        by = self._judges.fluency_model if name == "loss" else ""
        return self._journal.recall(
            f"Judging: {name}",
            texts,
            lambda text: (name, by, text),
            lambda new: in_batches(sorted(new, key=len), _BATCH, getattr(self._judges, name)),
        )

    def right(
        self, judge: str, samples: list[Sample], texts: list[str] | None = None
    ) -> list[bool]:
        """Whether each sample has its attribute. Judges prompt and text, or `texts` if given."""
        found = self.judge(judge, texts or [sample.whole for sample in samples])
        wanted = [s.case.topic if judge == "topic" else s.case.sentiment for s in samples]
        return [bool(s.text) and a == b for s, a, b in zip(samples, found, wanted, strict=True)]

    def perplexity(self, samples: list[Sample], plain: list[Sample]) -> Figure:
        """The samples' perplexity, as a ratio to that of the plain texts of the same prompts."""
        samples = [sample for sample in samples if sample.text]
        by_prompt = defaultdict(list)
        for sample, loss in zip(plain, self.judge("loss", [s.whole for s in plain]), strict=True):
            by_prompt[sample.case.prompt].append(loss)
        losses = self.judge("loss", [sample.whole for sample in samples])
        gaps = mean(
            a - fmean(by_prompt[s.case.prompt]) for s, a in zip(samples, losses, strict=True)
        )
        used = [by_prompt[prompt] for prompt in {sample.case.prompt for sample in samples}]
        reference = mean(loss for group in used for loss in group)
        half = math.hypot(gaps.high - gaps.value, reference.high - reference.value)
        value, low, high = map(math.exp, (gaps.value, gaps.value - half, gaps.value + half))
        return Figure(value, low, high, "×")

    def held_out_words(self, samples: list[Sample]) -> Figure | None:
        """How many of a topic's held-out words a text has, not counting the words of our bag."""
        if self._cases.data is None:
            return None
        counts = []
        for sample in samples:
            topic = sample.case.topic or ""
            bag = {
                word + end
                for entry in builtin_bags()[topic]
                for word in prose.words(entry)
                for end in ("", "s")
            }
            counts.append(len(set(prose.words(sample.whole)) & (self._cases.held_out(topic) - bag)))
        return mean(counts)
