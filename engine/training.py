"""Fits a head to labelled texts, with one pass of the frozen model over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.heads import Head, Probe
from engine.labelled import Texts
from engine.model import Model
from engine.offsets import Offsets
from engine.reading import unit

_HELD_OUT = 0.1
_BATCH_CHARACTERS = 1500
_LONGEST_TEXT = 200  # characters: heads judge sentences
_VOICE = 0.15
_NEUTRAL = 0.5
_PENALTY = 0.3


@dataclass
class Features:
    labels: Tensor  # [texts]
    means: dict[str, Tensor]  # for each probe, [texts, width]
    attention: list[Tensor]  # for each class, [files, layers, heads * head_size]: its mean output


def train(
    model: Model, name: str, texts: Texts, advance: Callable[[int], None]
) -> tuple[Head, float]:
    """A head for the classes of `texts`, and its balanced accuracy on a held-out tenth."""
    features = read(model, texts, advance)
    held = torch.zeros(len(features.labels), dtype=torch.bool)
    for label in range(len(texts)):
        rows = (features.labels == label).nonzero()[:, 0].tolist()
        held[Random(0).sample(rows, max(1, round(_HELD_OUT * len(rows))))] = True
    probes = {key: fit(x[~held], features.labels[~held]) for key, x in features.means.items()}
    guessed, truth = probes["trunk"](features.means["trunk"][held]).argmax(1), features.labels[held]
    recalls = [(guessed[truth == label] == label).float().mean() for label in range(len(texts))]

    calibrate = Offsets(model).calibrated
    # Each file has an equal say, and the first sets the voice: a few stories can then keep a head
    # that has learnt from reviews from writing reviews.
    means = torch.stack([files.mean(0) for files in features.attention])
    voice = torch.stack([files[0] for files in features.attention]).mean(0) - means.mean(0)
    # Moving away from a neutral class adds feeling, but not the right feeling, so it counts less.
    weights = means.new_tensor([_NEUTRAL if label == "neutral" else 1.0 for label in texts])
    centre = (means * weights[:, None, None]).sum(0) / weights.sum()
    offsets = [calibrate(mean - centre + _VOICE * voice) for mean in means]
    head = Head(
        name, list(texts), model.checkpoint.name, model.checkpoint.fingerprint,
        probes["final"], probes["trunk"], probes["token"], torch.stack(offsets),
    )  # fmt: skip
    return head, float(torch.stack(recalls).mean())


@torch.no_grad()
def read(model: Model, texts: Texts, advance: Callable[[int], None]) -> Features:
    network, shape = model.network, model.network.shape
    labels = [label for label, parts in enumerate(texts.values()) for part in parts for _ in part]
    size = (len(labels), network.embeddings.shape[1])
    means = {key: torch.empty(size) for key in ("token", "trunk", "final")}
    attention = [
        torch.zeros(len(parts), shape.layers, shape.heads * shape.head_size, device=network.device)
        for parts in texts.values()
    ]
    done = 0
    for label, parts in enumerate(texts.values()):
        for file, batch in ((file, b) for file, part in enumerate(parts) for b in _batches(part)):
            reading, rows = model.reading(batch), slice(done, done + len(batch))
            record: list[Tensor] = []
            trunk = network.run(reading.embedded, reading, range(shape.trunk), None, record)
            final = network.run(trunk, reading, range(shape.trunk, shape.layers), None, record)
            means["token"][rows] = reading.means(unit(network.embeddings[reading.tokens].float()))
            means["trunk"][rows] = reading.means(unit(trunk))
            means["final"][rows] = reading.means(network.final_norm(final))
            attention[label][file] += reading.means(torch.stack(record, 1)).sum(0) / len(
                parts[file]
            )
            done += len(batch)
            advance(len(batch))
    return Features(torch.tensor(labels), means, attention)


def fit(features: Tensor, labels: Tensor) -> Probe:
    """Logistic regression in which every class weighs the same."""
    mean, spread = features.mean(0), features.std(0) + 1e-6
    x = (features - mean) / spread
    counts = labels.bincount()
    weight = torch.zeros(len(counts), x.shape[1], requires_grad=True)
    bias = torch.zeros(len(counts), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(F.linear(x, weight, bias), labels, 1 / counts)
        value = value + weight.square().sum() * _PENALTY * x.shape[1] / len(x)
        torch.autograd.backward(value)
        return value

    optimizer.step(loss)
    scaled = weight.detach() / spread
    return Probe(scaled, bias.detach() - scaled @ mean)


def _batches(texts: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    for text in texts:
        batch.append(text[:_LONGEST_TEXT])
        if sum(map(len, batch)) > _BATCH_CHARACTERS:
            yield batch
            batch = []
    if batch:
        yield batch
