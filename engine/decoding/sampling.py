"""What acts on the logits: the rules' biases, and the baseline method `weighted`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.generation.rules import TokenRules
from engine.model.vocabulary import Vocabulary

CANDIDATES = 128
FAVOUR = 0.5  # how far an attribute's scores count in choosing the candidates
_MAX_WEIGHTED = 8.0  # the largest multiple of its scores that weighted decoding adds


def class_masks(vocabulary: Vocabulary, device: torch.device) -> Tensor:
    """[classes, vocabulary]. A row of `TokenRules` times this is a bias for every logit."""
    masks = [getattr(vocabulary, kind) for kind in TokenRules._fields]
    return torch.stack(masks).float().to(device)


def weighted_decoding(logits: Tensor, scores: Tensor, kl_budgets: Tensor) -> Tensor:
    """Each attribute's log-likelihoods are added, up to its KL budget."""
    for index in range(kl_budgets.shape[1]):
        logits = _within_kl(logits, F.logsigmoid(scores[:, index]), kl_budgets[:, index])
    return logits


def _within_kl(logits: Tensor, change: Tensor, kl_budget: Tensor) -> Tensor:
    """`logits + scale * change`, each row's scale as large as its KL budget allows."""
    before = logits.log_softmax(1)[:, None]  # [texts, 1, candidates]
    low, width = torch.zeros_like(kl_budget), _MAX_WEIGHTED
    steps = torch.arange(1, 9, device=logits.device) / 8
    for _ in range(3):  # a search that tries eight scales at once
        scales = low[:, None] + width * steps
        after = (before + scales[:, :, None] * change[:, None]).log_softmax(2)
        within = (after.exp() * (after - before)).sum(2) < kl_budget[:, None]
        width /= 8
        low = low + width * within.sum(1)
    return logits + (low.clamp_max(_MAX_WEIGHTED) * (kl_budget > 0))[:, None] * change
