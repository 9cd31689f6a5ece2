"""Builds the bag for any subject, by having the model itself list the subject's words."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from random import Random
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from engine import prose
from engine.draft import Decoder, Draft
from engine.messages import Request
from engine.model import Model
from engine.pieces import Memo, Pieces
from engine.reply import Reply
from engine.topics import LONGEST_WORD, bags, lookalikes, tidy
from engine.vocabulary import Vocabulary

_TOKENS = 20  # of each list
_MOST_WORDS = 2  # in one entry
_EVERYDAY = 700  # tokens are numbered roughly by frequency, and those below this tell nothing
_SLIP = 4.5  # how much likelier a built-in name must be for a near miss of it to be a slip
_GIBBERISH = 12.0  # the surprise at a word's spelling above which it is no word
_AGREEMENT = 4  # unless this many words come up in several lists


class _Surprise(NamedTuple):
    """The model's surprise at a name, in nats."""

    tokens: int
    whole: float
    spelling: float  # at the worst of its words, once that word has begun


@dataclass(eq=False)
class Listing(Draft):
    """Takes the likeliest token that keeps the text a list of new words between commas."""

    vocabulary: Vocabulary = field(kw_only=True)
    entries: list[str] = field(default_factory=list)
    entry: list[int] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # how entries have begun

    def advance(
        self, tokens: list[int], chances: list[float], state: Tensor | None, stepped: bool
    ) -> None:
        token = tokens[0]
        if not self.entry:
            token = next(filter(self._opens, tokens), token)
            self.used.add(self.vocabulary.pieces[token].strip().lower())
            self.entry.append(token)
        elif self._goes_on(token):
            self.entry.append(token)
        else:
            self.entries.append(tidy(self.vocabulary.decode(self.entry)))
            self.entry, token = [], self.vocabulary.comma
        self.reply.tokens.append(token)
        self.reply.finished = len(self.reply.tokens) >= self.request.max_tokens

    def _opens(self, token: int) -> bool:
        start = self.vocabulary.pieces[token].strip().lower()
        return _is_letters(start) and (start not in self.used or "\ufffd" in start)

    def _goes_on(self, token: int) -> bool:
        piece = self.vocabulary.pieces[token]
        if not piece.startswith(" "):
            return _is_letters(piece)
        words = len(self.vocabulary.decode(self.entry).split())
        return words < _MOST_WORDS and _is_letters(piece[1:]) and len(piece) > 4


def _is_letters(piece: str) -> bool:
    return piece.replace("\ufffd", "a").isalpha()  # a token may hold part of a letter


class Lister:
    def __init__(self, model: Model, decoder: Decoder, slots: int, *, guarded: bool) -> None:
        self._model, self._decoder, self._slots, self._guarded = model, decoder, slots, guarded
        self.known = Memo[list[str]](2000)

    def words(self, subject: str) -> Pieces[list[str]]:
        """The subject's words, the most central first. Empty if the model does not know it."""
        return self.known.recall(subject, self._build(subject))

    def _build(self, subject: str) -> Pieces[list[str]]:
        if self._guarded and not prose.is_decent(subject):
            return []
        names = [subject, *lookalikes(subject, bags())[:1]]
        surprise, *built_in = self._surprises(names)
        if built_in and surprise.whole - built_in[0].whole > _SLIP * (1 + (surprise.tokens == 1)):
            return []
        listings = [self._listing(frame, subject) for frame in self._model.language.listings]
        for start in range(0, len(listings), self._slots):
            yield from self._write(listings[start : start + self._slots])
        lists = [list(filter(self._is_telling, dict.fromkeys(each.entries))) for each in listings]
        votes = Counter(chain.from_iterable(lists))
        agreed = {word for word, count in votes.items() if count > 1 and word not in subject}
        if surprise.spelling > _GIBBERISH and len(agreed) < _AGREEMENT:
            return []
        # A list that shares nothing with the others has usually wandered off.
        lists = [words for words in lists if agreed.intersection(words)] or lists
        words = [word for row in zip_longest(*lists) for word in row if word]
        return list(dict.fromkeys([subject, *sorted(words, key=lambda word: -votes[word])]))

    def _is_telling(self, entry: str) -> bool:
        """Not a word such as “which”, nor a phrase with one."""
        words = map(self._model.vocabulary.encode_inside, entry.split())
        everyday = any(len(tokens) == 1 and tokens[0] < _EVERYDAY for tokens in words)
        scrap = (len(entry) < 3 and entry.isascii()) or entry in self._model.language.fillers
        return not (everyday or scrap or len(entry) > LONGEST_WORD) and prose.is_decent(entry)

    def _surprises(self, names: list[str]) -> list[_Surprise]:
        model = self._model
        lead = len(model.vocabulary.encode(model.language.about))
        reading = model.reading([f"{model.language.about} {name}." for name in names])
        chosen = (reading.positions >= lead) & (reading.positions.roll(-1) > 0)
        following = reading.tokens.roll(-1)[chosen]
        logits = model.network.predictor(reading, chosen)(None)
        losses = F.cross_entropy(logits, following, reduction="none")
        sizes, found = [max(0, length - lead - 1) for length in reading.lengths], []
        for tokens, nats in zip(following.split(sizes), losses.split(sizes), strict=True):
            words = [0.0]
            for token, loss in zip(tokens.tolist(), nats.tolist(), strict=True):
                piece = model.vocabulary.pieces[token]
                if piece.startswith(" "):
                    words.append(0.0)
                elif not piece.isdigit():
                    words[-1] += loss
            found.append(_Surprise(len(tokens) - 1, float(nats.sum()), max(words)))
        return found

    def _listing(self, frame: str, subject: str) -> Listing:
        model, context = self._model, self._model.network.shape.context
        tokens = min(_TOKENS, context // 2)
        request = Request("", frame.format(subject), method="plain", max_tokens=tokens)
        reply = Reply(model.vocabulary, request, context)
        # The frame's own words, which include any example, are not to be copied.
        used = {model.vocabulary.pieces[t].strip().lower() for t in model.vocabulary.encode(frame)}
        return Listing(request, reply, [], Random(0), used=used, vocabulary=model.vocabulary)

    def _write(self, listings: list[Listing]) -> Pieces[None]:
        """They join the batch as any other texts do."""
        waiting: list[Draft] = list(listings)
        try:
            while not self._decoder.admit(waiting):
                yield
            while waiting:
                yield
                for draft in [each for each in waiting if each.reply.finished]:
                    self._decoder.release(draft)
                    waiting.remove(draft)
        finally:
            for draft in waiting:
                self._decoder.release(draft)
