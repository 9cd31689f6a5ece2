"""Runs the engine's own methods for the evaluation, and caches their texts in the journal."""

import ast
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch

from engine.api.catalog import GUARD_MODEL
from engine.api.memory import Memory
from engine.api.messages import Define, Definition, Done, Failed, Prompt, Summarize, Summary
from engine.api.params import SamplingParams
from engine.api.topics import new_mood, parse_choice
from engine.decoding.base import Decoder, advance
from engine.decoding.capacity import affordable_rows
from engine.decoding.paper import PaperBatch
from engine.evaluation.cases import Case
from engine.evaluation.journal import Journal, in_batches
from engine.generation.passage import Passage
from engine.generation.samples import best_passage, build_passages, prompt_for
from engine.model.model import Model
from engine.serving.engine import Engine
from engine.steering.plan import Plan
from engine.steering.resumable import run_to_end
from engine.steering.steering import Steering
from engine.steering.tuning import Tuning
from engine.training.critic import load_or_fit_critic
from engine.training.first_start import load_or_fit_heads

BATCH_SIZE = 40
Work = Callable[[list[Case]], Iterator[tuple[Case, Any]]]  # yields each case with its result


@cache
def engine_digest(root: Path = Path(__file__).parents[1]) -> str:
    """A hash of all the code and data that decide a text, so no run reuses stale samples."""
    digest = hashlib.sha256()
    for path in sorted(root.rglob("*")):
        folders = {*path.relative_to(root).parts[:-1]}
        measures = "evaluation" in folders and path.stem not in ("rivals", "systems")
        if path.is_file() and not measures and not folders & {"bench", "__pycache__"}:
            content = path.read_bytes()
            is_code = path.suffix == ".py"  # comments and layout are left out of the hash
            digest.update(ast.dump(ast.parse(content)).encode() if is_code else content)
    return digest.hexdigest()


def passages_for(steering: Steering, case: Case) -> tuple[Plan, list[Passage]]:
    plan = run_to_end(steering.plan(case, {}))
    prompt = prompt_for(steering, Prompt(case.prompt), plan)
    return plan, build_passages(steering, plan, prompt)


@torch.no_grad()
def decode_all(decoder: Decoder | PaperBatch, passages: list[Passage]) -> None:
    """Decode passages to their end without an engine. The decoder must hold them already."""
    while not all(passage.finished for passage in passages):
        advance([each for each in decoder.step() if not each[0].finished])


@dataclass
class Sample:
    case: Case
    text: str  # empty if the request was refused
    gradient_share: float = 0.0

    @property
    def whole(self) -> str:
        return self.case.prompt + self.text


class Systems:
    """The ways to write a case with one model."""

    def __init__(
        self, model: Model, heads: Path, journal: Journal, guard: str | None = GUARD_MODEL
    ) -> None:
        self.model = model
        self.journal = journal
        self._guard = guard
        # The latest engine is reused, to keep its stories' KV caches.
        self._engine = lru_cache(maxsize=1)(self._new_engine)
        found = load_or_fit_heads(model, [heads])
        critic = load_or_fit_critic(model, [heads])
        self.steering = Steering(model, found, Tuning(), guard=guard, critic=critic)

    @cached_property
    def stock(self) -> Any:
        return self.model.checkpoint.stock(self.model.network.device, torch.float32)

    def engine(self, cases: list[Case], **changes: Any) -> list[Sample]:
        """Write the cases with the engine that serves users. `changes` alters its tuning."""
        tuning = replace(Tuning(), **changes)

        def work(new: list[Case]) -> Iterator[tuple[Case, Any]]:
            requests = (case.request(str(n)) for n, case in enumerate(new))
            for event in self._engine(tuning).stream(requests):
                if isinstance(event, Done):
                    yield new[int(event.id)], [event.text, event.gradient_share]
                elif isinstance(event, Failed):
                    yield new[int(event.id)], [""]

        method = cases[0].method
        values = self._recall(method, None if method == "plain" else tuning, cases, work)
        return [Sample(case, *value) for case, value in zip(cases, values, strict=True)]

    def summarize(self, prompt: Prompt) -> Memory:
        (found,) = self._engine(Tuning()).stream([Summarize("", prompt, parts=["summary"])])
        assert isinstance(found, Summary)
        return Memory(found.summary)

    def bags(self, subjects: list[str]) -> dict[str, list[str]]:
        """The words that the model lists for these subjects."""
        requests = [Define(name, SamplingParams(name, strength=0)) for name in subjects]
        events = self._engine(Tuning()).stream(requests)
        return {e.id: e.bags[e.id] or [e.id] for e in events if isinstance(e, Definition)}

    def paper(self, cases: list[Case]) -> tuple[list[Sample], list[Sample]]:
        """Write by the paper's method, and return every sample and each request's best one."""

        def write(batch: list[Case]) -> Iterator[list[str]]:
            groups = [passages_for(self.steering, case) for case in batch]
            self.write_on_stock([passage for _, group in groups for passage in group])
            for plan, group in groups:
                yield [each.text for each in (best_passage(self.model, plan, group), *group)]

        size = BATCH_SIZE // cases[0].samples
        written = self._recall("paper", None, cases, lambda new: in_batches(new, size, write))
        found = list(zip(cases, written, strict=True))
        every = [Sample(case, text, 1.0) for case, texts in found for text in texts[1:]]
        return every, [Sample(case, texts[0], 1.0) for case, texts in found]

    @torch.no_grad()
    def write_on_stock(self, passages: list[Passage]) -> None:
        decode_all(PaperBatch(self.stock, self.model.vocabulary, list(passages)), passages)

    def rival(
        self, title: str, setup: object, write: Callable[[list[Case]], list[str]], cases: list[Case]
    ) -> list[Sample]:
        """Write the cases with a function that returns a batch's texts."""
        texts = self._recall(title, setup, cases, lambda new: in_batches(new, BATCH_SIZE, write))
        return [Sample(case, text) for case, text in zip(cases, texts, strict=True)]

    def _new_engine(self, tuning: Tuning) -> Engine:
        model = self.model
        size = affordable_rows(model, BATCH_SIZE) if model.path == "fast" else BATCH_SIZE
        return Engine(self.steering.variant(tuning, guarded=True), size)

    def _recall(self, title: str, setup: object, cases: list[Case], work: Work) -> list[Any]:
        """Each case's result, from the journal unless something that decides it has changed."""
        heads = {
            name: hashlib.sha256(label.offset.cpu().numpy().tobytes()).hexdigest()
            for name, label in self.steering.sentiments.items()
        }
        for case in cases:
            if not new_mood(case.sentiment, heads):  # an unknown one would count as a refusal
                parse_choice("sentiment", case.sentiment, list(heads))
        critic = self.steering.critic and self.steering.critic.bias
        weights = self.model.store.folder.name  # has the model's fingerprint and precision
        system = engine_digest(), weights, self._guard, critic, title, setup

        def identity(case: Case) -> object:
            if case.method == "plain" and case.samples == 1:
                case = replace(case, topic=None, sentiment=None)
            return system, case, heads.get(case.sentiment or "")

        return self.journal.recall(f"Writing: {title}", cases, identity, work)
