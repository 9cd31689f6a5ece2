"""From final hidden states to the next token's few likeliest choices."""

from dataclasses import dataclass, field
from itertools import chain

import torch
from torch import Tensor

from engine.network import Network
from engine.vocabulary import Vocabulary

TOP_K = 10
CANDIDATES = 128
FAVOUR = 0.5  # how far an attribute's scores count in choosing the candidates
_MOST_WEIGHTED = 8.0
_LISTED = 32
_STALE = -1.0
FORBIDDEN = -1e4  # a logit that never wins, and unlike infinity is safe in sums and products


@dataclass
class Rules:
    """What is added to the logits of each kind of token that `Vocabulary` marks."""

    line_breaks: float = 0.0
    word_tails: float = 0.0
    wordless: float = 0.0
    closing: float = 0.0
    never: float = FORBIDDEN
    blocked: list[int] = field(default_factory=list)
    stale: list[int] = field(default_factory=list)

    def pack(self) -> list[float]:
        """`RULE_NUMBERS` of them. The lists of tokens are padded with -1."""
        lists = (([-1] * _LISTED + tokens)[-_LISTED:] for tokens in (self.blocked, self.stale))
        return [*(getattr(self, kind) for kind in _KINDS), *chain(*lists)]


_KINDS = ("line_breaks", "word_tails", "wordless", "closing", "never")
RULE_NUMBERS = len(_KINDS) + 2 * _LISTED


class Sieve:
    """Turns packed rules, [texts, numbers], into terms of the logits, [texts, vocabulary]."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        masks = torch.stack([getattr(vocabulary, kind) for kind in _KINDS]).float()
        self.masks = masks.to(device)

    def __call__(self, rules: Tensor) -> Tensor:
        weights, blocked, stale = rules.split_with_sizes([len(_KINDS), _LISTED, _LISTED], 1)
        bias = weights @ self.masks
        for tokens, penalty in ((blocked, FORBIDDEN), (stale, _STALE)):
            bias.scatter_add_(1, tokens.long().clamp_min(0), (tokens >= 0) * penalty)
        return bias


@dataclass
class Candidates:
    """The likeliest next tokens of each text.

    They are scored again at full precision, since rounding the output layer would cost more
    accuracy than rounding all the others.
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


def weighted(logits: Tensor, likelihoods: Tensor, budgets: Tensor) -> Tensor:
    """Weighted decoding: each attribute's log-likelihoods are added, up to its KL budget."""
    for index in range(budgets.shape[1]):
        logits = spend(logits, likelihoods[:, index], budgets[:, index], _MOST_WEIGHTED)
    return logits


def spend(logits: Tensor, change: Tensor, budget: Tensor, most: float) -> Tensor:
    """`logits + scale * change`, each row's scale as large as its KL budget and `most` allow."""
    before = logits.log_softmax(1)[:, None]  # [texts, 1, candidates]
    low, width = torch.zeros_like(budget), most
    steps = torch.arange(1, 9, device=logits.device) / 8
    for _ in range(3):  # a search that tries eight scales at once
        scales = low[:, None] + width * steps
        after = (before + scales[:, :, None] * change[:, None]).log_softmax(2)
        within = (after.exp() * (after - before)).sum(2) < budget[:, None]
        width /= 8
        low = low + width * within.sum(1)
    return logits + (low.clamp_max(most) * (budget > 0))[:, None] * change
