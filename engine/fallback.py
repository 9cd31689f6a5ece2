"""The decoder for architectures that `fast` does not know.

It steers the same way, on a stock transformers model, and so a text at a time and unrounded.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.control import Push, pushes_for
from engine.draft import Draft
from engine.fast import PROMPT_PIECE
from engine.perturb import moved, stepped
from engine.reading import unit
from engine.sampling import CANDIDATES, FAVOUR, Sieve, weighted
from engine.stock import Pass, StockNetwork
from engine.tuning import Tuning
from engine.vocabulary import Vocabulary


@dataclass
class _Row:
    held: list[int] = field(default_factory=list)  # the tokens that the cache holds
    cache: Any = None


class StockDecoder:
    def __init__(
        self, network: StockNetwork, vocabulary: Vocabulary, tuning: Tuning, slots: int
    ) -> None:
        self._network, self._tuning, self._slots = network, tuning, slots
        self._sieve = Sieve(vocabulary, network.device)
        self._rows: dict[Draft, _Row] = {}

    def admit(self, drafts: list[Draft]) -> bool:
        if len(self._rows) + len(drafts) > self._slots:
            return False
        self._rows |= {draft: _Row() for draft in drafts}
        return True

    def release(self, draft: Draft) -> None:
        self._rows.pop(draft, None)

    def read_ahead(self) -> bool:
        """No story's cache is kept, so there is never anything to read."""
        return False

    def step(self) -> None:
        for draft, row in self._rows.items():
            text = draft.reply.prompt + draft.reply.tokens
            if row.cache is None or row.held != text[:-1][: len(row.held)]:  # some was taken back
                row.held, row.cache = [], None
            unread = text[len(row.held) :]
            if self._network.has_past and len(unread) > PROMPT_PIECE:
                row.cache = self._network.write(unread[:PROMPT_PIECE], row.cache, None).cache
                row.held += unread[:PROMPT_PIECE]
            else:
                row.cache, row.held = self._write(draft, unread, row.cache), text

    def _write(self, draft: Draft, unread: list[int], cache: Any) -> Any:
        """Choose the draft's next token, and return the longer cache."""
        network, pushes = self._network, pushes_for(draft, self._tuning)
        offsets = self._offsets(draft, pushes, len(unread))
        steps = any(push.budget for push in pushes) and network.has_past and cache is not None
        past = deepcopy(cache) if steps else None
        with torch.set_grad_enabled(steps):
            leaves = self._open(cache) if steps else []
            result = network.write(unread, cache, offsets)
            bias = self._sieve(
                network.embeddings.new_tensor([draft.reply.rules().pack()], dtype=torch.float32)
            )
            logits = self._scored(result, bias)
        active = [
            (s.attribute, p)
            for s, p in zip(draft.steers, pushes, strict=True)
            if p.budget or p.weight
        ]
        scores = [attribute.scores().to(network.device) for attribute, _ in active]
        tokens = (logits + FAVOUR * sum(scores)).topk(min(CANDIDATES, logits.shape[1])).indices
        with torch.set_grad_enabled(steps):
            logits = logits.gather(1, tokens)
        if active:
            levels = logits.new_tensor([attribute.level() for attribute, _ in active])
            likelihoods = F.logsigmoid(torch.stack(scores)[:, tokens[0]] + levels[:, None])[None]
            _, budgets, weights = logits.new_tensor([[push for _, push in active]]).unbind(2)

            def move(loss: Tensor) -> Tensor:
                gradients = torch.autograd.grad(loss, [leaf for pair in leaves for leaf in pair])
                pairs = zip(gradients[::2], gradients[1::2], strict=True)
                for layer, pair, gradient in zip(self._top(past), leaves, pairs, strict=True):
                    layer.keys, layer.values = moved(pair, gradient, self._tuning.step_size)
                after = self._scored(network.write(unread, past, offsets), bias)
                return after.gather(1, tokens) - logits.detach()

            if steps:
                logits = stepped(logits, likelihoods, budgets, self._tuning, move)
                for layer in self._top(result.cache):
                    layer.keys, layer.values = layer.keys.detach(), layer.values.detach()
            elif not network.has_past:  # the step's budget is then spent on the logits
                weights = weights + budgets
            logits = weighted(logits, likelihoods, weights)
        chances, ranks = logits[0].softmax(0).sort(descending=True, stable=True)
        state = unit(result.states.trunk[0, -1].detach()).cpu()
        draft.advance(tokens[0, ranks].tolist(), chances.tolist(), state, steps)
        return result.cache

    @staticmethod
    def _offsets(draft: Draft, pushes: list[Push], tokens: int) -> Tensor | None:
        """[layers, tokens, width]. Only the newest token is steered."""
        pairs = zip(draft.steers, pushes, strict=True)
        parts = [s.offset * push.gain for s, push in pairs if s.offset is not None and push.gain]
        return F.pad(torch.stack(parts).sum(0)[:, None], (0, 0, tokens - 1, 0)) if parts else None

    @staticmethod
    def _scored(result: Pass, bias: Tensor) -> Tensor:
        assert result.logits is not None
        return result.logits[:, -1, : bias.shape[1]] + bias

    def _top(self, cache: Any) -> list[Any]:
        shape = self._network.shape
        return list(cache.layers[shape.top - shape.layers :])

    def _open(self, cache: Any) -> list[tuple[Tensor, Tensor]]:
        """The top layers' past, made ready to take a gradient."""
        top = self._top(cache)
        return [(layer.keys.requires_grad_(), layer.values.requires_grad_()) for layer in top]
