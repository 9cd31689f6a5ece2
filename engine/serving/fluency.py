"""Tells whether a model knows a language well enough to write it."""

from engine.api.language import CODES, language
from engine.model.model import Model

# Every language's everyday text says the same, so its cost in nats compares between languages and
# between tokenizers.
_FLUENT = 480.0


def is_fluent(model: Model, code: str) -> bool:
    """A language with no folder has no text to try, and passes."""
    if code not in CODES:
        return True
    texts = language(code).everyday

    def surprise() -> float:
        return sum(sum(nats) for _, nats in model.surprises(texts))

    return model.store.fetch(f"fluency-{code}", texts, surprise) < _FLUENT
