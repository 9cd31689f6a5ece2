"""A loaded language model: its files, tokenizer and network."""

import ctypes
import platform
from dataclasses import dataclass

import torch
from torch import Tensor

from engine.architectures import is_tuned, load_network
from engine.checkpoint import Checkpoint
from engine.errors import InputError
from engine.language import Language, language
from engine.linear import Precision, pick_device, pick_precision
from engine.network import Network
from engine.reading import Reading, unit
from engine.stock import StockNetwork
from engine.threads import limit_threads
from engine.vocabulary import Vocabulary

_LONGEST_READING = 256  # tokens


def _return_memory() -> None:
    """glibc would keep the gaps that the unrounded weights have left, about a gigabyte of them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@dataclass
class Model:
    checkpoint: Checkpoint
    vocabulary: Vocabulary
    network: Network | StockNetwork
    language: Language

    @classmethod
    def load(
        cls, name: str, device: str = "auto", precision: Precision | None = None, code: str = "en"
    ) -> "Model":
        """`code` names the language that the model is to write."""
        limit_threads()
        where, texts = pick_device(device), language(code)
        precision = precision or pick_precision(where)
        checkpoint = Checkpoint(name)
        if not is_tuned(checkpoint):
            stock = StockNetwork(checkpoint, where, precision)
            return cls(checkpoint, Vocabulary(checkpoint, texts), stock, texts)
        vocabulary = Vocabulary(checkpoint, texts)
        sample = vocabulary.opening(" ".join(texts.everyday), 64)
        network = load_network(checkpoint, where, precision, sample)
        _return_memory()
        return cls(checkpoint, vocabulary, network, texts)

    @property
    def path(self) -> str:
        return "fast" if isinstance(self.network, Network) else "stock"

    @property
    def tuned(self) -> Network:
        if not isinstance(self.network, Network):
            raise InputError(f"{self.checkpoint.name} is on the stock path, and this needs fast.")
        return self.network

    def reading(self, texts: list[str]) -> Reading:
        limit = min(_LONGEST_READING, self.network.shape.context)
        return Reading([self.vocabulary.opening(t, limit) for t in texts], self.network.device)

    def trunk_means(self, texts: list[str]) -> Tensor:
        """[texts, width]: what a head's trunk probe reads."""
        reading = self.reading(texts)
        return reading.means(unit(self.network.read(reading, self.network.shape.trunk).trunk))

    @torch.no_grad()
    def final_means(self, texts: list[str]) -> Tensor:
        """[texts, width]: what a head's final probe reads."""
        reading = self.reading(texts)
        final = self.network.read(reading, self.network.shape.layers).final
        assert final is not None
        return reading.means(final)
