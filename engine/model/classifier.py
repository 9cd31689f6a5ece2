"""A BERT text classifier, run on the same quantized products as the language model."""

from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from tokenizers import BertWordPieceTokenizer
from torch import Tensor

from engine.api.errors import InputError
from engine.model.checkpoint import Checkpoint
from engine.model.linear import FloatLinear, Precision
from engine.model.network import Function

_SETTING = "STEERBOT_GUARD_MODEL"
_MAX_TOKENS = 128
_CALIBRATION = '"Go away, you fool," said the old man. She laughed, and the kettle began to boil.'


class _Layer(NamedTuple):
    query_key_value: Function
    attention_out: Function
    attention_norm: Function
    mlp_in: Function
    mlp_out: Function
    mlp_norm: Function


class Classifier:
    """Gives each label its own probability, so a text may have several."""

    @torch.no_grad()
    def __init__(self, name: str, device: torch.device, precision: Precision) -> None:
        checkpoint = self._checkpoint = Checkpoint(name, _SETTING)
        config, self._device = checkpoint.config, device
        if config.get("model_type") != "bert" or "classifier.weight" not in checkpoint:
            raise InputError(f"{_SETTING}: {name} is not a BERT classifier.")
        self.labels: list[str] = list(config["id2label"].values())
        self._tokenizer = BertWordPieceTokenizer(str(checkpoint.folder / "vocab.txt"))
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        words, positions, segments = (
            self._tensor(f"bert.embeddings.{kind}_embeddings.weight")
            for kind in ("word", "position", "token_type")
        )
        self._words, self._positions = words.half(), positions[:_MAX_TOKENS] + segments[0]
        self._first_norm = self._norm("bert.embeddings")
        self._pooler = self._linear("bert.pooler.dense").frozen("fp32")
        self._output = self._linear("classifier").frozen("fp32")
        self._layers, hidden = [], self._embed(_CALIBRATION)
        for index in range(config["num_hidden_layers"]):
            layer = self._layer(f"bert.encoder.layer.{index}")
            hidden = self._run(layer, hidden)
            parts = (p.frozen(precision) if isinstance(p, FloatLinear) else p for p in layer)
            self._layers.append(_Layer(*parts))

    @torch.inference_mode()
    def __call__(self, text: str) -> dict[str, float]:
        hidden = self._embed(text)
        for layer in self._layers:
            hidden = self._run(layer, hidden)
        logits = self._output(self._pooler(hidden[:1]).tanh())[0]
        return dict(zip(self.labels, logits.sigmoid().tolist(), strict=True))

    def _embed(self, text: str) -> Tensor:
        tokens = self._tokenizer.encode(text).ids
        return self._first_norm(self._words[tokens] + self._positions[: len(tokens)])

    def _run(self, layer: _Layer, hidden: Tensor) -> Tensor:
        """`hidden` is [tokens, width]."""
        heads = self._checkpoint.config["num_attention_heads"]
        parts = layer.query_key_value(hidden).view(1, len(hidden), 3, heads, -1)
        query, key, value = parts.transpose(1, 3).unbind(2)
        attended = F.scaled_dot_product_attention(query, key, value)
        attended = attended[0].transpose(0, 1).flatten(1)
        hidden = layer.attention_norm(hidden + layer.attention_out(attended))
        return layer.mlp_norm(hidden + layer.mlp_out(F.gelu(layer.mlp_in(hidden))))

    def _layer(self, name: str) -> _Layer:
        return _Layer(
            self._linear(*(f"{name}.attention.self.{part}" for part in ("query", "key", "value"))),
            self._linear(f"{name}.attention.output.dense"),
            self._norm(f"{name}.attention.output"),
            self._linear(f"{name}.intermediate.dense"),
            self._linear(f"{name}.output.dense"),
            self._norm(f"{name}.output"),
        )

    def _linear(self, *names: str) -> FloatLinear:
        weight, bias = (
            torch.cat([self._tensor(f"{name}.{part}") for name in names])
            for part in ("weight", "bias")
        )
        return FloatLinear(lambda: weight, bias)

    def _norm(self, name: str) -> Function:
        weight, bias = (self._tensor(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        epsilon = self._checkpoint.config["layer_norm_eps"]
        return lambda x: F.layer_norm(x, weight.shape, weight, bias, epsilon)

    def _tensor(self, name: str) -> Tensor:
        return self._checkpoint.tensor(name).to(self._device)


@cache
def load_classifier(name: str, device: torch.device) -> Classifier:
    return Classifier(name, device, "int8" if device.type == "cpu" else "fp16")
