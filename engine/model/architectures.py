"""Builds a `Network` from the weights of a GPT-2 or Llama-style checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.model.checkpoint import Checkpoint
from engine.model.linear import PLANES, FloatLinear, Precision
from engine.model.network import MAX_CONTEXT, Function, Layer, Network, Shape
from engine.model.store import Store

_ACTIVATIONS: dict[str, Function] = {
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu": F.gelu,
    "silu": F.silu,
}


@dataclass(frozen=True)
class RmsNorm:
    weight: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.weight.shape, self.weight, self.epsilon)


@dataclass(frozen=True)
class Gated:
    activation: Function

    def __call__(self, x: Tensor) -> Tensor:
        gate, up = x.chunk(2, -1)
        return self.activation(gate) * up


def has_fast_path(checkpoint: Checkpoint) -> bool:
    """Whether `build` knows all that this model does."""
    config = checkpoint.config
    unknown = ("use_sliding_window", "scale_attn_by_inverse_layer_idx", "quantization_config")
    return (
        config.get("model_type") in _BUILDERS
        and config.get("hidden_act", config.get("activation_function")) in _ACTIVATIONS
        and config.get("scale_attn_weights", True)
        and not any(map(config.get, unknown))
        and _head_size(config) % 16 == 0  # which the CPU's attention reads at once
    )


def _head_size(config: dict[str, Any]) -> int:
    if config["model_type"] == "gpt2":
        return int(config["n_embd"] // config["n_head"])
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


class Weights:
    """Reads a tensor only when it is needed, so the fp32 model is never in memory whole."""

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, precision: Precision, store: Store
    ) -> None:
        self.checkpoint, self.device, self.precision = checkpoint, device, precision
        self.config, self._store = checkpoint.config, store

    def __getitem__(self, name: str) -> Tensor:
        return self.checkpoint.tensor(name).to(self.device)

    def linear(self, *names: str, transposed: bool = False) -> FloatLinear:
        """The named projections as one."""

        def read() -> Tensor:
            weights = [self[f"{name}.weight"] for name in names]
            weight = torch.cat(weights) if len(names) > 1 else weights[0]
            return weight.T if transposed else weight

        bias = None
        if f"{names[0]}.bias" in self.checkpoint:
            bias = torch.cat([self[f"{name}.bias"] for name in names])
        return FloatLinear(read, bias)

    def layer_norm(self, name: str) -> Function:
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        epsilon = self.config["layer_norm_epsilon"]
        return lambda x: F.layer_norm(x, weight.shape, weight, bias, epsilon)

    def rms_norm(self, name: str) -> Function:
        return RmsNorm(self[f"{name}.weight"], self.config["rms_norm_eps"])

    def ends(self, name: str) -> dict[str, Any]:
        """The input and output embeddings, as `Network` takes them."""
        embeddings = output = self._table(name)
        if not self.config.get("tie_word_embeddings", True):
            output = self._table("lm_head.weight")
        return {
            "embeddings": embeddings,
            "output_embeddings": output,
            "output": partial(F.linear, weight=output),
            "precision": self.precision,
        }

    def _table(self, name: str) -> Tensor:
        dtype = torch.float32 if self.precision == "fp32" else torch.float16

        def read() -> Tensor:
            return self.checkpoint.tensor(name, dtype).to(self.device, copy=True)

        return self._store.fetch(name, None, read) if self.precision in PLANES else read()


def build(weights: Weights) -> tuple[Network, Callable[[int], Layer]]:
    """The network with no layers yet, and a function that makes each in fp32."""
    return _BUILDERS[weights.config["model_type"]](weights)


def _gpt2(weights: Weights) -> tuple[Network, Callable[[int], Layer]]:
    config = weights.config
    heads = config["n_head"]
    context = min(config["n_positions"], MAX_CONTEXT)
    shape = Shape(config["n_layer"], context, heads, heads, _head_size(config))
    ends = weights.ends("wte.weight")

    def layer(index: int) -> Layer:
        name = f"h.{index}"
        linear = partial(weights.linear, transposed=True)
        return Layer(
            weights.layer_norm(f"{name}.ln_1"),
            linear(f"{name}.attn.c_attn"),
            linear(f"{name}.attn.c_proj"),
            weights.layer_norm(f"{name}.ln_2"),
            linear(f"{name}.mlp.c_fc"),
            _ACTIVATIONS[config["activation_function"]],
            linear(f"{name}.mlp.c_proj"),
        )

    return Network(
        shape,
        position_embeddings=weights["wpe.weight"].clone(),
        rotary=None,
        layers=[],
        final_norm=weights.layer_norm("ln_f"),
        **ends,
    ), layer


def _llama(weights: Weights) -> tuple[Network, Callable[[int], Layer]]:
    config = weights.config
    heads = config["num_attention_heads"]
    shape = Shape(
        config["num_hidden_layers"],
        min(config["max_position_embeddings"], MAX_CONTEXT),
        heads,
        config.get("num_key_value_heads") or heads,
        _head_size(config),
    )
    config.setdefault("tie_word_embeddings", config["model_type"] == "smollm3")
    ends = weights.ends("embed_tokens.weight")

    def query_key_norm(name: str) -> Function:
        queries, keys = weights[f"{name}.q_norm.weight"], weights[f"{name}.k_norm.weight"]
        scales = torch.stack([queries] * shape.heads + [keys] * shape.kv_heads)
        return lambda x: F.rms_norm(x, [shape.head_size], eps=config["rms_norm_eps"]) * scales

    def layer(index: int) -> Layer:
        name = f"layers.{index}"
        attention = f"{name}.self_attn"
        linear = weights.linear
        return Layer(
            weights.rms_norm(f"{name}.input_layernorm"),
            linear(*(f"{attention}.{part}_proj" for part in "qkv")),
            linear(f"{attention}.o_proj"),
            weights.rms_norm(f"{name}.post_attention_layernorm"),
            linear(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj"),
            Gated(_ACTIVATIONS[config["hidden_act"]]),
            linear(f"{name}.mlp.down_proj"),
            query_key_norm(attention)
            if f"{attention}.q_norm.weight" in weights.checkpoint
            else None,
            uses_rotary=_uses_rotary(config, index),
        )

    return Network(
        shape,
        position_embeddings=None,
        rotary=_rotary(weights.checkpoint, shape).to(weights.device),
        layers=[],
        final_norm=weights.rms_norm("norm"),
        **ends,
    ), layer


_BUILDERS = {"gpt2": _gpt2, "llama": _llama, "qwen2": _llama, "qwen3": _llama, "smollm3": _llama}


def _uses_rotary(config: dict[str, Any], layer: int) -> bool:
    if config["model_type"] != "smollm3":
        return True
    if flags := config.get("no_rope_layers"):  # despite its name, 1 marks a layer that has it
        return bool(flags[layer])
    return bool((layer + 1) % config.get("no_rope_layer_interval", 4))


def before_projection(checkpoint: Checkpoint, offsets: Tensor, layers: range) -> Tensor:
    """Offsets for the fast path that act as these do on the stock path: [count, layers, width].

    The stock path adds them after attention's output projection, and the fast path before it. A
    little ridge keeps them small where the projection is nearly singular.
    """
    converted = []
    for layer in layers:
        weight = checkpoint.tensor(f"layers.{layer}.self_attn.o_proj.weight")
        gram = weight.T @ weight
        gram.diagonal().add_(1e-4 * gram.diagonal().mean())
        converted.append(torch.linalg.solve(gram, offsets[:, layer] @ weight, left=False))
    padding = (0, 0, layers.start, offsets.shape[1] - layers.stop)
    return F.pad(torch.stack(converted, 1), padding)


def _rotary(checkpoint: Checkpoint, shape: Shape) -> Tensor:
    config = checkpoint.config
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        base = rope.get("rope_theta", config.get("rope_theta", 10_000))
        frequencies = base ** -(torch.arange(0, shape.head_size, 2) / shape.head_size)
        scale = 1.0
    else:
        # Imported here because transformers takes seconds to load, and most models need none of it.
        from transformers import AutoConfig
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        frequencies, scale = ROPE_INIT_FUNCTIONS[kind](
            AutoConfig.from_pretrained(checkpoint.folder)
        )
    angles = torch.outer(torch.arange(shape.context), frequencies)
    cosines, sines = angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)
    return torch.stack([cosines, sines], 1) * scale
