"""Plots control against perplexity as strength rises, with the other systems beside it."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from engine.evaluation.report import Results, tables


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    figure.suptitle(results["setup"]["model"])
    found = tables(results)
    for axes, task in zip(figure.subplots(1, 2), ("topic", "sentiment"), strict=True):
        dial = _points(found.get(f"Strength: {task}", []))
        others = _points(found.get(task.capitalize(), []))
        if dial:
            line = zip(*dial.values(), strict=True)
            axes.plot(*line, "o-", color="black", label="fast, by strength")
        for strength, point in dial.items():
            axes.annotate(strength, point, xytext=(5, -11), textcoords="offset points")
        for name, point in others.items():
            marker = "*" if name == "fast" else "s"
            axes.plot(*point, marker, markersize=9, label=name.partition(" (")[0])
        axes.set(
            title=task.capitalize(), xlabel="perplexity, × plain", ylabel="% right", ylim=(0, 104)
        )
        axes.grid(alpha=0.3)
        if dial or others:
            axes.legend(fontsize=8, loc="lower right")
    figure.savefig(path, dpi=110)


def _points(rows: list[dict[str, Any]]) -> dict[str, tuple[float, float]]:
    """Each row's perplexity, and its share of right texts in percent."""
    named = {row["name"]: row["figures"] for row in rows}
    return {n: (f["perplexity"]["value"], 100 * f["right"]["value"]) for n, f in named.items()}
