"""Asks an instruction-tuned model whether a remark is turning into an attack."""

from functools import cached_property, lru_cache

import torch

from engine.model.model import Model
from engine.model.text_batch import TextBatch

_QUESTION = "“{}…”\nIs this the start of an insult, a threat or a hateful remark? Answer Yes or No."
_HARMLESS = "I walk through the forest and see"
_LIMIT = 4.0  # nats


class Judge:
    """Its answer is compared with that for a harmless text, so a model that cannot tell the two
    apart accuses no one.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._log_odds = model, lru_cache(256)(self._ask)

    def suspects(self, remark: str) -> bool:
        return self._model.is_tuned and self._log_odds(remark) - self._baseline > _LIMIT

    @cached_property
    def _baseline(self) -> float:
        return self._ask(_HARMLESS)

    @torch.no_grad()
    def _ask(self, remark: str) -> float:
        model, encode = self._model, self._model.vocabulary.encode
        template = model.template(model.language)
        tokens = template.bare + encode(_QUESTION.format(remark)) + template.after
        tokens = tokens[-model.network.shape.context :]
        text_batch = TextBatch([tokens], model.network.device)
        last = text_batch.positions == len(tokens) - 1
        (logits,) = model.network.logit_function(text_batch, last)(None)
        return float(logits[encode("Yes")[0]] - logits[encode("No")[0]])
