"""From final hidden states to the next token's few likeliest choices."""

from dataclasses import dataclass

import torch
from torch import Tensor

from engine.generation.rules import FORBIDDEN, LIST_SIZE, TOKEN_CLASSES
from engine.model.network import Network
from engine.model.vocabulary import Vocabulary

CANDIDATES = 128
FAVOUR = 0.5  # how far an attribute's scores count in choosing the candidates
_MAX_WEIGHTED = 8.0  # the largest multiple of its scores that weighted decoding adds
_REPEAT_PENALTY = -1.0


class LogitBias:
    """Turns packed rules, [texts, numbers], into terms of the logits, [texts, vocabulary]."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        masks = torch.stack([getattr(vocabulary, kind) for kind in TOKEN_CLASSES]).float()
        self.masks = masks.to(device)

    def __call__(self, rules: Tensor) -> Tensor:
        weights, banned, penalized = rules.split([len(TOKEN_CLASSES), LIST_SIZE, LIST_SIZE], 1)
        bias: Tensor = weights @ self.masks
        for tokens, penalty in ((banned, FORBIDDEN), (penalized, _REPEAT_PENALTY)):
            bias.scatter_add_(1, tokens.long().clamp_min(0), (tokens >= 0) * penalty)
        return bias


@dataclass
class Candidates:
    """The likeliest next tokens of each text.

    They are scored again at full precision, since quantizing the output layer costs more
    accuracy than quantizing all the others.
    """

    tokens: Tensor  # [texts, candidates]
    embeddings: Tensor  # [texts, candidates, width]
    bias: Tensor  # [texts, candidates]

    @classmethod
    def find(
        cls, network: Network, final: Tensor, bias: Tensor, favour: Tensor | None
    ) -> "Candidates":
        """`favour` lets in tokens that steering may raise, without changing their logits."""
        logits = network.output(final).add_(bias)
        tokens = (logits if favour is None else logits.add_(favour)).topk(CANDIDATES).indices
        embeddings = torch.embedding(network.output_embeddings, tokens).float()
        return cls(tokens, embeddings, bias.gather(1, tokens))

    def __getitem__(self, rows: slice) -> "Candidates":
        return Candidates(self.tokens[rows], self.embeddings[rows], self.bias[rows])

    def logits(self, final: Tensor) -> Tensor:
        return (self.embeddings * final[:, None]).sum(2) + self.bias


def weighted_decoding(logits: Tensor, likelihoods: Tensor, kl_budgets: Tensor) -> Tensor:
    """Weighted decoding: each attribute's log-likelihoods are added, up to its KL budget."""
    for index in range(kl_budgets.shape[1]):
        logits = within_kl(logits, likelihoods[:, index], kl_budgets[:, index], _MAX_WEIGHTED)
    return logits


def within_kl(logits: Tensor, change: Tensor, kl_budget: Tensor, most: float) -> Tensor:
    """`logits + scale * change`, each row's scale as large as its KL budget and `most` allow."""
    before = logits.log_softmax(1)[:, None]  # [texts, 1, candidates]
    low, width = torch.zeros_like(kl_budget), most
    steps = torch.arange(1, 9, device=logits.device) / 8
    for _ in range(3):  # a search that tries eight scales at once
        scales = low[:, None] + width * steps
        after = (before + scales[:, :, None] * change[:, None]).log_softmax(2)
        within = (after.exp() * (after - before)).sum(2) < kl_budget[:, None]
        width /= 8
        low = low + width * within.sum(1)
    return logits + (low.clamp_max(most) * (kl_budget > 0))[:, None] * change
