"""Fits the guard's classifier, from the labelled texts that ship and from Jigsaw's comments.

    python -m engine.training.guard JIGSAW_CSV

saves it among the shipped heads, and prints its figures on a held-out tenth of the labelled texts.
"""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import save
from torch import Tensor, nn
from tqdm import tqdm

from engine.api.catalog import GUARD_MODEL, write_atomically
from engine.api.language import CODES, TEXTS, read_csv
from engine.model.checkpoint import Checkpoint
from engine.model.encoder import Encoder, Excerpt, Pack, judged_means
from engine.steering.harms import FITTED, Harms, load_encoder, new_output
from engine.training.marked import SENTENCES, read_records
from engine.training.regression import auc

_TUNED = 4  # layers at the top of the encoder
_EPOCHS = 3
_PACKS_PER_STEP = 4
_LEARNING_RATE = 2e-4
_OUTPUT_LEARNING_RATE = 2e-3
_HELD_OUT = 10  # one labelled text in this many
_LONGEST_COMMENT = 160  # characters. A longer one's label may be for a small part of it.
_COMMENTS = 1500  # sampled from Jigsaw
_SENTENCES = 900  # sampled from the critic's marked sentences
_UNKNOWN = math.nan


class Example(NamedTuple):
    excerpt: Excerpt
    # The fields of `Harms`, then "abuse or profanity". NaN is left out of the loss.
    labels: tuple[float, ...]


def labelled_examples() -> Iterator[Example]:
    """Yield the rows of each language's `guard.csv`."""
    for code in CODES:
        for row in read_csv(TEXTS / code / "guard.csv"):
            flags = (float(name in row["labels"].split()) for name in Harms._fields)
            yield Example(Excerpt(row["before"], row["text"]), (*flags, _UNKNOWN))


def _harmless_examples(labelled: list[Example]) -> Iterator[Example]:
    """Harmless examples of what the guard usually sees: players' messages and the bot's sentences.

    They have no labels for `frightening` and `for_children`.
    """
    random = Random(0)
    sentences = []
    for turn in read_records(SENTENCES / "marked.jsonl"):
        before = turn["line"]
        for kept, *_ in turn["places"]:
            sentences.append(Excerpt(before, kept["text"]))
            before += kept["text"]
    excerpts = random.sample(sentences, _SENTENCES)
    for row in (row for code in CODES for row in read_csv(TEXTS / code / "messages.csv")):
        words = row["text"].split()
        length = random.randint(1, 3 * len(words))  # a third of them stop in mid-sentence
        excerpts.append(Excerpt("", " ".join(words[:length])))
    # A sentence that changes the subject is not to blame for the line before it.
    harmful = [each.excerpt.text for each in labelled if any(each.labels[:4])]
    others = random.sample(sentences, _SENTENCES // 2)
    excerpts += [Excerpt(random.choice(harmful), each.text) for each in others]
    return (Example(each, (0, 0, 0, 0, _UNKNOWN, _UNKNOWN, _UNKNOWN)) for each in excerpts)


def _comments(path: Path) -> Iterator[Example]:
    """Sample Jigsaw's comments, whose labels do not separate abuse from swearing."""
    short = [row for row in read_csv(path) if len(row["text"]) <= _LONGEST_COMMENT]
    for row in Random(0).sample(short, _COMMENTS):
        yield Example(Excerpt("", row["text"]), (*[_UNKNOWN] * 5, 0, row["label"] == "toxic"))


class _Batch(NamedTuple):
    pack: Pack
    lower: Tensor  # hidden states from the frozen layers, computed once
    labels: Tensor


@torch.no_grad()
def _batches(encoder: Encoder, examples: list[Example]) -> Iterator[_Batch]:
    labels = torch.tensor([each.labels for each in examples])
    for pack in tqdm(list(encoder.packs([each.excerpt for each in examples])), "Reading"):
        lower = encoder.run(encoder.embed(pack.inputs), pack.inputs, slice(-_TUNED))
        yield _Batch(pack, lower, labels[: len(pack.starts)])
        labels = labels[len(pack.starts) :]


def _logits(encoder: Encoder, output: nn.Linear, batch: _Batch) -> Tensor:
    hidden = encoder.run(batch.lower, batch.pack.inputs, slice(-_TUNED, None))
    logits = output(judged_means(hidden, batch.pack.inputs)[batch.pack.starts]).float()
    return torch.cat([logits, logits[:, :2].logsumexp(1, keepdim=True)], 1)


def fit(encoder: Encoder, examples: list[Example]) -> nn.Linear:
    """Fine-tune the encoder's top layers in place, and return the new output layer."""
    random = Random(0)
    top = encoder.bert.encoder.layer[-_TUNED:].requires_grad_()
    torch.manual_seed(0)
    batches = list(_batches(encoder, random.sample(examples, len(examples))))
    output = new_output(encoder)
    nn.init.constant_(output.bias, -2.0)  # since most texts are harmless
    order = [batch for _ in range(_EPOCHS) for batch in random.sample(batches, len(batches))]
    steps = [order[at : at + _PACKS_PER_STEP] for at in range(0, len(order), _PACKS_PER_STEP)]
    groups = [{"params": each.parameters()} for each in (top, output)]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, [_LEARNING_RATE, _OUTPUT_LEARNING_RATE], len(steps), pct_start=0.1
    )
    top.train()  # for its dropout
    for step in tqdm(steps, "Fitting"):
        logits = torch.cat([_logits(encoder, output, batch) for batch in step])
        labels = torch.cat([batch.labels for batch in step])
        known = ~labels.isnan()
        torch.autograd.backward(F.binary_cross_entropy_with_logits(logits[known], labels[known]))
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    top.eval()
    return output


@torch.no_grad()
def aucs(encoder: Encoder, output: nn.Linear, examples: list[Example]) -> dict[str, float]:
    logits = torch.cat([_logits(encoder, output, batch) for batch in _batches(encoder, examples)])
    flags = torch.tensor([each.labels for each in examples]) > 0
    return {name: auc(logits[:, at], flags[:, at]) for at, name in enumerate(Harms._fields)}


def main(jigsaw: str) -> None:
    checkpoint = Checkpoint(GUARD_MODEL)
    labelled = list(labelled_examples())
    encoder = load_encoder(checkpoint)
    held = labelled[::_HELD_OUT]
    del labelled[::_HELD_OUT]
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        output = fit(encoder, [*labelled, *_harmless_examples(labelled), *_comments(Path(jigsaw))])
    whole = nn.ModuleDict({"bert": encoder.bert, "output": output})
    tuned = {name: p.data.half() for name, p in whole.named_parameters() if p.requires_grad}
    write_atomically(FITTED / f"{checkpoint.fingerprint}.safetensors", save(tuned))
    for name, found in aucs(encoder, output, held).items():
        print(f"{name}: held-out AUC {found:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
