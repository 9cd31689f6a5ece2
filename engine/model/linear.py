"""Products with frozen weight matrices, in the precision that suits the device."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.api.errors import InputError

Precision = Literal["fp32", "fp16", "int8", "int4"]
Product = Callable[[Tensor], Tensor]
Rounded = Tensor | list[dict[str, Tensor]]  # a matrix, or it and perhaps its transpose packed

PLANES: dict[Precision, int] = {"int4": 1, "int8": 2}  # of four bits each
_FP16_PEAK = 2.0**14  # a quarter of the largest number that it holds


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"STEERBOT_DEVICE: torch finds no {name} here. Use auto or cpu.")
    return device


class DenseLinear:
    """x @ weight.T + bias, on fp32 activations of shape [rows, inputs]."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight, bias

    def __call__(self, x: Tensor) -> Tensor:
        y = F.linear(x.to(self.weight.dtype), self.weight).float()
        return y if self.bias is None else y + self.bias


class PackedLinear:
    """The same with packed weights. They are frozen, so the backward pass is one product with their
    transpose.
    """

    def __init__(self, packed: list[dict[str, Tensor]], bias: Tensor | None) -> None:
        from engine.kernels.products import PackedProduct  # a GPU machine may lack Numba

        self.product, self.bias = PackedProduct(packed[0]), bias
        self.transposed = PackedProduct(packed[1]) if len(packed) > 1 else None

    def __call__(self, x: Tensor) -> Tensor:
        y = _through(x, self) if x.requires_grad else self.product(x)
        return y if self.bias is None else y.add_(self.bias)


def frozen_linear(rounded: Rounded, bias: Tensor | None = None) -> Product:
    return (
        DenseLinear(rounded, bias) if isinstance(rounded, Tensor) else PackedLinear(rounded, bias)
    )


class FloatLinear:
    """A layer before it is rounded. A call calibrates it, by noting which inputs run large."""

    def __init__(self, read: Callable[[], Tensor], bias: Tensor | None = None) -> None:
        """`read` gives the weights, and is called only if they are needed."""
        self._read, self.bias = read, bias
        self.sizes, self.peak = torch.ones(()), torch.zeros(())

    @cached_property
    def weight(self) -> Tensor:
        return self._read()

    def __call__(self, x: Tensor) -> Tensor:
        y = F.linear(x, self.weight, self.bias)
        self.sizes = x[1:].square().mean(0).sqrt()  # a text's first token is an outlier
        self.peak = torch.maximum(x.abs().max(), y.abs().max())
        return y

    def rounded(self, precision: Precision, *, backward: bool = False) -> Rounded:
        """Packed weights can take a gradient only with `backward`, which packs a second copy."""
        if precision not in PLANES:
            fits = precision == "fp16" and self.peak < _FP16_PEAK
            return self.weight.to(torch.float16 if fits else torch.float32, copy=True)
        from engine.kernels.packing import pack

        packed = [pack(self.weight, self.sizes, PLANES[precision])]
        return (
            [*packed, pack(self.weight.T, torch.ones(()), PLANES[precision])]
            if backward
            else packed
        )

    def frozen(self, precision: Precision) -> Product:
        return frozen_linear(self.rounded(precision), self.bias)


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: PackedLinear) -> Tensor:
        ctx.transposed = linear.transposed
        return linear.product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.transposed.skipping_zeros(gradient), None


_through: Callable[[Tensor, PackedLinear], Tensor] = _Frozen.apply
