"""`steerbot train`: fits a head or the critic, with a progress bar, and reports on it."""

import re
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from bot.cli.models import model_name
from bot.core.settings import Settings
from engine.api.catalog import CLEAN, GUARD_HEAD
from engine.api.errors import InputError
from engine.api.messages import Done, Prompt, Write
from engine.api.params import SamplingParams
from engine.training.columns import refuse
from engine.training.labelled import Texts, sampled, with_telling_names

_SAMPLE_TOKENS = 40


def ask_column(role: str, candidates: dict[str, str]) -> str:
    if not sys.stdin.isatty():
        return refuse(role, candidates)
    for name, example in candidates.items():
        print(f"  {name}: {example}")
    return input(f"Which column holds the {role}s? ")


def train_critic(settings: Settings, out: Path | None) -> None:
    from engine.model.model import Model
    from engine.steering.critic import critic_path
    from engine.training.critic import fit_critic
    from engine.training.marked import marked_stories

    if out is None:
        settings.make_data_dir()
    model = Model.load(model_name(settings), settings.device, languages=settings.languages)
    stories = marked_stories(model)
    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Reading", total=len(stories))
        fit = fit_critic(model, stories, lambda: progress.advance(task))
    print(f"{fit.sentences:,} model-labelled sentences of {len(stories)} stories")
    print(f"Held-out AUC for sentences that go wrong: {fit.auc:.2f}")
    print(f"Of its choices {fit.wrong_if_chosen:.1%} go wrong, against {fit.wrong:.1%} by chance")
    path = critic_path(out or settings.heads_dir, model.checkpoint.fingerprint)
    print(f"Saved {fit.critic.save(path, model.checkpoint.name)}. Restart the bot to use it.")


def train_head(
    settings: Settings, name: str, labelled: Texts, per_class: int, out: Path | None
) -> None:
    name = name.casefold()
    if not re.fullmatch(r"\w[\w-]{0,39}", name):
        raise InputError("A head's name is up to 40 letters, digits, hyphens and underscores.")
    if name == GUARD_HEAD and CLEAN not in labelled:
        raise InputError(f"The head {GUARD_HEAD} is the guard's, and needs a label called {CLEAN}.")
    if out is None:
        settings.make_data_dir()
    labelled = with_telling_names(labelled, name)
    texts = sampled(labelled, per_class)
    counts = {label: sum(map(len, parts)) for label, parts in texts.items()}
    for label, used in counts.items():
        found = sum(map(len, labelled[label]))
        rest = f" of {found:,}, drawn at random (--per-class takes more)" if used < found else ""
        print(f"{label}: {used:,} texts{rest}", flush=True)

    # Imported once the files are known to be good, since torch takes seconds to load.
    from engine.model.model import Model
    from engine.serving.engine import Engine
    from engine.steering.heads import find_heads
    from engine.steering.steering import Steering
    from engine.steering.tuning import Tuning
    from engine.training.trainer import train

    model = Model.load(model_name(settings), settings.device, languages=settings.languages[:1])
    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Reading", total=sum(counts.values()))
        head, accuracy = train(model, name, texts, lambda count: progress.advance(task, count))
    path = head.save(out or settings.heads_dir)
    print(f"Held-out accuracy: {accuracy:.1%}, against {1 / len(texts):.0%} by chance")
    print(f"Saved {path}", flush=True)
    if name == GUARD_HEAD:
        return
    heads = find_heads(head.fingerprint, [path.parent])
    others = heads.values()
    if taken := {c for other in others if other.name != name for c in other.classes if c in texts}:
        print(f"It takes over {', '.join(sorted(taken))}. Delete the file to undo that.")
    steering = Steering(
        model, heads, Tuning(), guard=settings.guard_model if settings.guard else None
    )
    prompt = model.language.examples[-1]
    requests = [
        Write(label, Prompt(prompt), SamplingParams(None, label, max_tokens=_SAMPLE_TOKENS, seed=0))
        for label in texts
    ]
    written = {e.id: e.text for e in Engine(steering).stream(requests) if isinstance(e, Done)}
    for label in texts:
        print(f"\n/sentiment {label}\n{prompt}{written.get(label, ' (the guard held it back)')}")
