"""Reads labelled texts for `steerbot train`."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from warnings import warn

from engine.api.catalog import MAX_CLASSES
from engine.api.charsets import decode_file
from engine.api.errors import InputError
from engine.api.tables import Row, is_json, split_rows
from engine.api.topics import MAX_NAME_LENGTH, OFF, normalize
from engine.training.columns import Ask, find_columns, is_prose, recurring_labels, refuse

MIN_TEXTS = 10
MAX_BYTES = 200 * 2**20
_MAX_BAD_ROWS = 3  # the most rows that may be skipped in a small file
_MAX_BAD_FRACTION = 0.05  # the share of rows that may be skipped in a large file
_CUT_OUT = re.compile(r"[^(\[{]*\w\W?[)\]}]")  # a label with a closing bracket alone
_YES_AND_NO = [("1", "0"), ("1", "-1"), ("true", "false"), ("yes", "no"), ("да", "нет")]

Texts = dict[str, list[list[str]]]  # for each class, the texts of each file that has it


def read_labelled(
    paths: list[Path],
    only: Collection[str] = (),
    *,
    text: str | None = None,
    label: str | None = None,
    ask: Ask = refuse,
    report: Callable[[str], None] = warn,
) -> Texts:
    """Read texts by class. `text` and `label` name columns, and `report` gets any warnings.

    Duplicates are dropped, or they would inflate the held-out accuracy.
    """
    classes: Texts = defaultdict(list)
    first_places: dict[str, str] = {}
    for path in paths:
        try:
            rows = _examples(path, text, label, ask, report)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        found = defaultdict[str, dict[str, None]](dict)
        for place, (content, name), _ in _good_rows(path, list(_checked(rows, only)), report):
            if not only or name in only:
                found[name][content] = None
                first_places.setdefault(name, f"{path}, {place}")
        for name, contents in found.items():
            classes[name].append(list(contents))
    if missing := set(only) - set(classes):
        raise InputError(f"No text has the label “{min(missing)}”.")
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"A head needs 2 to {MAX_CLASSES} labels, and these files have {len(classes)}. "
            "--label-column names their column, and --classes keeps some of them. "
            "A .txt file with no labels is one class."
        )
    for name, parts in classes.items():
        if name == OFF or len(name) > MAX_NAME_LENGTH:
            raise InputError(
                f"{first_places[name]}: a label has up to {MAX_NAME_LENGTH} characters, "
                f"and cannot be “{OFF}”, which turns steering off."
            )
        if (count := sum(map(len, parts))) < MIN_TEXTS:
            raise InputError(
                f"{first_places[name]}: the label “{name}” has {count} different texts, and needs "
                f"at least {MIN_TEXTS}. Correct it, or keep only the others with --classes."
            )
    return dict(sorted(classes.items()))


def sampled(texts: Texts, per_class: int) -> Texts:
    """Sample at most `per_class` texts for each class from each file."""
    return {
        name: [Random(0).sample(part, min(per_class, len(part))) for part in parts]
        for name, parts in texts.items()
    }


def with_telling_names(texts: Texts, head: str) -> Texts:
    """Rename numeric and yes/no labels after the head, since `/sentiment 1` would say nothing."""
    for yes, no in _YES_AND_NO:
        if texts.keys() == {yes, no}:
            return {head: texts[yes], f"not {head}": texts[no]}
    return {
        name if any(map(str.isalpha, name)) else f"{head} {name}": parts
        for name, parts in texts.items()
    }


def _label(cell: str) -> str:
    """Normalize a label. A spreadsheet may save the number 1 as 1.0 or 1,00."""
    with suppress(ValueError):
        return f"{float(cell.replace(',', '.')):.15g}"
    return normalize(cell)


def _examples(
    path: Path, text: str | None, label: str | None, ask: Ask, report: Callable[[str], None]
) -> list[Row]:
    """Read a file as rows of a text and its label."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES // 2**20} MB.")
        if not (decoded := decode_file(path.read_bytes())):
            raise InputError("it is not text in a known encoding. Save it as “CSV UTF-8”.")
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None
    content, encoding = decoded
    if encoding:
        report(f"{path}: read as {encoding}. If its letters come out wrong, save it as UTF-8.")
    if not (rows := split_rows(content)):
        raise InputError("it is empty.")
    if not label and (texts := _unlabelled(path, content, rows)):
        if recurring_labels([row.cells[0] for row in texts]):
            raise InputError(
                "it has labels alone. Texts and labels in two files are not read: put them side "
                "by side in one CSV file, or give a file of texts for each class."
            )
        return [Row(place, [*cells, path.stem.replace("_", " ")]) for place, cells, _ in texts]
    broken = [row._replace(cells=["", ""]) for row in rows if row.fault]
    whole = [row for row in rows if not row.fault]
    return broken + (find_columns(whole, text, label, ask) if len(whole) > len(broken) else [])


def _unlabelled(path: Path, content: str, rows: list[Row]) -> list[Row]:
    """Return the texts of a file that is one class: plain lines, or a JSON array of strings."""
    if is_json(content):
        return rows if all(len(row.cells) == 1 and row.place for row in rows) else []
    if path.suffix.lower() in (".csv", ".tsv") or not is_prose(rows):
        return []
    lines = enumerate(map(str.split, content.split("\n")), 1)
    return [Row(f"line {at}", [" ".join(words)]) for at, words in lines if words]


def _checked(rows: list[Row], only: Collection[str]) -> Iterator[Row]:
    names = [_label(row.cells[1]) for row in rows]
    counts = Counter(names)
    for (place, (content, _), fault), name in zip(rows, names, strict=True):
        faults = {
            "no text": not content,
            "no label": not name,
            "a label that is cut out of brackets": _CUT_OUT.fullmatch(name),
            "a label that no other row has": counts[name] == 1 and not only,
        }
        yield Row(place, [content, name], fault or next(filter(faults.get, faults), ""))


def _good_rows(path: Path, rows: list[Row], report: Callable[[str], None]) -> list[Row]:
    faults = Counter(row.fault for row in rows if row.fault)
    for fault, count in faults.most_common():
        places = [row.place for row in rows if row.fault == fault][:20]
        cause = f"The cause: {fault}, at {', '.join(places)}{' and more' * (count > len(places))}."
        allowed = min(len(rows) - 1, max(_MAX_BAD_ROWS, _MAX_BAD_FRACTION * len(rows)))
        if faults.total() > allowed:
            raise InputError(f"{path} cannot be used. {cause}")
        report(f"{path}: skipped {count:,} row{'s' * (count > 1)}. {cause}")
    return [row for row in rows if not row.fault]
