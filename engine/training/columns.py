"""Finds a table's header, and the columns of its texts and their labels."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from engine.api.errors import InputError
from engine.training.tables import Row

MAX_CLASSES = 20
_TEXT = "text sentence review comment content message body tweet headline title текст отзыв"
_LABEL = "label class category sentiment emotion style tone mood target tag метка класс"
_TITLE_ROWS = 50

# Gets "text" or "label", and the likely columns with an example of each. Answers with a column.
Ask = Callable[[str, dict[str, str]], str]


class Table(NamedTuple):
    rows: list[Row]
    names: list[str]
    text: int
    label: int


def refuse(role: str, candidates: dict[str, str]) -> str:
    listed = "; ".join(f"{name}, as in “{example}”" for name, example in candidates.items())
    raise InputError(f"which column holds the {role}s? Give --{role}-column, one of: {listed}.")


def find_columns(rows: list[Row], text: str | None, label: str | None, ask: Ask) -> Table:
    """`text` and `label` name a column, or number it from 1. Either may be None."""
    width = max(Counter(len(row.cells) for row in rows).most_common(1), default=(0, 0))[0]
    if width < 2:
        raise InputError("it needs a column of texts and a column of labels.")
    known = {*_TEXT.split(), *_LABEL.split(), *map(_plain, filter(None, (text, label)))}
    top = list(enumerate(rows[:_TITLE_ROWS]))
    named = (at for at, row in top if sum(_plain(cell) in known for cell in row.cells) > 1)
    start = next(named, next((at for at, row in top if len(row.cells) >= width), 0))
    header, body = rows[start].cells, rows[start + 1 :]
    body = [row for row in body if list(map(_plain, row.cells)) != list(map(_plain, header))]
    if not body:
        raise InputError("it has no rows below its header.")
    width = max(width, len(header))
    names = [_plain(cell) for cell in header] + [""] * (width - len(header))
    columns = [
        [cell for row in body for cell in row.cells[at : at + 1] if cell] for at in range(width)
    ]
    kinds = [set(map(_plain, column)) for column in columns]
    few = [
        at for at in range(width) if 2 <= len(kinds[at]) <= min(MAX_CLASSES, len(columns[at]) / 2)
    ]
    if any(names[at] in kinds[at] for at in few) and not known.issuperset(names):
        body, names = rows[start:], [""] * width  # the first row is like the rest: no header
    names = [name or str(number) for number, name in enumerate(names, 1)]

    def pick(role: str, given: str | None, usual: str, likely: list[int]) -> int:
        if given is None:
            by_name = [names.index(n) for n in usual.split() for n in (n, n + "s") if n in names]
            if by_name and (names[by_name[0]] == role or len(by_name) == 1):
                return by_name[0]
            likely = [at for at in by_name if at in likely] or likely
            if len(likely) == 1:
                return likely[0]
            given = ask(
                role,
                {names[at]: columns[at][0][:40] for at in likely or range(width) if columns[at]},
            )
        if _plain(given) in names:
            return names.index(_plain(given))
        if given.strip().isdecimal() and 0 < int(given) <= width:
            return int(given) - 1
        raise InputError(f"there is no column “{given}”, only: {', '.join(names)}.")

    label_at = pick("label", label, _LABEL, few)
    wordy = [
        at
        for at in range(width)
        if sum(map(_is_wordy, columns[at])) * 2 > len(body) and at not in few
    ]
    text_at = pick("text", text, _TEXT, [at for at in wordy if at != label_at])
    if text_at == label_at:
        raise InputError(f"the column “{names[text_at]}” cannot hold both texts and labels.")
    return Table(body, names, text_at, label_at)


def _plain(cell: str) -> str:
    return cell.strip().casefold()


def _is_wordy(cell: str) -> bool:
    """Unlike ids, dates and addresses."""
    return sum(map(str.isalpha, cell)) * 2 > len(cell) and (" " in cell or not cell.isascii())
