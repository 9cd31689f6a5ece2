"""Turns a request's topic and sentiment into attribute models and offsets."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from engine import guard, prose
from engine.attributes import Attribute, Avoidance, BagOfWords, Discriminator
from engine.bag import Bag
from engine.catalog import GUARD_HEAD, MOODS
from engine.draft import Draft, Steer
from engine.errors import InputError
from engine.heads import Head, find_heads
from engine.messages import Request
from engine.model import Model
from engine.offsets import Offsets
from engine.pieces import Memo, Pieces, at_once
from engine.reply import Reply
from engine.stock import StockNetwork
from engine.subject import Subject, subject_words
from engine.topics import Words, bags, parse_choice, parse_topic, share_out, spell
from engine.tuning import Tuning, dial

_FEW = 12  # words, too few to be the list for a subject
_REMEMBERED = 128  # bags, each with its offset


class Steering:
    def __init__(
        self, model: Model, heads: Sequence[Path], tuning: Tuning, *, guarded: bool
    ) -> None:
        """`heads` are the folders that hold heads, beside the shipped ones."""
        self.model, self.tuning, self.guarded = model, tuning, guarded
        self.offsets, self._offsets = Offsets(model), Memo[Tensor](_REMEMBERED)
        self._bag = lru_cache(_REMEMBERED)(partial(Bag, vocabulary=model.vocabulary))
        self._natural = lru_cache(2**14)(model.vocabulary.natural)
        self.use(find_heads(model.checkpoint.fingerprint, heads))

    def use(self, heads: dict[str, Head]) -> None:
        """Where two heads have a class of one name, the later one serves it."""
        toxicity = heads.get(GUARD_HEAD)
        self.guard = guard.Guard(self.model, toxicity) if toxicity else None
        self.sentiments = {
            name: head for head in heads.values() if head is not toxicity for name in head.classes
        }
        self._token_scores: dict[str, Tensor] = {}

    def variant(self, tuning: Tuning, *, guarded: bool) -> "Steering":
        """The same with other tuning or no guard. The two share the offsets they work out."""
        other = copy(self)
        other.tuning, other.guarded = tuning, guarded
        return other

    def checked(self, request: Request) -> Request:
        """The request with its names in their one true spelling, if this model can serve it."""
        network = self.model.network
        if request.max_tokens > (room := network.shape.context - 2):
            raise InputError(f"max_tokens must be at most {room} with this model.")
        if request.method == "paper":
            if request.explain:
                raise InputError("Texts by the method paper cannot be explained.")
            if isinstance(network, StockNetwork) and not network.has_past:
                raise InputError("The method paper needs a model that caches keys and values.")
        return replace(
            request,
            topic=spell(parse_topic(request.topic, request.bags or ())),
            sentiment=parse_choice("sentiment", request.sentiment, list(self.sentiments)),
        )

    def is_prepared(self, request: Request) -> bool:
        return all(words in self._offsets for words in self._with_offsets(request))

    def prepare(self, request: Request) -> Pieces[None]:
        """Work out the offsets that the request needs, so that `drafts` takes no time."""
        for words in self._with_offsets(request):
            yield from self._offset(words)

    def drafts(self, request: Request, own: Sequence[Callable[[], Attribute]] = ()) -> list[Draft]:
        """`request.bags` has the words of any subject that is not built in."""
        seeds, fast = Random(request.seed), request.method == "fast"
        hostility = (
            self.guard.hostility(request.prompt) if self._guards(request) and self.guard else 0.0
        )
        drafts = []
        for _ in range(request.samples):
            steers = self._chosen(request, hostility, own)
            if fast and steers:
                steers += self._subject(request, steers)
            drafts.append(self._draft(request, steers, hostility, Random(seeds.random())))
        return drafts

    def best(self, drafts: list[Draft]) -> Draft:
        """The paper's ranking: the likeliest to have the attributes, of those that vary enough."""
        request = drafts[0].request
        drafts = [draft for draft in drafts if not draft.reply.refused] or drafts[:1]
        if len(drafts) == 1:
            return drafts[0]
        floor = 0.9 if request.sentiment else 0.85
        varied = [
            draft
            for draft in drafts
            if sum(prose.distinct(draft.reply.text, n) for n in (1, 2, 3)) / 3 >= floor
        ] or drafts
        scores = torch.zeros(len(varied))
        for bag in map(self._bag, self._words(request)[0].values()):
            for index, tokens in enumerate(draft.reply.tokens for draft in varied):
                hits = sum(bool(bag.ending(tokens[: end + 1])) for end in range(len(tokens)))
                scores[index] += torch.tensor((hits + 0.5) / len(tokens)).log()
        if request.sentiment and (head := self.sentiments.get(request.sentiment)):
            means = self.model.final_means([request.prompt + draft.reply.text for draft in varied])
            scores += (
                head.final(means).log_softmax(1)[:, head.classes.index(request.sentiment)].cpu()
            )
        return varied[int(scores.argmax())]

    def _words(self, request: Request) -> tuple[dict[str, Words], Words]:
        """The words of each wanted subject, and all the words to avoid."""
        own, wanted, avoided = request.bags or {}, {}, list[Words]()
        for name, avoid in parse_topic(request.topic, own):
            words = self._own_words(name, own[name]) if name in own else bags()[name]
            if avoid:
                avoided.append(words)
            else:
                wanted[name] = words
        return share_out(wanted, avoided)

    def _own_words(self, name: str, words: list[str]) -> Words:
        """A subject's own name says the most, so it heads each list that its offset comes from."""
        heads = [name] * len(self.model.language.openings) if name in words else []
        return tuple(map(self._natural, heads + [word for word in words if word != name]))

    def _with_offsets(self, request: Request) -> list[Words]:
        if request.method != "fast" or not request.strength:
            return []
        wanted, avoided = self._words(request)
        return [words for words in (*wanted.values(), avoided) if words]

    def _offset(self, words: Words) -> Pieces[Tensor]:
        return self._offsets.recall(words, self.offsets.for_words(words))

    def _chosen(
        self, request: Request, hostility: float, own: Sequence[Callable[[], Attribute]]
    ) -> list[Steer]:
        """What was asked for."""
        tuning, fast = self.tuning, request.method == "fast"
        push = 0.0 if request.method == "plain" else dial(request.strength)
        if not push:
            return []
        steers, (wanted, avoided) = [], self._words(request)
        prompt = self.model.vocabulary.encode(request.prompt[-500:])
        for name, words in wanted.items():
            offset = at_once(self._offset(words)) if fast else None
            attribute: Attribute = BagOfWords(self._bag(words), prompt)
            themed = name not in (request.bags or ()) or (
                words[0].lower() == name and len(words) > _FEW
            )
            drive = tuning.topic if themed else tuning.picked
            steers.append(Steer(attribute, offset, drive, push, name, len(wanted) > 1))
        if avoided:
            offset = -at_once(self._offset(avoided)) if fast else None
            steers.append(Steer(Avoidance(self._bag(avoided)), offset, tuning.avoided, push, "-"))
        if name := request.sentiment or "":
            head = self.sentiments[name]
            if name not in self._token_scores:
                self._token_scores[name] = head.token_scores(name, self.model.network.embeddings)
            mood = Discriminator(head, name, self._token_scores[name])
            offset = head.offsets[mood.target].to(self.model.network.device)
            share = push * (1.0 if name in guard.CALMING else 1 - hostility)
            drive = tuning.sentiment if name in MOODS else tuning.style
            steers.append(Steer(mood, offset, drive, share, name))
        for attribute in (make() for make in own):
            steers.append(Steer(attribute, None, tuning.custom, push, type(attribute).__name__))
        return steers

    def _subject(self, request: Request, steers: list[Steer]) -> list[Steer]:
        vocabulary = self.model.vocabulary
        avoided = [s.attribute.bag for s in steers if isinstance(s.attribute, Avoidance)]
        names = [
            name
            for name in subject_words(request.prompt, vocabulary)
            if not any(bag.ending(vocabulary.encode_inside(name)) for bag in avoided)
        ]
        return (
            [Steer(Subject(Bag(names, vocabulary)), None, self.tuning.subject, 1.0)]
            if names
            else []
        )

    def _guards(self, request: Request) -> bool:
        return self.guarded and request.method == "fast"

    def _draft(
        self, request: Request, steers: list[Steer], hostility: float, random: Random
    ) -> Draft:
        def is_decent(sentence: str, _: int) -> bool:
            return not self.guarded or prose.is_decent(sentence)

        is_safe: Callable[[str, int], bool] | None = (
            is_decent if request.method == "fast" and not request.explain else None
        )
        if self.guard and self._guards(request):
            civility = guard.Civility(self.guard, hostility)
            offset = self.guard.head.offsets[civility.target].to(self.model.network.device)
            steers = [*steers, Steer(civility, offset, self.tuning.guard, 1.0)]
            is_safe = civility.is_safe
        reply = Reply(self.model.vocabulary, request, self.model.network.shape.context, is_safe)
        return Draft(request, reply, steers, random)
