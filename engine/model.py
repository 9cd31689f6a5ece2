"""A loaded language model: its files, tokenizer and network."""

import ctypes
import platform
from dataclasses import dataclass
from importlib.resources import files

import torch
from torch import Tensor

from engine.architectures import load_network
from engine.checkpoint import Checkpoint
from engine.linear import Precision, pick_device, pick_precision
from engine.network import Network
from engine.reading import Reading, unit
from engine.threads import limit_threads
from engine.vocabulary import Vocabulary

_LONGEST_READING = 256  # tokens


def everyday_texts() -> list[str]:
    return (files("engine") / "texts/calibration.txt").read_text("utf-8").splitlines()


def _return_memory() -> None:
    """glibc would keep the gaps that the unrounded weights have left, about a gigabyte of them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@dataclass
class Model:
    checkpoint: Checkpoint
    vocabulary: Vocabulary
    network: Network

    @classmethod
    def load(cls, name: str, device: str = "auto", precision: Precision | None = None) -> "Model":
        limit_threads()
        where = pick_device(device)
        checkpoint = Checkpoint(name)
        vocabulary = Vocabulary(checkpoint)
        sample = vocabulary.opening(" ".join(everyday_texts()), 64)
        network = load_network(checkpoint, where, precision or pick_precision(where), sample)
        _return_memory()
        return cls(checkpoint, vocabulary, network)

    def reading(self, texts: list[str]) -> Reading:
        limit = min(_LONGEST_READING, self.network.shape.context)
        return Reading(self.network, [self.vocabulary.opening(text, limit) for text in texts])

    def trunk_means(self, texts: list[str]) -> Tensor:
        """[texts, width]: what a head's trunk probe reads."""
        reading, network = self.reading(texts), self.network
        return reading.means(
            unit(network.run(reading.embedded, reading, range(network.shape.trunk)))
        )

    @torch.no_grad()
    def final_means(self, texts: list[str]) -> Tensor:
        """[texts, width]: what a head's final probe reads."""
        reading, network = self.reading(texts), self.network
        hidden = network.run(reading.embedded, reading, range(network.shape.layers))
        return reading.means(network.final_norm(hidden))
