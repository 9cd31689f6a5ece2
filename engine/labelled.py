"""Reads labelled texts for `steerbot train`."""

import csv
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from random import Random

from engine.errors import InputError
from engine.topics import OFF

FEWEST_TEXTS = 10
MOST_CLASSES = 20


Texts = dict[str, list[list[str]]]  # for each class, the texts of each file that has it


def read_labelled(
    paths: list[Path], per_class: int, column: str = "label", only: Collection[str] = ()
) -> Texts:
    """A file gives at most `per_class` texts to a class, drawn at random.

    Labels come from `column` in the files that have it, and from “label” in the others.
    """
    classes: Texts = defaultdict(list)
    for path in paths:
        for label, texts in _read(path, column.casefold()).items():
            if not only or label in only:
                classes[label].append(Random(0).sample(texts, min(per_class, len(texts))))
    if missing := set(only) - set(classes):
        raise InputError(f"No text has the label “{min(missing)}”.")
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"A head needs 2 to {MOST_CLASSES} labels, and these files have {len(classes)}."
        )
    for label, parts in classes.items():
        if label == OFF:
            raise InputError(f"The label “{OFF}” is taken: it turns steering off. Rename it.")
        if (count := sum(map(len, parts))) < FEWEST_TEXTS:
            raise InputError(f"“{label}” has {count} texts, and needs at least {FEWEST_TEXTS}.")
    return dict(sorted(classes.items()))


def _read(path: Path, column: str) -> dict[str, list[str]]:
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as “CSV UTF-8”.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    skipped, separator, names = _header(path, lines, column)
    text_at, label_at = names.index("text"), names.index(column if column in names else "label")
    classes = defaultdict(list)
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [" ".join(cell.split()) for cell in row] + [""] * len(names)
            if not any(cells) or [cell.casefold() for cell in cells[: len(names)]] == names:
                continue
            if any(cells[len(names) :]):
                raise csv.Error(
                    f"more cells than the header has. Quote texts that hold “{separator}”"
                )
            if not cells[text_at] or not cells[label_at]:
                raise csv.Error(f"no {'label' if cells[text_at] else 'text'}")
            classes[cells[label_at].casefold()].append(cells[text_at])
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + reader.line_num}: {error}.") from None
    return classes


def _header(path: Path, lines: list[str], column: str) -> tuple[int, str, list[str]]:
    """How many lines run up to the header's end, its separator, and its column names."""
    for number, line in enumerate(lines[:50], 1):
        for separator in ",;\t|":
            names = [name.strip().strip('"').casefold() for name in line.split(separator)]
            if "text" in names and {column, "label"} & set(names):
                return number, separator, names
    raise InputError(f"{path} needs a header row with the columns “text” and “{column}”.")
