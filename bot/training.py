"""`steerbot train`: shows progress while a head is fitted, and saves it."""

import re
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from bot.settings import Settings
from engine.errors import InputError
from engine.labelled import Texts


def train_head(settings: Settings, name: str, texts: Texts, out: Path | None) -> None:
    name = name.casefold()
    if not re.fullmatch(r"\w[\w-]{0,39}", name):
        raise InputError("A head's name is up to 40 letters, digits, hyphens and underscores.")
    counts = {label: sum(map(len, parts)) for label, parts in texts.items()}
    print(", ".join(f"{label}: {count:,}" for label, count in counts.items()), flush=True)

    # Imported once the files are known to be good, since torch takes seconds to load.
    from engine.model import Model
    from engine.training import train

    model = Model.load(settings.model, settings.device)
    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Reading", total=sum(counts.values()))
        head, accuracy = train(model, name, texts, lambda count: progress.advance(task, count))
    settings.make_data_dir()
    path = head.save(out or settings.heads_dir)
    print(
        f"Held-out accuracy: {accuracy:.1%}\nSaved {path}\nA running bot offers it after a restart."
    )
