"""Serves the requests that judge a text and write nothing: guesses, and imported prose."""

from engine.api import guessing, prose
from engine.api.guessing import Closeness
from engine.api.language import Language
from engine.api.messages import NOTICES, Done, Match, Matches, Vet
from engine.model.model import Model
from engine.steering.guard import Watch
from engine.steering.judge import are_related, are_synonyms
from engine.steering.resumable import Resumable


def match_guesses(model: Model, request: Match, language: Language) -> Resumable[Matches]:
    """Score guesses. A base model cannot judge synonyms, so only spelling and the bag count."""
    found = []
    for guess in request.guesses:
        found.append(_closeness(model, request, guess, language))
        yield
    return Matches(request.id, found)


def _closeness(model: Model, request: Match, guess: str, language: Language) -> Closeness:
    secret = request.prompt.text
    if guessing.spells(secret, guess, language):
        return Closeness.RIGHT
    if not prose.has_words(guess):
        return Closeness.COLD
    is_in_bag = any(guessing.spells(word, guess, language) for word in request.words)
    if not (is_in_bag or are_related(model, secret, guess)):
        return Closeness.COLD
    return Closeness.RIGHT if are_synonyms(model, secret, guess) else Closeness.WARM


def vet(watch: Watch | None, request: Vet) -> Resumable[Done]:
    """Remove the sentences of an imported text that the guard, if there is one, rejects."""
    text = request.prompt.text
    notice = before = ""
    position = 0
    if watch:
        for sentence in prose.sentences(text):
            position = text.index(sentence, position)
            if watch.is_safe(before, sentence):
                before = sentence
                position += len(sentence)
            else:
                text = text[:position] + text[position + len(sentence) :].lstrip()
                notice = NOTICES["left out"]
            yield
    return Done(request.id, text.strip(), 0, 0.0, notice=notice)
