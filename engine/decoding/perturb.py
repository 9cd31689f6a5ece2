"""Where the backward pass to the perturbation starts, for an attribute that scores tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor

_TOKENS = 128  # the likeliest of a distribution, which stand for all of it


def attribute_gradient(
    logits: Tensor,  # [texts, vocabulary]
    scores: Tensor,  # [texts, vocabulary]: the attribute's log-odds, if that token comes next
    embeddings: Tensor,  # [vocabulary, width]: the output layer
    flattening: float,  # the power that the tokens' probabilities are raised to
) -> Tensor:
    """[texts, width]: the gradient of log p(attribute), the next token summed out, with respect to
    the final hidden state.

    It is the expected embedding of the next token given the attribute, less that without it.
    The distribution is flattened first, or the one likeliest bag word would get all of the push.
    """

    def expected(weights: Tensor) -> Tensor:
        best, tokens = weights.topk(_TOKENS)
        return (torch.embedding(embeddings, tokens).float() * best.softmax(1)[:, :, None]).sum(1)

    flat = logits * flattening
    return expected(flat + F.logsigmoid(scores)) - expected(flat)
