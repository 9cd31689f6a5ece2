"""Builds a `Network` from the weights of a GPT-2 or Llama-style checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.model.checkpoint import Checkpoint
from engine.model.linear import DTYPES, FloatLinear, Precision
from engine.model.network import MAX_CONTEXT, Function, Layer, Network, Shape
from engine.model.text_batch import TextBatch

_ACTIVATIONS: dict[str, Function] = {
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu": F.gelu,
    "silu": F.silu,
}


def has_fast_path(checkpoint: Checkpoint) -> bool:
    """Whether `load_network` knows all that this model does."""
    config = checkpoint.config
    unknown = ("use_sliding_window", "scale_attn_by_inverse_layer_idx", "quantization_config")
    return (
        config.get("model_type") in _BUILDERS
        and config.get("hidden_act", config.get("activation_function")) in _ACTIVATIONS
        and config.get("scale_attn_weights", True)
        and not any(map(config.get, unknown))
    )


def load_network(
    checkpoint: Checkpoint,
    device: torch.device,
    precision: Precision,
    sample: list[int],
    starts: list[int],
) -> Network:
    """`sample` is the calibration text for quantization, and `starts` what texts open with."""
    network, build_layer = _BUILDERS[checkpoint.config["model_type"]](
        _Weights(checkpoint, device, precision)
    )
    text_batch = TextBatch([sample], device)
    hidden = network.embed(text_batch.tokens, text_batch)
    openers = TextBatch([[token] for token in starts], device)
    opened = network.embed(openers.tokens, openers)
    for index in range(network.shape.layers):
        layer = build_layer(index)
        network.layers.append(layer)
        start = dict(zip(starts, layer.query_key_value(layer.attention_norm(opened)), strict=True))
        opened = network.run(opened, openers, range(index, index + 1))
        # This call comes last, and so is the one that calibrates the layer.
        hidden = network.run(hidden, text_batch, range(index, index + 1))
        quantized: dict[str, Any] = {
            name: part.quantized(precision, backward=index >= network.shape.middle)
            for name, part in vars(layer).items()
            if isinstance(part, FloatLinear)
        }
        network.layers[index] = replace(layer, start=start, **quantized)
    output = FloatLinear(network.output_embeddings.to(torch.float32, copy=True))
    output.weight -= output.weight.mean(0)  # shifts all logits alike, and quantizes better
    output.inputs = network.final_norm(hidden[1:]).square().mean(0).sqrt()
    network.output = output.quantized(precision)
    return network


class _Weights:
    """Reads one tensor at a time, so the fp32 model is never in memory whole."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, precision: Precision) -> None:
        self.checkpoint, self.device, self.precision = checkpoint, device, precision
        self.config = checkpoint.config

    def __getitem__(self, name: str) -> Tensor:
        return self.checkpoint.tensor(name).to(self.device)

    def linear(self, *names: str, transposed: bool = False) -> FloatLinear:
        """The named projections as one."""
        weights = [self[f"{name}.weight"] for name in names]
        weight = torch.cat(weights) if len(names) > 1 else weights[0]
        bias = None
        if f"{names[0]}.bias" in self.checkpoint:
            bias = torch.cat([self[f"{name}.bias"] for name in names])
        return FloatLinear(weight.T if transposed else weight, bias)

    def layer_norm(self, name: str) -> Function:
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        epsilon = self.config["layer_norm_epsilon"]
        return lambda x: F.layer_norm(x, weight.shape, weight, bias, epsilon)

    def rms_norm(self, name: str) -> Function:
        weight, epsilon = self[f"{name}.weight"], self.config["rms_norm_eps"]
        return lambda x: F.rms_norm(x, weight.shape, weight, epsilon)

    def ends(self, name: str) -> dict[str, Any]:
        """The input and output embeddings, as `Network` takes them."""
        table = DTYPES.get(
            self.precision, torch.float32 if self.precision == "fp32" else torch.half
        )
        embeddings = output = self[name].to(table, copy=True)
        if not self.config.get("tie_word_embeddings", True):
            output = self["lm_head.weight"].to(table, copy=True)
        return {
            "embeddings": embeddings,
            "output_embeddings": output,
            "output": partial(F.linear, weight=output),
            "cache_dtype": DTYPES.get(self.precision, torch.float32),
        }


def _gpt2(weights: _Weights) -> tuple[Network, Callable[[int], Layer]]:
    config = weights.config
    heads = config["n_head"]
    context = min(config["n_positions"], MAX_CONTEXT)
    shape = Shape(config["n_layer"], context, heads, heads, config["n_embd"] // heads)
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


def _llama(weights: _Weights) -> tuple[Network, Callable[[int], Layer]]:
    config = weights.config
    heads = config["num_attention_heads"]
    shape = Shape(
        config["num_hidden_layers"],
        min(config["max_position_embeddings"], MAX_CONTEXT),
        heads,
        config.get("num_key_value_heads") or heads,
        config.get("head_dim") or config["hidden_size"] // heads,
    )
    config.setdefault("tie_word_embeddings", config["model_type"] == "smollm3")
    ends = weights.ends("embed_tokens.weight")
    activation = _ACTIVATIONS[config["hidden_act"]]

    def gated(x: Tensor) -> Tensor:
        gate, up = x.chunk(2, -1)
        return activation(gate) * up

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
            gated,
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
