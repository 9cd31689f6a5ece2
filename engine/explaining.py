"""Goes over a finished text twice, steered and plain, to see what steering did to each token."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise

from torch import Tensor

from engine.attributes import Avoidance
from engine.draft import Draft
from engine.messages import MAX_TOKENS, Done, Request
from engine.steering import Steering


@dataclass(eq=False)
class Replay(Draft):
    """Takes its tokens from a script, and notes how likely each one was."""

    script: list[int] = field(default_factory=list)
    log_chances: list[float] = field(default_factory=list)
    scores: list[list[float]] = field(default_factory=list)

    def advance(
        self, tokens: list[int], chances: list[float], state: Tensor | None, stepped: bool
    ) -> None:
        token = self.script[len(self.reply.tokens)]
        # A token that was no candidate is at most as likely as the unlikeliest that was allowed.
        least = min(chance for chance in chances if chance > 0)
        self.log_chances.append(
            math.log(max(least, chances[tokens.index(token)] if token in tokens else 0))
        )
        super().advance([token], [1.0], state, stepped)
        self.scores.append([max(0, 1 - steer.attribute.shortfall()) for steer in self.steers])


def replays(steering: Steering, request: Request) -> list[Draft]:
    most = min(MAX_TOKENS, steering.model.network.shape.context - 2)
    script = steering.model.vocabulary.encode(request.explain or "")[:most]
    exact = replace(request, max_tokens=len(script), min_tokens=len(script), samples=1, story=None)
    unguarded = steering.variant(steering.tuning, guarded=False)
    drafts = [unguarded.drafts(each)[0] for each in (exact, replace(exact, method="plain"))]
    return [Replay(**vars(draft), script=script) for draft in drafts]


def explanation(steering: Steering, *drafts: Draft) -> Done:
    steered, plain = drafts
    assert isinstance(steered, Replay) and isinstance(plain, Replay)
    request, script = steered.request, steered.script
    texts = [steering.model.vocabulary.decode(script[:end]) for end in range(len(script) + 1)]
    names = [None if isinstance(s.attribute, Avoidance) else s.name for s in steered.steers]
    return Done(
        request.id,
        texts[-1],
        len(script),
        0.0,
        pieces=[after[len(before) :] for before, after in pairwise(texts)],
        lifts=[a - b for a, b in zip(steered.log_chances, plain.log_chances, strict=True)],
        scores={name: [row[at] for row in steered.scores] for at, name in enumerate(names) if name},
    )
