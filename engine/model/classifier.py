"""A BERT text classifier, run on the same quantized products as the language model."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from itertools import accumulate
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import BertWordPieceTokenizer
from torch import Tensor

from engine.api.errors import InputError
from engine.model.checkpoint import Checkpoint
from engine.model.launching import Eager, Graphs, Launcher, bucket, first_that_agrees
from engine.model.linear import FloatLinear, Precision
from engine.model.network import Function

_SETTING = "STEERBOT_GUARD_MODEL"
_MAX_TOKENS = 128  # of one text
_MOST_AT_ONCE, _LEAST_AT_ONCE = 512, 32  # tokens in one pass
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
        sample = _inputs([self._tokenizer.encode(_CALIBRATION).ids]).to(device)
        self._layers, (hidden, mask) = [], self._embed(sample)
        for index in range(config["num_hidden_layers"]):
            layer = self._layer(f"bert.encoder.layer.{index}")
            hidden = self._run(layer, hidden, mask)
            parts = (p.frozen(precision) if isinstance(p, FloatLinear) else p for p in layer)
            self._layers.append(_Layer(*parts))
        plain = self.launcher = cast(Launcher, Eager(device))
        # On a stream of its own, it need not wait for the step that a GPU is working on.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream())
            self.launcher = first_that_agrees(
                {"graphs for the guard": partial(Graphs, device)}, plain, self._try, 0.01
            )

    def _try(self, launcher: Launcher) -> Tensor:
        self.launcher = launcher
        return torch.tensor([list(each.values()) for each in self([_CALIBRATION, "You fool."])])

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> list[dict[str, float]]:
        passes: list[list[list[int]]] = [[]]
        for tokens in (self._tokenizer.encode(text).ids for text in texts):
            if sum(map(len, passes[-1])) + len(tokens) > _MOST_AT_ONCE:
                passes.append([])
            passes[-1].append(tokens)
        aside: AbstractContextManager[object] = nullcontext()
        with torch.cuda.stream(self._stream) if self._stream else aside:
            found = [scores for each in passes for scores in self._classify(each)]
        return [dict(zip(self.labels, scores, strict=True)) for scores in found]

    def _classify(self, texts: list[list[int]]) -> list[list[float]]:
        count = sum(map(len, texts))
        size = bucket(count, _LEAST_AT_ONCE, ratio=2) if self.launcher.is_static else count
        (scores,) = self.launcher.load([self._scores], size, _inputs(texts, size - count))
        (found,) = self.launcher.download([scores()])()
        firsts = accumulate(map(len, texts[:-1]), initial=0)
        return list(map(list, found.numpy()[list(firsts)].astype(float)))

    def _scores(self, _: int, inputs: Tensor) -> Tensor:
        """[tokens, labels], of which only those of each text's first token mean anything."""
        hidden, mask = self._embed(inputs)
        for layer in self._layers:
            hidden = self._run(layer, hidden, mask)
        return self._output(self._pooler(hidden).tanh()).sigmoid()

    def _embed(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """And a mask by which each token attends to its own text."""
        tokens, positions, texts = inputs.unbind(1)
        hidden = self._first_norm(self._words[tokens] + self._positions[positions])
        return hidden, texts == texts[:, None]

    def _run(self, layer: _Layer, hidden: Tensor, mask: Tensor) -> Tensor:
        """`hidden` is [tokens, width]."""
        heads = self._checkpoint.config["num_attention_heads"]
        parts = layer.query_key_value(hidden).view(1, len(hidden), 3, heads, -1)
        query, key, value = parts.transpose(1, 3).unbind(2)
        attended = F.scaled_dot_product_attention(query, key, value, mask)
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


def _inputs(texts: list[list[int]], padding: int = 0) -> Tensor:
    """For each token: itself, its position, and the number of its text, which is 0 for padding."""
    rows = [(token, at, n) for n, text in enumerate(texts, 1) for at, token in enumerate(text)]
    return torch.from_numpy(np.array(rows + [(0, 0, 0)] * padding))


@cache
def load_classifier(name: str, device: torch.device) -> Classifier:
    return Classifier(name, device, "int8" if device.type == "cpu" else "fp16")
