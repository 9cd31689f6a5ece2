"""Trained heads: their file format, and finding the ones fitted to a model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from engine.catalog import SHIPPED, head_files, write_whole
from engine.errors import InputError
from engine.reading import unit

FORMAT = "1"
_LOOK_AHEAD = 0.4  # how far a typical token moves the log-odds of a class
PROBES = ("final", "trunk", "token")


@dataclass
class Probe:
    weight: Tensor  # [classes, width]
    bias: Tensor  # [classes]

    def __call__(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight.to(features.device), self.bias.to(features.device))


@dataclass
class Head:
    """Linear discriminators for one set of classes, each on a mean over a text's tokens."""

    name: str
    classes: list[str]
    model: str
    fingerprint: str
    final: Probe  # on final hidden states: the paper's discriminator
    trunk: Probe  # on the trunk's states, which steering never touches
    token: Probe  # on input embeddings
    offsets: Tensor  # [classes, layers, width], calibrated

    def token_scores(self, target: str, embeddings: Tensor) -> Tensor:
        """[vocabulary]: how far each token alone speaks for this class, against the others."""
        logits = torch.cat([self.token(unit(part.float())) for part in embeddings.split(1024)])
        scores = logits[:, self.classes.index(target)] - logits.mean(1)
        return ((scores - scores.mean()) / scores.std() * _LOOK_AHEAD).cpu()

    def save(self, folder: Path) -> Path:
        tensors = {"offsets": self.offsets}
        for name in PROBES:
            tensors |= {
                f"{name}.{part}": value for part, value in vars(getattr(self, name)).items()
            }
        metadata = {
            "format": FORMAT,
            "name": self.name,
            "classes": json.dumps(self.classes),
            "model": self.model,
            "fingerprint": self.fingerprint,
        }
        content = save({key: value.cpu().contiguous() for key, value in tensors.items()}, metadata)
        return write_whole(folder / f"{self.name}-{self.fingerprint}.safetensors", content)


def load_head(path: Path) -> Head:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata["format"] != FORMAT:
                raise InputError(f"{path} has format {metadata['format']}: upgrade steerbot.")

            def read(name: str) -> Tensor:
                return torch.as_tensor(file.get_tensor(name)).clone()

            final, trunk, token = (Probe(read(f"{p}.weight"), read(f"{p}.bias")) for p in PROBES)
            return Head(
                metadata["name"], json.loads(metadata["classes"]), metadata["model"],
                metadata["fingerprint"], final, trunk, token, read("offsets"),
            )  # fmt: skip
    except (SafetensorError, KeyError, OSError) as error:
        raise InputError(f"{path} is not a whole head ({error}): train it again.") from error


def find_heads(fingerprint: str, folders: Sequence[Path]) -> dict[str, Head]:
    """The heads fitted to this very model, by name. A later one replaces an earlier one."""
    heads: dict[str, Head] = {}
    for path in head_files(fingerprint, [SHIPPED, *folders]):
        head = load_head(path)
        if head.fingerprint != fingerprint:
            raise InputError(f"{path} was fitted to {head.model}, not this model: remove it.")
        heads.pop(head.name, None)
        heads[head.name] = head
    return heads
