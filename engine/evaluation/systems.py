"""Our own ways of writing a text, as the evaluation runs them."""

import ast
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

from engine.draft import Draft
from engine.evaluation.journal import Journal
from engine.first_start import fit_missing
from engine.messages import Done, Failed, Request
from engine.model import Model
from engine.paper import PaperBatch
from engine.scheduler import Engine
from engine.steering import Steering
from engine.tuning import Tuning

SLOTS = 40
Work = Callable[[list[Request]], Iterator[tuple[Request, Any]]]


@cache
def _engine_digest() -> str:
    """Changes with the engine's code, bags and texts, so that a run never reuses stale samples."""
    digest, engine = hashlib.sha256(), Path(__file__).parents[1]
    for pattern in ("*.py", "bags/*", "texts/*/*", "trained/*", "evaluation/rivals.py"):
        for path in sorted(engine.glob(pattern)):
            content = path.read_bytes()
            digest.update(
                ast.dump(ast.parse(content)).encode() if path.suffix == ".py" else content
            )
    return digest.hexdigest()


@dataclass
class Sample:
    case: Request
    text: str  # empty if the request was refused
    gradient_share: float = 0.0

    @property
    def whole(self) -> str:
        return self.case.prompt + self.text


class Systems:
    def __init__(self, model: Model, heads: Path, journal: Journal) -> None:
        self.model, self._journal = model, journal
        fit_missing(model, [heads])
        self.steering = Steering(model, [heads], Tuning(), guarded=True)

    @cached_property
    def stock(self) -> Any:
        return self.model.checkpoint.stock(self.model.network.device, torch.float32)

    def engine(self, cases: list[Request], *, guarded: bool = True, **changes: Any) -> list[Sample]:
        """Through the engine that serves users. `changes` alters its tuning."""
        tuning = replace(Tuning(), **changes)

        def work(new: list[Request]) -> Iterator[tuple[Request, Any]]:
            engine = Engine(self.steering.variant(tuning, guarded=guarded), SLOTS)
            for event in engine.stream(replace(case, id=str(n)) for n, case in enumerate(new)):
                if isinstance(event, Done):
                    yield new[int(event.id)], [event.text, event.gradient_share]
                elif isinstance(event, Failed):
                    yield new[int(event.id)], [""]

        tuned = cases[0].method != "plain"
        return self.recall(cases[0].method, (tuning, guarded) if tuned else None, cases, work)

    def bags(self, subjects: list[str]) -> dict[str, list[str]]:
        """The words that the model lists for these subjects."""
        requests = [Request(name, "-", name, strength=0, define=True) for name in subjects]
        events = Engine(self.steering, SLOTS).stream(requests)
        return {e.id: e.bags[e.id] or [e.id] for e in events if isinstance(e, Done)}

    def paper(self, cases: list[Request]) -> tuple[list[Sample], list[Sample]]:
        """Every sample of each request, and each request's best one."""

        def work(new: list[Request]) -> Iterator[tuple[Request, Any]]:
            size = SLOTS // new[0].samples
            for part in (new[start : start + size] for start in range(0, len(new), size)):
                groups = [self.steering.drafts(case) for case in part]
                self.write_on_stock([draft for group in groups for draft in group])
                for case, group in zip(part, groups, strict=True):
                    yield case, [d.reply.text for d in (self.steering.best(group), *group)]

        found = list(zip(cases, self._values("paper", None, cases, work), strict=True))
        every = [Sample(case, text, 1.0) for case, texts in found for text in texts[1:]]
        return every, [Sample(case, texts[0], 1.0) for case, texts in found]

    @torch.no_grad()
    def write_on_stock(self, drafts: list[Draft]) -> None:
        batch = PaperBatch(self.stock, self.model.vocabulary, drafts)
        while not all(draft.reply.finished for draft in drafts):
            batch.step()

    def recall(self, title: str, setup: object, cases: list[Request], work: Work) -> list[Sample]:
        values = self._values(title, setup, cases, work)
        return [Sample(case, *value) for case, value in zip(cases, values, strict=True)]

    def _values(self, title: str, setup: object, cases: list[Request], work: Work) -> list[Any]:
        steering, code = self.steering, _engine_digest()
        digests = {
            name: hashlib.sha256(head.offsets.cpu().numpy().tobytes()).hexdigest()
            for name, head in steering.sentiments.items()
        }

        def identity(case: Request) -> object:
            case = replace(case, id="")
            if case.method == "plain" and case.samples == 1:
                case = replace(case, topic=None, sentiment=None)
            head = digests.get(case.sentiment or "")
            return code, self.model.checkpoint.fingerprint, title, setup, case, head

        for case in cases:
            steering.checked(case)
        return self._journal.recall(f"Writing: {title}", cases, identity, work)
