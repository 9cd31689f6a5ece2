"""Lets the contenders take turns, and gathers their figures."""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from engine.api.errors import InputError
from engine.bench.remote import Remote
from engine.bench.report import BASELINE, LLAMA_CPP, markdown
from engine.bench.trial import Timing, Trial

Entry = tuple[str, str, Callable[[Trial], Timing], Trial]  # load, contender, how to run it, trial


def benchmark(
    name: str, device: str, heads: list[Path], *, random: bool, quick: bool, out: Path | None
) -> str:
    if sys.platform != "linux":
        raise InputError("The benchmark reads memory figures that only Linux gives.")
    # Imported here, since each contender's process imports this module before its clock starts.
    from engine.bench.preparation import prepare

    with TemporaryDirectory() as scratch:
        setup = prepare(name, device, heads, Path(scratch), random=random)
        figures = {"model": name + (", random weights" if random else ""), **setup.facts}
        start = partial(Remote, name=setup.model, device=device, heads=setup.heads)
        rounds, tokens = (1, 8) if quick else (2, 80)
        figures |= _starting(start, rounds)
        with start("Ours") as ours, start("Baseline") as baseline:
            entries = _entries(ours, baseline, setup.llama_cpp, tokens, setup.most_rows)
            figures["loads"] = _race(entries, rounds)
            figures["story"] = {length: ours("story_turn", length) for length in (50, 800)}
            figures["soak"] = ours("soak", 20 if quick else 1000)
            # Last, because these load the fp32 model into our process.
            paper = Trial(tokens=3 if quick else 6, method="paper")
            for steering in ("topic", "sentiment"):
                ours("run", replace(paper, steering=steering, tokens=2))
                timing = ours("timed", replace(paper, steering=steering))
                figures["loads"]["1 request"][f"paper, by {steering}"] = asdict(timing)
            figures["divergence"] = ours("divergence")
    if out:
        out.write_text(json.dumps(figures, indent=1))
    return markdown(figures)


def _starting(start: Callable[[str], Remote], rounds: int) -> dict[str, Any]:
    """Seconds from a new process to its first token, and its resident memory once it has served."""
    seconds, resident = defaultdict(list), {}
    for kind in ["Ours", "Baseline"] * rounds:
        began = time.perf_counter()
        with start(kind) as contender:
            loaded = time.perf_counter() - began
            seconds[kind].append(loaded + contender("run", Trial(tokens=16)).first_token)
            resident[kind] = contender("resident")
    return {"start": {kind: median(each) for kind, each in seconds.items()}, "resident": resident}


def _entries(
    ours: Remote,
    baseline: Remote,
    llama_cpp: Callable[[Trial], Timing] | None,
    tokens: int,
    most_rows: int,
) -> list[Entry]:
    loads = {
        f"{rows} request{'s' * (rows > 1)}": Trial(rows, tokens)
        for rows in (1, 4, 16, 64)
        if rows <= most_rows
    }
    loads["an 800-token prompt"] = Trial(1, tokens, 800)
    entries: list[Entry] = []
    for load, trial in loads.items():
        entries.append((load, BASELINE, partial(baseline, "timed"), trial))
        if llama_cpp:
            entries.append((load, LLAMA_CPP, llama_cpp, trial))
        variants = {
            f"fast, by {each}": replace(trial, steering=each)
            for each in ("topic", "sentiment", "both")
        }
        if trial.rows > 1:
            variants["fast, mixed settings"] = replace(trial, steering="mixed")
        variants["fast, by both, a gradient on every token"] = replace(trial, every_token=True)
        entries += [(load, title, partial(ours, "timed"), each) for title, each in variants.items()]
    return entries


def _race(entries: list[Entry], rounds: int) -> dict[str, dict[str, Any]]:
    """Each figure's median over the rounds, after a short one to warm up."""
    for _, title, run, trial in tqdm(entries, "Warming up", leave=False, disable=None):
        if title != LLAMA_CPP and not trial.prompt_tokens:
            run(replace(trial, tokens=3))
    timings = defaultdict(list)
    turns = [(seed, entry) for seed in range(rounds) for entry in entries]
    for seed, (load, title, run, trial) in tqdm(turns, "Timing", leave=False, disable=None):
        timings[load, title].append(asdict(run(replace(trial, seed=seed))))
    loads: dict[str, dict[str, Any]] = defaultdict(dict)
    for (load, title), each in timings.items():
        loads[load][title] = {
            k: v if v is None else median(t[k] for t in each) for k, v in each[0].items()
        }
    return loads
