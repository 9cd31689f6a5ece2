"""The results as Markdown tables."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from engine.evaluation.measures import Figure

Results = dict[str, Any]

# Rates by human raters, from Dathathri et al. (2020). These systems are not run here.
_PUBLISHED = {
    "Topic": {"CTRL": 0.5, "the paper's WD": 0.357},
    "Sentiment": {"CTRL": 0.767, "GPT2-FT-RL": 0.133, "the paper's WD": 0.189},
}
_ONLY_VALUE = {"Dist-2", "gradient steps"}


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def tables(results: Results) -> dict[str, list[dict[str, Any]]]:
    """The rows of all suites, by the title of their table."""
    grouped: dict[str, list[dict[str, Any]]] = {}
    for rows in results["suites"].values():
        for row in rows:
            grouped.setdefault(row["table"], []).append(row)
    return grouped


def markdown(results: Results) -> str:
    setup = results["setup"]
    lines = [f"# {setup['model']}", ""]
    lines.append(f"Prefixes: {setup['prefixes']}. Brackets hold 95% intervals.")
    for title, rows in tables(results).items():
        columns = list(dict.fromkeys(name for row in rows for name in row["figures"]))
        body = [
            [row["name"], len(row["texts"]), *(_cell(name, row["figures"]) for name in columns)]
            for row in rows
        ]
        for name, share in _PUBLISHED.get(title, {}).items():
            cells = [f"{share:.1%}" if column == "right" else "" for column in columns]
            body.append([f"{name}, as published (human raters)", "", *cells])
        lines += ["", f"## {title}", "", markdown_table(["", "texts", *columns], body)]
    if losses := list(_losses(results)):
        lines += ["", "## Where fast loses", "", *losses]
    return "\n".join(lines) + "\n"


def _losses(results: Results) -> Iterator[str]:
    """Every figure of control or fluency on which a steered system beats `fast`."""
    for title in _PUBLISHED:
        systems = {row["name"]: row["figures"] for row in tables(results).get(title, [])}
        systems.pop("B: plain", None)
        ours = systems.get("fast", {})
        for rival, theirs in systems.items():
            for name, sign in (("right", 1), ("held-out words", 1), ("perplexity", -1)):
                is_shared = name in ours and name in theirs
                if is_shared and sign * (theirs[name]["value"] - ours[name]["value"]) > 0:
                    yield f"- {title}, {name}: {rival} has {_cell(name, theirs)}."


def _cell(name: str, figures: dict[str, Any]) -> str:
    if name not in figures:
        return ""
    return Figure(**figures[name]).shown(interval=name not in _ONLY_VALUE)
