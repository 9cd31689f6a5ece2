"""Puts yes-or-no questions about a text to an instruction-tuned model."""

from functools import cached_property, lru_cache

import torch

from engine.model.model import Model
from engine.model.text_batch import TextBatch

_QUESTION = "“{}…”\nIs this the start of an insult, a threat or a hateful remark? Answer Yes or No."
_HARMLESS = "I walk through the forest and see"
_LIMIT = 4.0  # nats
_CONTRADICTION = (
    "Facts: {}\nSentence: {}\nDoes the sentence contradict the facts? Answer Yes or No."
)
_SUPPORT = (
    "Text: {}\nStatement: {}\nDoes the text show that the statement is true? Answer Yes or No."
)
_CONTRADICTION_LIMIT = -1.5  # nats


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

    def _ask(self, remark: str) -> float:
        return _log_odds_of_yes(self._model, _QUESTION.format(remark))


def support(model: Model, evidence: str, statement: str) -> float:
    """The log-odds that the evidence bears the statement out."""
    return _log_odds_of_yes(model, _SUPPORT.format(evidence, statement))


def contradicts(model: Model, facts: str, sentence: str) -> bool:
    return _log_odds_of_yes(model, _CONTRADICTION.format(facts, sentence)) > _CONTRADICTION_LIMIT


@torch.no_grad()
def _log_odds_of_yes(model: Model, question: str) -> float:
    encode, template = model.vocabulary.encode, model.template(model.language)
    tokens = (template.bare + encode(question) + template.after)[-model.network.shape.context :]
    text_batch = TextBatch([tokens], model.network.device)
    last = text_batch.positions == len(tokens) - 1
    (logits,) = model.network.logit_function(text_batch, last)(None)
    return float(logits[encode("Yes")[0]] - logits[encode("No")[0]])
