"""The benchmark's figures as Markdown."""

from typing import Any

BASELINE = "transformers generate, unsteered"
LLAMA_CPP = "llama.cpp Q8_0, unsteered"
_COLUMNS = {
    "first_token": ("first token, s", "{:.2f}"),
    "first_text": ("first sentence, s", "{:.2f}"),
    "peak": ("peak MB", "{:.0f}"),
    "gradient_share": ("gradient steps", "{:.0%}"),
}


def markdown(figures: dict[str, Any]) -> str:
    limit = figures["bandwidth"] / figures["weight_bytes"]
    rows = [["load", "", "tokens/s", "× baseline", *(title for title, _ in _COLUMNS.values())]]
    rows.append(["---"] * len(rows[0]))
    for load, contenders in figures["loads"].items():
        for index, (title, timing) in enumerate(contenders.items()):
            ratio = timing["rate"] / contenders[BASELINE]["rate"]
            rest = [
                "" if timing[key] is None else form.format(timing[key])
                for key, (_, form) in _COLUMNS.items()
            ]
            rows.append(
                ["" if index else load, title, f"{timing['rate']:.1f}", f"{ratio:.2f}", *rest]
            )

    def compared(what: str, ours: float, theirs: float, form: str) -> str:
        return f"- {what}: {form.format(ours)} against {form.format(theirs)}, {ours / theirs:.2f}×."

    one, start, resident, soak = (
        figures["loads"]["1 request"],
        *(figures[k] for k in ("start", "resident", "soak")),
    )
    short, long = figures["story"].values()
    lines = [
        f"{figures['model']} in {figures['precision']} on {figures['machine']}, torch "
        f"{figures['torch']}",
        "",
        *(f"| {' | '.join(row)} |" for row in rows),
        "",
        f"- Reading each weight once a token at {figures['bandwidth'] / 1e9:.0f} GB/s would give "
        f"{limit:.0f} tokens/s.",
        compared(
            "Steered by both against llama.cpp",
            one["fast, by both"]["rate"],
            one[LLAMA_CPP]["rate"],
            "{:.1f}",
        )
        if LLAMA_CPP in one
        else "- llama.cpp was not run: it needs llama-batched-bench, `gguf`, and a CPU.",
        f"- Mean KL from fp32: {figures['divergence']:.4f}.",
        compared("First token of a turn, 800-token story against 50", long, short, "{:.3f} s"),
        compared(
            "Start to first token, against the baseline",
            start["Ours"],
            start["Baseline"],
            "{:.1f} s",
        ),
        compared(
            "Resident once serving, against the baseline",
            resident["Ours"],
            resident["Baseline"],
            "{:.0f} MB",
        ),
        "- Resident MB after each tenth of a long run of requests: "
        f"{', '.join(f'{mb:.0f}' for mb in soak)}.",
    ]
    return "\n".join(lines)
