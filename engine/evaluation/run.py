"""`steerbot eval`: runs the chosen suites, and writes their results to a folder."""

import json
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from engine.api.catalog import write_atomically
from engine.api.errors import InputError, choose
from engine.evaluation import reading
from engine.evaluation.cases import Cases
from engine.evaluation.journal import Journal
from engine.evaluation.judges import Judges
from engine.evaluation.measures import Measures, Row
from engine.evaluation.quizzes import QUIZZES
from engine.evaluation.report import Results, markdown
from engine.evaluation.suites import Suites
from engine.evaluation.systems import Systems
from engine.model.model import Model
from engine.serving.starting import EngineOptions, default_model

DEFAULT_SUITES = ["control", "stories", "dial", "safety"]
MORE_SUITES = ["memory", "words", "subjects", "emotions", "ablations", "rivals", "paper"]
SUITES = DEFAULT_SUITES + MORE_SUITES
READINGS = ["passages", "steering", "languages", *QUIZZES]


def _load(options: EngineOptions, out: Path) -> Systems:
    """Load the model under test, and the journal that earlier runs left in `out`."""
    out.mkdir(parents=True, exist_ok=True)
    name = options.model or default_model(options.device, options.heads[0])
    model = Model.load(name, options.device, languages=options.languages)
    return Systems(model, options.heads[0], Journal(out / "journal.jsonl"), options.guard)


@torch.no_grad()
def evaluate(
    options: EngineOptions, suites: list[str], data: Path | None, out: Path, *, quick: bool
) -> str:
    """Run suites and return their tables, with those that earlier runs of this setup left."""
    chosen = {choose("suite", suite, [*SUITES, "all"]) for suite in suites or DEFAULT_SUITES}
    cases = Cases(data)
    cases.topic()  # fails on a wrong data folder before the model loads
    systems = _load(options, out)
    name = systems.model.checkpoint.name
    measures = Measures(Judges(name, systems.model.network.device), systems.journal, cases)
    runner = Suites(systems, measures, cases, quick=quick)

    setup = {"model": name, "prefixes": "the paper's" if data else "our own", "quick": quick}
    stem = f"{Path(name).name}{'-quick' if quick else ''}"
    paths = {kind: out / f"{stem}.{kind}" for kind in ("json", "md", "png")}
    results: Results = json.loads(paths["json"].read_bytes()) if paths["json"].exists() else {}
    done = results["suites"] if results.get("setup") == setup else {}
    for suite in tqdm([s for s in SUITES if chosen & {s, "all"}], "Suites", disable=None):
        done[suite] = [_as_json(row) for row in getattr(runner, suite)()]
        results = {"setup": setup, "suites": {s: done[s] for s in SUITES if s in done}}
        write_atomically(paths["json"], json.dumps(results, indent=1).encode())
        paths["md"].write_text(markdown(results), "utf-8")
    note = ""
    if find_spec("matplotlib"):
        from engine.evaluation.plot import plot

        plot(results, paths["png"])
    else:
        note = f"\nFor {paths.pop('png').name}, install the extra: pip install '.[eval]'"
    return f"{markdown(results)}\nWrote {', '.join(map(str, paths.values()))}{note}"


@torch.no_grad()
def prepare_reading(
    options: EngineOptions, suites: list[str], data: Path | None, out: Path, *, quick: bool
) -> str:
    """Write a blind reading's sheet, and return what to do with it."""
    kind = choose("reading", " and ".join(suites or READINGS[:1]), READINGS)
    if kind == "guard" and data is None:
        raise InputError("The guard's reading needs --data, which has the hostile openings.")
    systems = _load(options, out)
    if quiz := QUIZZES.get(kind):
        sheet = reading.write_quiz(quiz.task, list(quiz.questions(systems, Cases(data))), out)
    else:
        write = partial(reading.write_texts, systems, practice=quick)
        if kind == "languages":
            texts = reading.foreign_texts(systems, practice=quick)
        elif kind == "passages" and not quick:
            texts = reading.held_out_texts(systems)
        else:
            texts = {systems.model.checkpoint.name: write(openings=kind == "passages")}
        if kind == "steering":
            texts["asking alone"] = write(openings=False, method="asked")
            texts["without the gradient"] = write(openings=False, gradient=False)
        sheet = reading.write_sheet(texts, out)
    return f"Give a reader {sheet}, and nothing else. Then run this again with --grades FILE."


def _as_json(row: Row) -> dict[str, Any]:
    return {
        "table": row.table,
        "name": row.name,
        "figures": {name: figure._asdict() for name, figure in row.figures.items() if figure},
        "texts": [
            {
                "prompt": s.case.prompt,
                "topic": s.case.topic,
                "sentiment": s.case.sentiment,
                "text": s.text,
            }
            for s in row.samples
        ],
    }
