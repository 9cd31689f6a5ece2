"""Reads CSV, TSV and JSON Lines, as people save them, into rows of cells."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from engine.api.errors import InputError

MAX_BYTES = 200 * 2**20
_SEPARATORS = "\t;|,"  # a tie goes to the one that texts hold the least
_LOOKED_AT = 200  # rows that decide the separator


class Row(NamedTuple):
    line: int
    cells: list[str]  # with no empty ones at the end


def read_rows(path: Path) -> list[Row]:
    """The rows that are not empty. The keys of JSON objects come first, as a header."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES // 2**20} MB.")
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save it as “CSV UTF-8”.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip()[:2] == '{"'
    return list(_json_rows(path, text) if is_json else _csv_rows(path, text))


def _row(line: int, cells: list[str]) -> Iterator[Row]:
    cells = [" ".join(cell.split()) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    if cells:
        yield Row(line, cells)


def _csv_rows(path: Path, text: str) -> list[Row]:
    csv.field_size_limit(MAX_BYTES)
    separator = max(_SEPARATORS, key=lambda each: _regularity(text, each))
    text = re.sub(f'(?m)(?<!")" +(?=[{separator}]|$)', '"', text)  # a space after a quoted cell
    try:
        return _split(path, text, separator, csv.QUOTE_MINIMAL)
    except InputError:
        if separator != "\t":
            raise
        return _split(path, text, separator, csv.QUOTE_NONE)  # as most programs write TSV


def _split(path: Path, text: str, separator: str, quoting: Any) -> list[Row]:
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    rows, line = list[Row](), 1
    try:
        for cells in reader:
            rows += _row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a cell opens with a quotation mark, and does not end with one. "
            "Quote the whole cell, and double the marks inside it."
        ) from None
    return rows


def _regularity(text: str, separator: str) -> int:
    """How many of the first rows this separator splits into the same number of cells."""
    rows = islice(
        csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), _LOOKED_AT
    )
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0)


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    lines: Any = enumerate(text.split("\n"), 1)
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith("["):  # one list of all the objects
            lines = enumerate(map(json.dumps, json.loads(text)), 1)
    objects = []
    for number, line in lines:
        try:
            if line.strip():
                fields = json.loads(line.strip().removesuffix(","))
                objects.append((number, {key.strip().casefold(): v for key, v in fields.items()}))
        except (ValueError, RecursionError, AttributeError) as error:
            cause = getattr(error, "msg", "it is not an object")
            raise InputError(f"{path}, line {number}: not a JSON object ({cause}).") from None
    names = list(dict.fromkeys(name for _, fields in objects for name in fields))
    yield Row(0, names)
    for number, fields in objects:
        yield from _row(number, [_cell(fields.get(name)) for name in names])


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return "" if value is None else str(value).encode(errors="replace").decode()
