"""Tells whether a model knows a language well enough to write it."""

import torch
import torch.nn.functional as F

from engine.api.language import CODES, language
from engine.model.model import Model

# Every language's everyday text says the same, so its cost in nats compares between languages and
# between tokenizers.
_FLUENT = 480.0


@torch.no_grad()
def surprise(model: Model, code: str) -> float:
    """Nats for a language's everyday text."""
    text_batch = model.text_batch(language(code).everyday)
    chosen = text_batch.positions.roll(-1) > 0
    logits = model.network.logit_function(text_batch, chosen)(None)
    return float(F.cross_entropy(logits, text_batch.tokens.roll(-1)[chosen], reduction="sum"))


def is_fluent(model: Model, code: str) -> bool:
    """A language with no folder has no text to try, and passes."""
    if code not in CODES:
        return True
    nats = model.store.fetch(
        f"fluency-{code}", language(code).everyday, lambda: surprise(model, code)
    )
    return nats < _FLUENT
