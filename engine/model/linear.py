"""Products with frozen weight matrices, in the precision that suits the device."""

from collections.abc import Callable
from functools import cached_property, partial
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


class Linear:
    """x @ weight.T + bias, on fp32 activations of shape [rows, inputs].

    The weights are frozen, so the backward pass is one product with their transpose.
    """

    def __init__(self, rounded: Rounded, bias: Tensor | None = None) -> None:
        self.product: Product
        self.transposed: Product
        self.bias = bias
        if isinstance(rounded, Tensor):
            self.product, self.transposed = (partial(_times, w) for w in (rounded.T, rounded))
        else:
            from engine.kernels.products import PackedProduct  # a GPU machine may lack Numba

            self.product = PackedProduct(rounded[0])
            if len(rounded) > 1:
                self.transposed = PackedProduct(rounded[1]).skipping_zeros

    def __call__(self, x: Tensor) -> Tensor:
        y = _through(x, self) if x.requires_grad else self.product(x)
        return y if self.bias is None else y.add_(self.bias)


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

    def frozen(self, precision: Precision) -> Linear:
        return Linear(self.rounded(precision), self.bias)


def _times(matrix: Tensor, x: Tensor) -> Tensor:
    return (x.to(matrix.dtype) @ matrix).float()


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear) -> Tensor:
        ctx.transposed = linear.transposed
        return linear.product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.transposed(gradient), None


_through: Callable[[Tensor, Linear], Tensor] = _Frozen.apply
