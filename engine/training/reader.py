"""Fits the reader's probes to a model, from the labelled messages, openings and lines that ship.

    python -m engine.training.reader MODEL

fits them on all of those, and saves them among the shipped ones.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from random import Random

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from tqdm import tqdm

from engine.api.catalog import SHIPPED, write_atomically
from engine.api.intents import Intent
from engine.api.language import CODES, ENGLISH, TEXTS, read_csv
from engine.generation import reader
from engine.generation.reader import HARMS, PERSONS, TENSES, Reader, features
from engine.model.model import Model
from engine.training.regression import Rows, fit

Table = list[dict[str, str]]

_PENALTY = 0.03  # the L2 penalty
_PRIOR_WEIGHT = 0.5  # of each class's log-frequency, in its bias
_BATCH_SIZE = 16  # texts
_MOST_ON_CPU = 30  # messages of one label in one language, at a first start
_LINES = 3600  # sampled from `guard.csv`, for the probe `harm`
_LINES_ON_CPU = 400  # the same, at a first start


def load_or_fit_reader(model: Model) -> Reader | None:
    """None for a base model, which could not retell a message either."""
    if not model.is_tuned:
        return None
    if (path := _shipped(model)).exists():
        tensors = load_file(path)
    else:
        codes = [code for code in CODES if code == ENGLISH or code in model.languages]
        is_slow = model.network.device.type == "cpu"
        most, lines = (_MOST_ON_CPU, _LINES_ON_CPU) if is_slow else (sys.maxsize, _LINES)
        tables = _table(codes, "messages", most), _table(codes, "voices"), _lines(codes, lines)
        inputs = tables, Path(reader.__file__).read_bytes()
        tensors = model.store.fetch("reader", inputs, lambda: _fit(model, *tables))
    return Reader(model, tensors)


def _shipped(model: Model) -> Path:
    return SHIPPED / "readers" / f"{model.checkpoint.fingerprint}.safetensors"


def _table(codes: Sequence[str], name: str, most: int = sys.maxsize) -> Table:
    """The rows of these languages' files, with at most `most` of one label from each file."""
    rows = []
    for code in codes:
        seen = Counter[str | None]()
        for row in read_csv(TEXTS / code / f"{name}.csv"):
            seen[label := row.get("label")] += 1
            if not label or seen[label] <= most:
                rows.append(row)
    return rows


def _lines(codes: Sequence[str], count: int) -> Table:
    """Sample the guard's texts that have no `before`, each labelled with one of `HARMS`."""
    rows = []
    for row in (row for row in _table(codes, "guard") if not row["before"]):
        labels = row["labels"].split()
        label = "abuse" if "abuse" in labels else "lurid" if {"sex", "gore"} & {*labels} else "none"
        rows.append({"text": row["text"], "label": label})
    return Random(0).sample(rows, min(count, len(rows)))


def _fit(model: Model, messages: Table, voices: Table, lines: Table) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    work: list[tuple[Table, list[tuple[str, str, Sequence[str]]]]] = [
        (messages, [("intent", "label", list(Intent))]),
        (voices, [("person", "person", PERSONS), ("tense", "tense", TENSES)]),
        (lines, [("harm", "label", HARMS)]),
    ]
    with tqdm(total=len(messages + voices + lines), desc="First start: fitting the reader") as bar:
        for table, probes in work:
            with closing(Rows()) as rows:
                for start in range(0, len(table), _BATCH_SIZE):
                    texts = [row["text"] for row in table[start : start + _BATCH_SIZE]]
                    rows.add(features(model, texts))
                    bar.update(len(texts))
                for name, column, classes in probes:
                    labels = torch.tensor([classes.index(row[column]) for row in table])
                    probe = fit(rows, labels, torch.ones(len(table), dtype=torch.bool), _PENALTY)
                    # `fit` weighs all classes the same, but people send some far more often.
                    bias = probe.bias + _PRIOR_WEIGHT * labels.bincount().log()
                    tensors |= {f"{name}.weight": probe.weight, f"{name}.bias": bias}
    return tensors


if __name__ == "__main__":
    loaded = Model.load(sys.argv[1])
    fitted = _fit(loaded, _table(CODES, "messages"), _table(CODES, "voices"), _lines(CODES, _LINES))
    write_atomically(_shipped(loaded), save(fitted, {"model": loaded.checkpoint.name}))
