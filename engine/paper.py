"""The published algorithm (Dathathri et al., 2020), in fp32 on a stock transformers model."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from engine.attributes import BagOfWords, Discriminator
from engine.draft import Draft
from engine.messages import DEFAULT_STRENGTH
from engine.model import Model
from engine.sampling import TOP_K, Sieve
from engine.vocabulary import Vocabulary

Past = list[Tensor]  # for each layer, [2, texts, kv_heads, length, head_size]
KL_WEIGHT = 0.01


@dataclass(frozen=True)
class Recipe:
    iterations: int
    step: float
    gamma: float
    fusion: float
    window: int | None
    running_norm: bool


TOPIC = Recipe(3, 0.01, 1.5, 0.9, 5, running_norm=True)
SENTIMENT = Recipe(10, 0.03, 1.0, 0.95, None, running_norm=False)
UNSTEERED = Recipe(0, 0.0, 1.0, 0.0, None, running_norm=False)


def recipe_for(draft: Draft) -> Recipe:
    if any(isinstance(steer.attribute, Discriminator) for steer in draft.steers):
        return SENTIMENT
    return TOPIC if draft.steers else UNSTEERED


class PaperDecoder:
    """Texts that share a recipe and arrive together are written as one left-padded batch."""

    def __init__(self, model: Model, slots: int) -> None:
        self._model, self._slots = model, slots
        self._drafts: list[Draft] = []
        self._batch: PaperBatch | None = None

    @cached_property
    def _stock(self) -> Any:
        return self._model.checkpoint.stock(self._model.network.device, torch.float32)

    def admit(self, drafts: list[Draft]) -> bool:
        together = [*self._drafts, *drafts]
        if self._batch or len(together) > self._slots or len(set(map(recipe_for, together))) > 1:
            return False
        length = max(len(draft.reply.prompt) for draft in together)
        if length + max(d.request.max_tokens for d in together) > self._model.network.shape.context:
            return False
        self._drafts = together
        return True

    def release(self, draft: Draft) -> None:
        if draft in self._drafts:
            self._drafts.remove(draft)
        if not self._drafts:
            self._batch = None

    def step(self) -> None:
        if self._drafts:
            self._batch = self._batch or PaperBatch(
                self._stock, self._model.vocabulary, list(self._drafts)
            )
            self._batch.step()


class PaperBatch:
    def __init__(self, stock: Any, vocabulary: Vocabulary, drafts: list[Draft]) -> None:
        self.sieve = Sieve(vocabulary, stock.device)
        self.stock, self.drafts, self.recipe = stock, drafts, recipe_for(drafts[0])
        prompts = [draft.reply.prompt for draft in drafts]
        width, device = max(map(len, prompts)), stock.device
        tokens = torch.tensor([[p[0]] * (width - len(p)) + p for p in prompts], device=device)
        self.mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts]).to(
            device
        )
        self.last = tokens[:, -1:]
        embedded = stock.get_input_embeddings()(tokens[:, :-1])
        _, hidden, self.clean = run_stock(self.stock, embedded, [], self.mask[:, :-1])
        self.past = self.clean
        # The discriminator's mean leaves out the start token, as it did in training.
        self.hidden_sum = (hidden * (self.mask[:, :-1].cumsum(1) > 1)[:, :, None]).sum(1)
        self.norms: list[Tensor] = [torch.zeros((), device=device)] * len(self.past)
        strengths = torch.tensor([draft.request.strength for draft in drafts], device=device)
        self.steps = (self.recipe.step * strengths / DEFAULT_STRENGTH).view(1, -1, 1, 1, 1)

    def step(self) -> None:
        embedded = self.stock.get_input_embeddings()(self.last)
        plain, hidden, self.clean = run_stock(self.stock, embedded, self.clean, self.mask)
        logits = plain
        if self.recipe.iterations:
            past = self.perturbed(embedded, plain)
            steered, _, self.past = run_stock(self.stock, embedded, past, self.mask)
            logits = torch.lerp(plain, steered, self.recipe.fusion)
        self.hidden_sum += hidden[:, -1]
        rules = logits.new_tensor([draft.reply.rules().pack() for draft in self.drafts])
        best, tokens = (logits + self.sieve(rules)).topk(TOP_K)
        for draft, *choices in zip(
            self.drafts, tokens.tolist(), best.softmax(1).tolist(), strict=True
        ):
            if not draft.reply.finished:
                draft.advance(choices[0], choices[1], None, self.recipe.iterations > 0)
        self.last = self.last.new_tensor([draft.reply.tokens[-1:] for draft in self.drafts])
        self.mask = self._longer_mask()

    def perturbed(self, embedded: Tensor, plain: Tensor) -> Past:
        """The past after the recipe's gradient steps. A window covers the newest positions."""
        recipe = self.recipe
        past = [layer.clone() for layer in self.past]
        window = slice(-recipe.window if recipe.window else 0, None)
        for _ in range(recipe.iterations):
            with torch.enable_grad():
                past = [layer.detach().requires_grad_() for layer in past]
                gradients = torch.autograd.grad(self.loss(embedded, past, plain).sum(), past)
            for index, whole in enumerate(gradients):
                gradient = whole[:, :, :, window]
                norm = torch.linalg.vector_norm(gradient, dim=(0, 2, 3, 4), keepdim=True) + 1e-15
                if recipe.running_norm:
                    norm = self.norms[index] = torch.maximum(self.norms[index], norm)
                past[index] = past[index].detach()
                past[index][:, :, :, window] -= self.steps * gradient / norm**recipe.gamma
        return past

    def loss(self, embedded: Tensor, past: Past, plain: Tensor) -> Tensor:
        """[texts]: -log p(attribute | text), plus a little of the KL from the plain model."""
        logits, hidden, _ = run_stock(self.stock, embedded, past, self.mask)
        chances = logits.exp()
        losses = list(KL_WEIGHT * (chances * (logits - plain)).sum(1))
        if self.recipe is SENTIMENT:
            expected = chances @ self.stock.get_input_embeddings().weight
            _, ahead, _ = run_stock(self.stock, expected[:, None], self.clean, self._longer_mask())
            total = self.hidden_sum + hidden[:, -1].detach() + ahead[:, -1]
            means = total / self.mask.sum(1, keepdim=True)
        for row, draft in enumerate(self.drafts):
            for attribute in (steer.attribute for steer in draft.steers):
                if isinstance(attribute, BagOfWords):
                    weights = attribute.bag.weights(attribute.continuations).to(chances.device)
                    losses[row] = losses[row] - (chances[row] @ weights).log()
                elif isinstance(attribute, Discriminator):
                    scores = attribute.head.final(means[row]).log_softmax(0)
                    losses[row] = losses[row] - scores[attribute.target]
        return torch.stack(losses)

    def _longer_mask(self) -> Tensor:
        return torch.cat([self.mask, self.mask[:, -1:]], 1)


def run_stock(
    stock: Any, embedded: Tensor, past: Past, mask: Tensor
) -> tuple[Tensor, Tensor, Past]:
    """The next token's log-probabilities, the final hidden states, and the longer past."""
    from transformers import DynamicCache  # slow to import, and only this decoder needs it

    cache: Any = DynamicCache()
    for index, (keys, values) in enumerate(past):
        cache.update(keys, values, index)
    positions = (mask.cumsum(1) - 1).clamp_min(0)[:, -embedded.shape[1] :]
    # The supported releases of transformers know the cache by two names.
    keyword = (
        "cache" if "cache" in inspect.signature(stock.forward).parameters else "past_key_values"
    )
    output = stock(
        inputs_embeds=embedded, attention_mask=mask, position_ids=positions,
        output_hidden_states=True, logits_to_keep=1, **{keyword: cache},
    )  # fmt: skip
    longer = []
    if not torch.is_grad_enabled():
        longer = [torch.stack([layer.keys, layer.values]) for layer in cache.layers]
    return output.logits[:, -1].log_softmax(1), output.hidden_states[-1], longer
