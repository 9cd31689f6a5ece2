"""Trained heads: their file format, and finding the ones fitted to a model."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from engine.catalog import SHIPPED
from engine.errors import InputError
from engine.reading import unit

FORMAT = "1"
_LOOK_AHEAD = 0.4  # how far a typical token moves the log-odds of a class
_PROBES = ("final", "trunk", "token")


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
    offsets: Tensor  # [classes, layers, heads * head_size], calibrated

    def token_scores(self, target: str, embeddings: Tensor) -> Tensor:
        """[vocabulary]: how far each token alone speaks for this class, against the others."""
        logits = torch.cat([self.token(unit(part.float())) for part in embeddings.split(1024)])
        scores = logits[:, self.classes.index(target)] - logits.mean(1)
        return ((scores - scores.mean()) / scores.std() * _LOOK_AHEAD).cpu()

    def save(self, folder: Path) -> Path:
        tensors = {"offsets": self.offsets}
        for name in _PROBES:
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
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self.name}-{self.fingerprint}.safetensors"
        partial = path.with_suffix(".partial")  # a failed write leaves the old head whole
        partial.write_bytes(save({k: v.cpu().contiguous() for k, v in tensors.items()}, metadata))
        return partial.replace(path)


def load_head(path: Path) -> Head:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata["format"] != FORMAT:
                raise InputError(f"{path} has format {metadata['format']}: upgrade steerbot.")

            def read(name: str) -> Tensor:
                return torch.as_tensor(file.get_tensor(name)).clone()

            final, trunk, token = (Probe(read(f"{p}.weight"), read(f"{p}.bias")) for p in _PROBES)
            return Head(
                metadata["name"], json.loads(metadata["classes"]), metadata["model"],
                metadata["fingerprint"], final, trunk, token, read("offsets"),
            )  # fmt: skip
    except (SafetensorError, KeyError) as error:
        raise InputError(f"{path} is not a whole head ({error}): train it again.") from error


def find_heads(fingerprint: str, folder: Path | None) -> dict[str, Head]:
    """The heads fitted to this very model, by name. One in `folder` replaces a shipped one."""
    heads = {}
    for place in [SHIPPED, folder] if folder else [SHIPPED]:
        for path in sorted(place.glob(f"*-{fingerprint}.safetensors")):
            head = load_head(path)
            if head.fingerprint != fingerprint:
                raise InputError(f"{path} was fitted to {head.model}, not this model: remove it.")
            heads[head.name] = head
    return heads
