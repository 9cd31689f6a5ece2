"""Products with frozen weight matrices, in the precision that suits the device."""

import os
import warnings
from collections.abc import Callable
from typing import Any, Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.api.errors import InputError, choose

Precision = Literal["fp32", "bf16", "fp16", "int8", "int8-avx2", "int8-weights"]
Product = Callable[[Tensor], Tensor]

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_FBGEMM = "linear_with_input_q_dq_qweight_dq_output_fp32"  # torch means to remove it some day


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"STEERBOT_DEVICE: torch finds no {name} here. Use auto or cpu.")
    return device


def int8_kernels() -> list[Precision]:
    """Those that this processor can run, the fastest first."""
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    has_fbgemm = "fbgemm" in torch.backends.quantized.supported_engines
    usable: dict[Precision, bool] = {
        "int8": x86 and torch.cpu._is_vnni_supported() and torch.backends.mkldnn.is_available(),
        "int8-avx2": x86 and has_fbgemm and hasattr(torch.ops.quantized, _FBGEMM),
        "int8-weights": True,
    }
    return [kernel for kernel in usable if usable[kernel]]


def pick_precision(device: torch.device) -> Precision:
    """STEERBOT_KERNEL forces an int8 kernel, so that one machine can test each."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    kernels = int8_kernels()
    forced = os.environ.get("STEERBOT_KERNEL") or kernels[0]
    return cast(Precision, choose("kernel for this processor", forced, kernels))


class Linear:
    """x @ weight.T + bias, on fp32 activations of shape [rows, inputs].

    The weights are frozen, so the backward pass is one product with their transpose.
    """

    def __init__(self, product: Product, bias: Tensor | None, transposed: Product | None) -> None:
        self.product, self.bias, self.transposed = product, bias, transposed

    def __call__(self, x: Tensor) -> Tensor:
        y = _through(x, self) if x.requires_grad else self.product(x)
        return y if self.bias is None else y.add_(self.bias)


class FloatLinear:
    """A layer before quantization. A call calibrates it, by noting which inputs run large."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight, self.bias = weight, bias
        self.inputs = torch.ones_like(weight[0])

    def __call__(self, x: Tensor) -> Tensor:
        self.inputs = x.square().mean(0).sqrt()
        return F.linear(x, self.weight, self.bias)

    def quantized(self, precision: Precision, *, backward: bool = False) -> Linear:
        """Only a layer built with `backward` keeps the transposed copy that gradients need."""
        transposed = None
        if backward:
            transposed = _product(self.weight.T, torch.ones_like(self.weight[:, 0]), precision)
        return Linear(_product(self.weight, self.inputs, precision), self.bias, transposed)


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear) -> Tensor:
        ctx.transposed = linear.transposed
        return linear.product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.transposed(gradient), None


_through: Callable[[Tensor, Linear], Tensor] = _Frozen.apply


def _product(weight: Tensor, inputs: Tensor, precision: Precision) -> Product:
    if precision.startswith("int8"):
        if precision == "int8-avx2":
            return _Int8Avx2(*_quantize(weight, inputs, _Int8Avx2.WEIGHT_REACH))
        return (_Int8 if precision == "int8" else _Int8Weights)(*_quantize(weight, inputs))
    stored = weight.to(DTYPES.get(precision, torch.float32), copy=True)
    return lambda x: F.linear(x.to(stored.dtype), stored).float()


def _quantize(weight: Tensor, inputs: Tensor, reach: int = 127) -> tuple[Tensor, Tensor, Tensor]:
    """int8 weights [outputs, inputs], a scale for each output, and one to apply to each input.

    An input that runs large is shrunk and its weights enlarged, so that neither side is rounded
    to fit a few outliers.
    """
    sample = weight[:: max(1, len(weight) // 256)]
    columns = sample.square().mean(0).sqrt()
    shrink = ((columns + 0.1 * columns.mean()) / (inputs + 0.1 * inputs.mean())).sqrt()
    balanced = weight / shrink
    scale = torch.maximum(balanced.amax(1), -balanced.amin(1)).clamp_min(1e-12) / reach
    return balanced.div_(scale[:, None]).round_().to(torch.int8).contiguous(), scale, shrink


class _Int8:
    """oneDNN's integer kernel, for x86 processors with VNNI.

    Each row of activations is rounded by itself, so its result does not depend on its neighbours.
    They go in unsigned, since oneDNN has only a very slow reference kernel for signed ones.
    """

    REACH = 127  # activations are rounded to whole numbers from -REACH to REACH
    ZERO = 128  # and this is added

    def __init__(self, weight: Tensor, scale: Tensor, shrink: Tensor) -> None:
        self.packed = torch.ops.onednn.qlinear_prepack(weight, None)
        self.scale, self.shrink = scale / self.REACH, shrink
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.middle = torch.tensor(self.ZERO + 0.5)  # the half makes truncation round
        self.bias: Tensor | None = None
        sums = self._multiply(torch.ones(1, len(shrink), dtype=torch.uint8))[0]
        self.bias = sums * -self.ZERO

    def __call__(self, x: Tensor) -> Tensor:
        x = x * self.shrink
        span = x.abs().amax(1, keepdim=True)  # a row of zeros gives any levels, and then times 0
        levels = torch.addcdiv(self.middle, x, span, value=self.REACH).to(torch.int16)
        return self._multiply(levels.to(torch.uint8)).mul_(span)

    def _multiply(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            x, 1.0, 0, self.packed, self.scale, self.zero_points,
            self.bias, 1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip
        return y


class _Int8Avx2:
    """FBGEMM's integer kernel, for x86 processors without VNNI.

    There oneDNN repacks the weights at every call, which is as slow as fp32.
    """

    WEIGHT_REACH = 64  # the processor adds pairs of products in 16 bits, which more would overflow

    def __init__(self, weight: Tensor, scale: Tensor, shrink: Tensor) -> None:
        zeros = torch.zeros(len(weight), dtype=torch.long)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*quantized tensor creation functions")
            whole = torch._make_per_channel_quantized_tensor(weight, scale.double(), zeros, 0)
        self.packed, self.shrink = torch.ops.quantized.linear_prepack(whole, None), shrink
        self._multiply = getattr(torch.ops.quantized, _FBGEMM).default

    def __call__(self, x: Tensor) -> Tensor:
        x = x * self.shrink
        step = x.abs().amax(1, keepdim=True).div_(_Int8.REACH).clamp_min_(1e-30)
        y: Tensor = self._multiply(x.div_(step), 1.0, _Int8.ZERO, self.packed)
        return y.mul_(step)


class _Int8Weights:
    """int8 weights with floating-point activations, for every other processor."""

    def __init__(self, weight: Tensor, scale: Tensor, shrink: Tensor) -> None:
        self.weight, self.scale, self.shrink = weight, scale, shrink

    def __call__(self, x: Tensor) -> Tensor:
        return torch._weight_int8pack_mm((x * self.shrink).contiguous(), self.weight, self.scale)
