"""Fits the sentiment and toxicity heads to a model that lacks them, from the shipped texts."""

from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from engine.api.catalog import GUARD_HEAD
from engine.api.language import ENGLISH, TEXTS, read_csv
from engine.model.model import Model
from engine.steering.heads import Head, find_heads
from engine.training.labelled import Texts
from engine.training.trainer import train

_FILES = {"sentiment": ["moods.csv"], GUARD_HEAD: ["civil.csv", "insults.csv"]}


def shipped_texts(model: Model, head: str) -> Texts:
    """Read a head's training texts in the model's first language, falling back to English."""
    paths = [model.language.folder / name for name in _FILES[head]]
    texts: Texts = {}
    for path in (p if p.exists() else TEXTS / ENGLISH / p.name for p in paths):
        rows = read_csv(path)
        for label in {row["label"] for row in rows}:
            texts.setdefault(label, []).append([r["text"] for r in rows if r["label"] == label])
    return dict(sorted(texts.items()))


def load_or_fit_heads(model: Model, folders: Sequence[Path]) -> dict[str, Head]:
    """Return all of the model's heads, fitting any that are missing into the first folder."""
    found = find_heads(model.checkpoint.fingerprint, folders)
    # A new sentiment head would override the class "positive" of an operator's own head.
    has_moods = any("positive" in head.classes for head in found.values())
    for name in _FILES:
        if name not in found and not (name == "sentiment" and has_moods):
            texts = shipped_texts(model, name)
            total = sum(len(part) for parts in texts.values() for part in parts)
            with tqdm(total=total, desc=f"First start: fitting {name}", unit=" texts") as bar:
                found[name] = train(model, name, texts, bar.update)[0]
            found[name].save(folders[0])
    return found
