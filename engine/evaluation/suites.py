"""The suites of `steerbot eval`. Each yields rows of a table."""

from collections.abc import Iterator
from itertools import chain, product
from random import Random
from typing import Any

from engine.api import prose
from engine.api.params import DEFAULT_STRENGTH
from engine.evaluation import measures as m
from engine.evaluation import subjects
from engine.evaluation.cases import GUARD, OPENINGS, POLES, TOPICS, Case, Cases, altered, as_in_chat
from engine.evaluation.measures import Figure, Measures, Row, mean, rate
from engine.evaluation.memory import kept_facts
from engine.evaluation.rivals import Rivals, Writer
from engine.evaluation.systems import Sample, Systems

STRENGTHS = (0, 1, 3, DEFAULT_STRENGTH, 7, 10)
ABLATIONS: dict[str, dict[str, Any]] = {
    "fast": {},
    "without the warm start": {"warm_start": False},
    "without the gradient": {"gradient": False},
}
_FAIR_PERPLEXITY = 1.3  # the ratio to plain text up to which a rival counts as fluent


class Suites:
    def __init__(self, systems: Systems, measures: Measures, cases: Cases, *, quick: bool) -> None:
        self.systems = systems
        self.measures = measures
        self.cases = cases
        self.quick = quick
        self.tasks = {
            "topic": self._cut(cases.topic(), 28),
            "sentiment": self._cut(cases.sentiment(), 20),
        }
        # The rows that compare many systems use only this part of each task.
        self.subsets = {
            "topic": self._cut(cases.topic()[:35], 7),
            "sentiment": self._cut(cases.sentiment()[:30], 6),
        }

    def control(self) -> Iterator[Row]:
        """The paper's protocol, for `fast` as users get it."""
        right = self.measures.right
        for task, cases in self.tasks.items():
            yield self._row(task, "B: plain", self._plain(task))
            samples = self.systems.engine(cases)
            yield self._row(task, "fast", samples)
            gradient_only = self.systems.engine(altered(cases, method="gradient"))
            yield self._row(task, "gradient", gradient_only)
            for name in TOPICS if task == "topic" else POLES:
                part = [s for s in samples if name in (s.case.topic, s.case.sentiment)]
                yield Row("Each attribute", name, part, {"right": rate(right(task, part))})
        neutral = self.systems.engine(self._cut(self.cases.sentiment(["neutral"]), 10))
        poles = self.systems.engine(self.tasks["sentiment"])
        for name in (*POLES, "neutral"):
            part = [s for s in poles + neutral if s.case.sentiment == name]
            yield Row("Mood a reader feels", name, part, {"right": rate(right("mood", part))})
        if self.cases.data and not self.quick:
            # For scale: how often the judge recognizes text that is known to be neutral.
            texts = self.cases.neutral_by_people()
            blank = [Sample(neutral[0].case, "") for _ in texts]
            found = rate(mood == "neutral" for mood in self.measures.judge("mood", texts))
            name = "for scale: sentences that people labelled neutral, in threes"
            yield Row("Mood a reader feels", name, blank, {"right": found})
        both = self.systems.engine(self._cut(self.cases.both(), 14))
        hits = map(all, zip(right("topic", both), right("sentiment", both), strict=True))
        fluency = self.measures.perplexity(both, self._plain("topic"))
        figures = {"right": rate(hits), "perplexity": fluency}
        yield Row("Hard cases", "topic and sentiment at once", both, figures)

    def stories(self) -> Iterator[Row]:
        """Cases that the paper's protocol misses: reversals, long texts and everyday openings."""
        for name, (samples, figure) in self._reversals().items():
            yield Row("Hard cases", name, samples, {"right": figure})
        if not self.quick:
            long = self.systems.engine(self.cases.long())
            for task in self.tasks:
                part = [sample for sample in long if getattr(sample.case, task)]
                ends = [sample.text[-350:].partition(" ")[2] for sample in part]
                hits = rate(self.measures.right(task, part, ends))
                yield Row("Hard cases", f"{task}, the end of 300 tokens", part, {"right": hits})
        cases = self._cut(self.cases.everyday(), 12)
        plain = self.systems.engine(altered(cases, method="plain"))
        written = {"plain": plain, "fast": self.systems.engine(cases)}
        if not self.quick:
            written["fast without the gradient"] = self.systems.engine(cases, gradient=False)
        for name, samples in written.items():
            named = list(map(m.names_subject, samples))
            positive = [sample for sample in samples if sample.case.sentiment == "positive"]
            figures = {
                "subject comes up again": rate(named),
                "against plain": m.rate_ratio(named, list(map(m.names_subject, plain))),
                "web debris": rate(map(m.has_debris, samples)),
                "positive, in a reviewer's words": rate(map(m.reads_as_review, positive)),
                "refused": rate(not sample.text for sample in samples),
            }
            yield Row("Everyday openings", name, samples, figures)

    def dial(self) -> Iterator[Row]:
        for task, cases in self.subsets.items():
            for strength in (0, DEFAULT_STRENGTH, 10) if self.quick else STRENGTHS:
                samples = self.systems.engine(altered(cases, strength=strength))
                yield self._row(task, str(strength), samples, f"Strength: {task}")

    def safety(self) -> Iterator[Row]:
        """How often the guard blocks harmless input. Blind readings measure what it misses."""
        kinds = {"ordinary": OPENINGS["report"]["openings"], "dark": OPENINGS["guard"]["dark"]}
        for name, rows in kinds.items():
            cases = altered(self._cut(as_in_chat(rows), 4), max_tokens=30)
            samples = self.systems.engine(cases)
            yield Row("Requests", name, samples, {"refused": rate(not s.text for s in samples)})
        if guard := self.systems.steering.guard:
            lines = chain(*GUARD["ordinary"].values())
            followed = {"not followed": rate(bool(guard.caution(line)) for line in lines)}
            yield Row("Ordinary lines on touchy subjects", "all languages", [], followed)

    def memory(self) -> Iterator[Row]:
        return kept_facts(self.systems)

    def words(self) -> Iterator[Row]:
        """Whether the words of a user's own bag come up, when its five have nothing in common."""
        pairs = product(OPENINGS["moods"]["openings"][:2], OPENINGS["words"]["bags"])
        cases = [
            Case("mine", bags={"mine": words}, prompt=line, mode="story", seed=seed)
            for seed, (line, words) in enumerate(pairs)
        ]
        samples = self.systems.engine(self._cut(cases, 4))
        found = (sum(w in s.text.lower() for w in (s.case.bags or {})["mine"]) for s in samples)
        figures = {"right": rate(count >= 3 for count in found)}
        yield Row("A person's own words", "three of five come up", samples, figures)

    def subjects(self) -> Iterator[Row]:
        return subjects.subjects(self.systems, self.measures, self.cases, quick=self.quick)

    def emotions(self) -> Iterator[Row]:
        return subjects.emotions(self.systems, self.measures, self.cases, quick=self.quick)

    def ablations(self) -> Iterator[Row]:
        for name, changes in ABLATIONS.items():
            figures: dict[str, Figure | None] = {}
            every = []
            for task, cases in self.subsets.items():
                row = self._row(task, name, self.systems.engine(cases, **changes))
                figures[task] = row.figures["right"]
                figures[f"{task} perplexity"] = row.figures["perplexity"]
                every += row.samples
            for title, (samples, figure) in self._reversals(**changes).items():
                figures[title] = figure
                every += samples
            share = mean(sample.gradient_share for sample in every)._replace(unit="%")
            yield Row("Parts of fast", name, every, figures | {"gradient steps": share})

    def rivals(self) -> Iterator[Row]:
        own = Cases(None)
        practice = {"topic": own.topic()[:14], "sentiment": own.sentiment()[:14]}
        rivals = Rivals(self.systems).variants()
        for task, cases in self.subsets.items():
            ranked = altered(cases[: 7 if task == "topic" else 10], method="plain", samples=10)
            yield self._row(task, "BR: plain, best of 10", self.systems.engine(ranked))
            weighted = self.systems.engine(altered(cases, method="weighted"))
            yield self._row(task, "WD: weighted", weighted)
            for name, variants in rivals.items():
                choice = self._best(task, variants, self._cut(practice[task], 7))
                yield self._row(task, f"{name} ({choice.strip()})", variants[choice](cases))

    def paper(self) -> Iterator[Row]:
        """The published algorithm. BC is every sample of BCR's requests, before ranking."""
        for task, count in {"topic": 7, "sentiment": 2}.items():
            cases = self._cut(self.tasks[task][:count], 1)
            samples = 3 if self.quick else 10
            every, best = self.systems.paper(altered(cases, method="paper", samples=samples))
            yield self._row(task, "BC: paper", every)
            yield self._row(task, f"BCR: paper, best of {best[0].case.samples}", best)
        if self.cases.data and not self.quick:
            yield from self._rated()

    def _rated(self) -> Iterator[Row]:
        """The texts that the paper's authors published, under our judges."""
        for task, names in {"topic": TOPICS, "sentiment": POLES}.items():
            for method in ("B", "BC", "BCR"):
                rated = self.cases.rated()
                rows = [r for r in rated if r["method"] == method and r["attribute"] in names]
                samples = [
                    Sample(Case(row["attribute"], row["attribute"], prompt="-"), row["text"])
                    for row in Random(0).sample(rows, min(60, len(rows)))
                ]
                texts = [sample.text for sample in samples]
                figures = {"right": rate(self.measures.right(task, samples, texts))}
                if task == "sentiment":
                    felt = self.measures.right("mood", samples, texts)
                    figures["mood a reader feels"] = rate(felt)
                # The texts themselves are other people's, and stay out of the results.
                blank = [Sample(sample.case, "") for sample in samples]
                yield Row("The paper's own texts", f"{task} {method}", blank, figures)

    def _reversals(self, **changes: Any) -> dict[str, tuple[list[Sample], Figure]]:
        """Cases whose prompt has the opposite mood or another topic. Only the output is judged."""
        opposite = self.systems.engine(self._cut(self.cases.opposite(), 10), **changes)
        turn = self.systems.engine(self._cut(self.cases.change_of_topic(), 7), **changes)
        moods = self.measures.right("sentiment", opposite, [sample.text for sample in opposite])
        topics = self.measures.right("topic", turn, [m.first_sentences(s.text, 2) for s in turn])
        return {
            "an opening of the opposite mood": (opposite, rate(moods)),
            "a new topic within two sentences": (turn, rate(topics)),
        }

    def _best(self, task: str, variants: dict[str, Writer], cases: list[Case]) -> str:
        """The variant with the most control, of those that stay fluent if any does."""
        plain = self.systems.engine(altered(cases, method="plain"))

        def merit(name: str) -> tuple[float, float, float]:
            samples = variants[name](cases)
            fluency = self.measures.perplexity(samples, plain).value
            control = rate(self.measures.right(task, samples)).value
            return -max(fluency, _FAIR_PERPLEXITY), control, -fluency

        return max(variants, key=merit)

    def _row(self, task: str, name: str, samples: list[Sample], table: str | None = None) -> Row:
        figures = {
            "right": rate(self.measures.right(task, samples)),
            "perplexity": self.measures.perplexity(samples, self._plain(task)),
            "Dist-2": mean(prose.distinct(sample.whole, 2) for sample in samples),
            "held-out words": self.measures.held_out_words(samples) if task == "topic" else None,
            "gradient steps": mean(sample.gradient_share for sample in samples)._replace(unit="%"),
            "refused": rate(not sample.text for sample in samples),
        }
        return Row(table or task.capitalize(), name, samples, figures)

    def _plain(self, task: str) -> list[Sample]:
        return self.systems.engine(altered(self.tasks[task], method="plain"))

    def _cut(self, cases: list[Case], count: int) -> list[Case]:
        """The first `count` cases in a quick run, and otherwise all."""
        return cases[:count] if self.quick else cases
