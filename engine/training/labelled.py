"""Reads labelled texts for `steerbot train`."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

from engine.api.errors import InputError
from engine.api.topics import MAX_NAME_LENGTH, OFF, normalize
from engine.training.columns import MAX_CLASSES, Ask, Table, find_columns, refuse
from engine.training.tables import read_rows

MIN_TEXTS = 10
_YES_AND_NO = [("1", "0"), ("1", "-1"), ("true", "false"), ("yes", "no"), ("да", "нет")]

Texts = dict[str, list[list[str]]]  # for each class, the texts of each file that has it


def read_labelled(
    paths: list[Path],
    only: Collection[str] = (),
    *,
    text: str | None = None,
    label: str | None = None,
    ask: Ask = refuse,
) -> Texts:
    """`text` and `label` name columns. Repeats are left out, or they would flatter the accuracy."""
    classes: Texts = defaultdict(list)
    first_lines: dict[str, str] = {}
    for path in paths:
        rows, found = read_rows(path), defaultdict[str, dict[str, None]](dict)
        try:
            table = find_columns(rows, text, label, ask)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        for where, content, name in _pairs(path, table):
            if not only or name in only:
                found[name][content] = None
                first_lines.setdefault(name, where)
        for name, contents in found.items():
            classes[name].append(list(contents))
    if missing := set(only) - set(classes):
        raise InputError(f"No text has the label “{min(missing)}”.")
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"A head needs 2 to {MAX_CLASSES} labels, and these files have {len(classes)}. "
            "--label-column names their column, and --classes keeps some of them."
        )
    for name, parts in classes.items():
        if name == OFF or len(name) > MAX_NAME_LENGTH:
            raise InputError(
                f"{first_lines[name]}: a label has up to {MAX_NAME_LENGTH} characters, "
                f"and cannot be “{OFF}”, which turns steering off."
            )
        if (count := sum(map(len, parts))) < MIN_TEXTS:
            raise InputError(
                f"{first_lines[name]}: the label “{name}” has {count} different texts, and needs "
                f"at least {MIN_TEXTS}. Correct it, or keep only the others with --classes."
            )
    return dict(sorted(classes.items()))


def sampled(texts: Texts, per_class: int) -> Texts:
    """At most so many texts for a class from each file, drawn at random."""
    return {
        name: [Random(0).sample(part, min(per_class, len(part))) for part in parts]
        for name, parts in texts.items()
    }


def with_telling_names(texts: Texts, head: str) -> Texts:
    """`/sentiment 1` would say nothing, so such labels take the head's name."""
    for yes, no in _YES_AND_NO:
        if texts.keys() == {yes, no}:
            return {head: texts[yes], f"not {head}": texts[no]}
    return {
        name if any(map(str.isalpha, name)) else f"{head} {name}": parts
        for name, parts in texts.items()
    }


def _label(cell: str) -> str:
    """A spreadsheet may save the number 1 as 1.0 or 1,00."""
    with suppress(ValueError):
        return f"{float(cell.replace(',', '.')):.15g}"
    return normalize(cell)


def _pairs(path: Path, table: Table) -> Iterator[tuple[str, str, str]]:
    """Each row's place, text and label."""
    for line, cells in table.rows:
        where, padded = f"{path}, line {line}", cells + [""] * len(table.names)
        content, name = padded[table.text], _label(padded[table.label])
        if len(cells) > len(table.names):
            raise InputError(
                f"{where}: more cells than the other rows have. "
                "Put quotation marks around a text that holds the separator."
            )
        if not content or not name:
            raise InputError(f"{where}: no {'label' if content else 'text'}.")
        yield where, content, name
