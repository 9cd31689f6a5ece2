"""Best-of-n search, a sentence at a time: fork candidates for the next one, and keep the best."""

import math
from functools import partial
from random import Random

from engine.decoding.fast import FastDecoder
from engine.generation.passage import Passage
from engine.generation.sequence import Status
from engine.steering.control import MAX_ATTRIBUTES, Controller
from engine.steering.critic import Critic
from engine.steering.tuning import Tuning

_PATIENCE = 10  # steps that the other candidates get, once half of them have their sentence


class Search:
    """The search for one passage. A candidate that has finished its sentence pauses for the others.

    Only `text` may be shown, since a candidate's later sentence may still lose.
    """

    def __init__(self, passage: Passage, critic: Critic, tuning: Tuning) -> None:
        self.kept = passage  # the last winner
        self.text = ""  # the winner's text at the time that it won
        self.candidates = [passage]
        self.places: list[list[str]] = []  # each sentence's candidates, the winner first
        self._score = partial(sentence_score, critic, tuning)
        self._seeds = Random(passage.draw)
        self._start = 0  # tokens before the sentence that is being written
        self._is_over = False
        self._has_forked = False
        self._waited = 0

    def advance(self, decoder: FastDecoder, width: int) -> None:
        """Call after each step. The next sentence gets up to `width` candidates."""
        if self._is_over:
            return
        written = [each for each in self.candidates if self._has_sentence(each)]
        self._waited += 2 * len(written) >= len(self.candidates)
        if len(written) == len(self.candidates) or self._waited > _PATIENCE:
            self._choose(decoder, written)
        for each in filter(self._has_sentence, self.candidates):
            each.pause()
        if not self._has_forked and not self.kept.finished and decoder.is_decoding(self.kept):
            self._fork(decoder, width)

    def _has_sentence(self, candidate: Passage) -> bool:
        return candidate.finished or candidate.num_final > self._start

    def _choose(self, decoder: FastDecoder, written: list[Passage]) -> None:
        """Keep the best candidate. One that the guard cut short wins only if all were cut short."""
        usable = [each for each in written if not each.is_cut_short]
        if not usable and len(written) < len(self.candidates):
            return
        ranked = usable or written
        if len(ranked) > 1:
            ranked.sort(key=lambda each: -self._score(each, self._start))
        best = ranked[0]
        self.places.append([each.text[len(self.text) :] for each in ranked])
        for each in self.candidates:
            if each is not best:
                decoder.discard(each)
        if best.status is Status.PAUSED:
            best.status = Status.RUNNING
        self.kept = best
        self.candidates = [best]
        self.text = best.text
        self._start = best.num_final
        self._has_forked = False
        self._waited = 0
        self._is_over = best.finished

    def _fork(self, decoder: FastDecoder, width: int) -> None:
        """Fork the winner, rewinding each fork so that it samples its own first token."""
        self._has_forked = True
        for _ in range(width - 1):
            if isinstance(fork := decoder.fork(self.kept, self._seeds.random()), Passage):
                fork.rewind(self._start)
                self.candidates.append(fork)


def sentence_score(critic: Critic, tuning: Tuning, passage: Passage, start: int) -> float:
    """Score the final text after `start` tokens: the critic's merit, less penalties for what the
    text still lacks and for its risk. A candidate that only ends the passage counts as average.
    """
    # A step reads the token before its own, and none follows the last token of a full passage.
    last = min(passage.num_final, passage.params.max_tokens - 1)
    steps = [passage.readings[length] for length in range(start + 1, last + 1)]
    presences = passage.readings[last]
    lacking = sum(map(_lacking, passage.controllers, presences))
    if not steps:
        return -tuning.lacking * lacking
    merit = critic.merit([step[MAX_ATTRIBUTES:] for step in steps])
    return merit - tuning.lacking * lacking - tuning.risk * passage.risk


def _lacking(controller: Controller, presence: float) -> float:
    """How far an attribute is from present, from 0 to its strength. Its first sign counts most."""
    if not controller.name:  # the user did not ask for this attribute
        return 0.0
    curve = controller.attribute.curve
    return controller.scale * (curve.absent + curve.slope * math.sqrt(presence))
