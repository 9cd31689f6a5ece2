"""Turns a request's topic and sentiment into attribute models and offsets."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import torch

from engine import guard, prose
from engine.attributes import BagOfWords, Discriminator
from engine.bag import Bag
from engine.catalog import GUARD_HEAD
from engine.draft import Draft, Steer
from engine.errors import InputError
from engine.heads import find_heads
from engine.messages import Request
from engine.model import Model
from engine.offsets import Offsets
from engine.reply import Reply
from engine.subject import Subject, subject_words
from engine.topics import bags, parse_choice, parse_topic
from engine.tuning import Tuning, dial


class Steering:
    def __init__(self, model: Model, heads: Path | None, tuning: Tuning, *, guarded: bool) -> None:
        self.model, self.tuning = model, tuning
        found = find_heads(model.checkpoint.fingerprint, heads)
        toxicity = found.pop(GUARD_HEAD, None)
        self.guarded, self.guard = guarded, guard.Guard(model, toxicity) if toxicity else None
        self.sentiments = {name: head for head in found.values() for name in head.classes}
        offsets, embeddings = Offsets(model), model.network.embeddings
        self._bag = cache(lambda topic: Bag(bags()[topic], model.vocabulary))
        self._topic_offset = cache(lambda topic: offsets.for_words(bags()[topic]))
        self._token_scores = cache(
            lambda name: self.sentiments[name].token_scores(name, embeddings)
        )

    def variant(self, tuning: Tuning, *, guarded: bool) -> "Steering":
        """The same with other tuning or no guard. The two share the offsets they work out."""
        other = copy(self)
        other.tuning, other.guarded = tuning, guarded
        return other

    def checked(self, request: Request) -> Request:
        """The request with its names in their one true spelling, if this model can serve it."""
        typed = request.sentiment
        if not self.sentiments and typed and typed.strip().casefold() not in ("", "off"):
            raise InputError(
                f"No sentiment head is fitted to {self.model.checkpoint.name}. "
                "`steerbot train` makes one."
            )
        room = self.model.network.shape.context - 2
        if request.max_tokens > room:
            raise InputError(f"max_tokens must be at most {room} with this model.")
        if request.explain and request.method == "paper":
            raise InputError("Texts by the method paper cannot be explained.")
        sentiment = parse_choice("sentiment", typed, list(self.sentiments))
        return replace(request, topic=parse_topic(request.topic), sentiment=sentiment)

    def drafts(self, request: Request) -> list[Draft]:
        seeds = Random(request.seed)
        return [self._draft(request, Random(seeds.random())) for _ in range(request.samples)]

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
        if request.topic:
            bag = self._bag(request.topic)
            for index, tokens in enumerate(draft.reply.tokens for draft in varied):
                hits = sum(bool(bag.ending(tokens[: end + 1])) for end in range(len(tokens)))
                scores[index] += torch.tensor((hits + 0.5) / len(tokens)).log()
        if request.sentiment:
            head = self.sentiments[request.sentiment]
            means = self.model.final_means([request.prompt + draft.reply.text for draft in varied])
            scores += (
                head.final(means).log_softmax(1)[:, head.classes.index(request.sentiment)].cpu()
            )
        return varied[int(scores.argmax())]

    def _draft(self, request: Request, random: Random) -> Draft:
        tuning, fast = self.tuning, request.method == "fast"
        push = 0.0 if request.method == "plain" else dial(request.strength)
        watchman = self.guard if fast and self.guarded else None
        hostility = watchman.hostility(request.prompt) if watchman else 0.0
        steers = []
        if request.topic and push:
            offset = self._topic_offset(request.topic) if fast else None
            prompt = self.model.vocabulary.encode(request.prompt[-500:])
            words = BagOfWords(self._bag(request.topic), prompt)
            steers.append(Steer(words, offset, tuning.topic, push))
        if request.sentiment and push:
            head = self.sentiments[request.sentiment]
            mood = Discriminator(head, request.sentiment, self._token_scores(request.sentiment))
            share = 1.0 if request.sentiment in guard.CALMING else 1 - hostility
            steers.append(Steer(mood, head.offsets[mood.target], tuning.sentiment, push * share))
        if fast and steers and (names := subject_words(request.prompt, self.model.vocabulary)):
            subject = Subject(Bag(names, self.model.vocabulary))
            steers.append(Steer(subject, None, tuning.subject, 1.0, chosen=False))

        def is_decent(sentence: str, _: int) -> bool:
            return not self.guarded or guard.is_decent(sentence)

        is_safe: Callable[[str, int], bool] | None = (
            is_decent if fast and not request.explain else None
        )
        if watchman:
            civility = guard.Civility(watchman, hostility)
            offset = watchman.head.offsets[civility.target]
            steers.append(Steer(civility, offset, tuning.guard, 1.0, chosen=False))
            is_safe = civility.is_safe
        reply = Reply(self.model.vocabulary, request, self.model.network.shape.context, is_safe)
        return Draft(request, reply, steers, random)
