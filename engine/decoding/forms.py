"""The ways in which a device can run the step, the fastest first."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from engine.decoding.attention import Attention, AttentionKind, PagedBatch, PlainAttention
from engine.model.launching import Eager, Graphs, Launcher
from engine.model.network import Network


class Form(NamedTuple):
    name: str
    attention: AttentionKind = PlainAttention
    launcher: Callable[[torch.device], Launcher] = Eager
    compiled: bool = False  # whether torch.compile fuses each layer's small operations

    @property
    def is_plain(self) -> bool:
        """Whether its attention pads each text to the longest."""
        return self.attention is PlainAttention

    def batch(self, cache: Tensor, tables: Tensor, positions: Tensor) -> PagedBatch:
        positions = positions.contiguous()
        attention = self.attention(cache, tables.contiguous(), positions)
        return PagedBatch(attention, positions, compiled=self.compiled)


def gpu_attention(cache: Tensor, tables: Tensor, positions: Tensor) -> Attention:
    from engine.kernels.gpu_attention import GpuAttention  # only a GPU's torch brings Triton

    return GpuAttention(cache, tables, positions)


PLAIN = Form("plain torch")


def forms_for(network: Network) -> list[Form]:
    """The last is trusted, and any other must first agree with it."""
    if network.quantized:
        from engine.kernels.attention import CpuAttention  # a GPU machine may lack Numba
        from engine.kernels.processor import FORM

        return [Form(FORM.name, CpuAttention)]
    if network.device.type != "cuda":
        return [PLAIN]
    return [
        Form("fused kernels", gpu_attention, Graphs, compiled=True),
        Form("paged attention", gpu_attention, Graphs),
        Form("plain graphs", launcher=Graphs),
        PLAIN,
    ]
