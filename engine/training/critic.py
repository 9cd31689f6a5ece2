"""Fits the critic to a model by ridge regression, from the marked sentences that ship."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from engine.api.catalog import SHIPPED
from engine.api.errors import InputError
from engine.model.model import Model
from engine.steering.critic import Critic, critic_path, sentence_features
from engine.training.marked import Place, Record, Replayer, Story, marked_stories
from engine.training.regression import auc

# The regression target: a candidate's rank above the median, plus these for its marks.
_MARK_WEIGHTS = {"wrong": -4.0, "moves": 0.4, "stale": -1.5}
_PENALTY = 5.0  # the L2 penalty, per feature
_FOLDS = 5
_MIN_CONTEXT = 1024  # tokens, which a marked turn and its story need
_MOST_SECONDS = 300  # the time budget for fitting the critic at a first start
_TRIAL_SECONDS = 5  # of fitting, after which the total time is extrapolated


class Fit(NamedTuple):
    """A fitted critic and its metrics, which are cross-validated over groups of stories."""

    critic: Critic
    sentences: int
    auc: float  # of a probe that predicts only the mark `wrong`
    wrong: float  # the rate of `wrong` if a random candidate is picked for each sentence
    wrong_if_chosen: float  # the rate of `wrong` if the critic picks


def why_no_critic(model: Model) -> str | None:
    if model.path != "fast":
        return "it is on the stock path, which cannot fork a text"
    if model.network.shape.context < _MIN_CONTEXT:
        return f"its context is under {_MIN_CONTEXT} tokens"
    return None


def load_or_fit_critic(model: Model, folders: Sequence[Path]) -> Critic | None:
    """Load the operator's critic or a shipped one, or else fit one now if that is quick."""
    if why_no_critic(model):
        return None
    for folder in [*folders, SHIPPED]:
        if (path := critic_path(folder, model.checkpoint.fingerprint)).exists():
            return Critic.load(path)
    stories = marked_stories(model)
    kept = model.store.fetch("critic", stories, lambda: _fit_if_quick(model, stories))
    if not kept:
        advice = "This model has no critic, so each sentence is written once. For better stories"
        print(f"{advice}, run: steerbot train critic", file=sys.stderr, flush=True)
    return Critic(*kept) if kept else None


class _TooSlowError(Exception):
    pass


def _fit_if_quick(model: Model, stories: list[Story]) -> tuple[Tensor, float] | tuple[()]:
    ends: list[float] = []  # when each story finished. The first also prefills the template.

    def advance() -> None:
        bar.update()
        ends.append(time.monotonic())
        seconds = ends[-1] - ends[0]
        if seconds > _TRIAL_SECONDS and seconds / (len(ends) - 1) * len(stories) > _MOST_SECONDS:
            raise _TooSlowError

    with tqdm(total=len(stories), desc="First start: fitting the critic", leave=False) as bar:
        try:
            critic = fit_critic(model, stories, advance).critic
        except _TooSlowError:
            return ()
    return critic.weight, critic.bias


def fit_critic(model: Model, stories: list[Story], advance: Callable[[], object]) -> Fit:
    """Fit a critic to the marked stories, calling `advance` after each one."""
    if cause := why_no_critic(model):
        raise InputError(f"{model.checkpoint.name} cannot have a critic: {cause}.")
    replayer = Replayer(model)

    def replayed() -> Iterable[Iterable[Place]]:
        for story in stories:
            yield replayer.places(story)
            advance()

    return fit_to_places(replayed())


def fit_to_places(stories: Iterable[Iterable[Place]]) -> Fit:
    rows = []
    marks = []
    folds = []
    sizes = []
    for number, places in enumerate(stories):
        for place in places:
            rows += [sentence_features(each).cpu() for each in place.states]
            marks += [[_merit(each, len(place.marks)), each["wrong"]] for each in place.marks]
            folds += [number % _FOLDS] * len(place.marks)
            sizes.append(len(place.marks))
    features = torch.stack(rows)
    targets = torch.tensor(marks)
    mean = features.mean(0)
    std = features.std(0) + 1e-3
    wrong = targets[:, 1]
    weights, predicted = _ridge((features - mean) / std, targets, torch.tensor(folds))

    weight = weights[:, 0] / std / predicted[:, 0].std()
    by_place = list(zip(predicted[:, 0].split(sizes), wrong.split(sizes), strict=True))
    return Fit(
        Critic(weight.view(2, -1), -float(weight @ mean)),
        len(rows),
        auc(predicted[:, 1], wrong > 0),
        sum(float(flags.mean()) for _, flags in by_place) / len(sizes),
        sum(float(flags[merits.argmax()]) for merits, flags in by_place) / len(sizes),
    )


def _merit(marks: Record, candidates: int) -> float:
    above_middle: float = (candidates + 1) / 2 - marks["rank"]
    return above_middle + sum(worth for name, worth in _MARK_WEIGHTS.items() if marks[name])


def _ridge(features: Tensor, targets: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights fitted to all rows, and each row's out-of-fold prediction."""
    width = features.shape[1]
    targets = targets - targets.mean(0)
    gram = features.T @ features + _PENALTY * width * torch.eye(width)
    moments = features.T @ targets
    predicted = torch.zeros_like(targets)
    for fold in range(_FOLDS):
        x = features[folds == fold]
        y = targets[folds == fold]
        predicted[folds == fold] = x @ torch.linalg.solve(gram - x.T @ x, moments - x.T @ y)
    return torch.linalg.solve(gram, moments), predicted
