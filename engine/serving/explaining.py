"""Scores a finished text by teacher forcing, to show what the prompt and the steering each did."""

import math
from dataclasses import replace
from itertools import pairwise

from engine.api.errors import InputError
from engine.api.messages import Explanation, Prompt
from engine.api.params import MAX_TOKENS
from engine.generation.passage import Passage
from engine.generation.samples import build_passages, prompt_for
from engine.generation.sequence import Status, StepOutput
from engine.steering.plan import Plan
from engine.steering.steering import Steering


class Replay(Passage):
    """Teacher forcing: takes its tokens from `script`, and records their log probabilities."""

    NEEDS_DETAILS = True

    def __init__(self, passage: Passage, script: list[int]) -> None:
        super().__init__(passage.vocabulary, passage.prompt, passage.params, passage.controllers)
        self.script = script
        self.forced = script[0]
        self.logprobs: list[float] = []
        self.scores: list[list[float]] = []  # each attribute's presence, after each token

    def pick(self, step: StepOutput) -> int:
        assert step.details is not None
        tokens, probs, presences, _ = step.details
        if self.output:
            self.scores.append(presences)
        if len(self.output) < len(self.script):
            # A token outside the top candidates gets the lowest candidate probability as a bound.
            least = min(probability for probability in probs if probability > 0)
            chance = dict(zip(tokens, probs, strict=True)).get(self.forced, 0)
            self.logprobs.append(math.log(max(least, chance)))
        return self.forced

    def accept(self, token: int) -> None:
        if len(self.output) == len(self.script):  # one extra step read the last token's presences
            self.status = Status.FINISHED
        else:
            super().accept(token)
            self.status = Status.RUNNING
            self.forced = self.script[len(self.output) % len(self.script)]


def replays(steering: Steering, plan: Plan, parts: Prompt, text: str) -> list[Replay]:
    """Build replays on the text's original prompt: one steered and one unsteered.

    If that prompt asks for a topic or a mood, a third has neither the steering nor the request.
    """
    model = steering.model
    params = plan.params
    prompt = prompt_for(steering, parts, plan)._replace(story=None)
    room = min(MAX_TOKENS, model.network.shape.context - len(prompt.tokens))
    if not (script := model.vocabulary.encode(text.removeprefix(prompt.preface))[:room]):
        raise InputError("There is no text to explain.")
    exact = replace(params, max_tokens=len(script), min_tokens=len(script), samples=1, bags=None)
    unsteered = replace(exact, strength=0)
    runs = [(exact, prompt), (unsteered, prompt)]
    if prompt.asks:
        silent = plan._replace(params=replace(params, strength=0))
        runs.append((unsteered, prompt_for(steering, parts, silent)._replace(story=None)))
    originals = (build_passages(steering, plan._replace(params=p), each)[0] for p, each in runs)
    return [Replay(original, script) for original in originals]


def explanation(request_id: str, replayed: list[Replay]) -> Explanation:
    steered = replayed[0]
    decode = steered.vocabulary.decode
    lifts, *asked = (
        [a - b for a, b in zip(more.logprobs, less.logprobs, strict=True)]
        for more, less in pairwise(replayed)
    )
    texts = [decode(steered.script[:end]) for end in range(len(steered.script) + 1)]
    texts[1:] = [steered.prompt.preface + text for text in texts[1:]]
    return Explanation(
        request_id,
        pieces=[after[len(before) :] for before, after in pairwise(texts)],
        lifts=lifts,
        asked=asked[0] if asked else [],
        scores={
            each.name: [row[at] for row in steered.scores]
            for at, each in enumerate(steered.controllers)
            if each.name and not each.attribute.repels
        },
    )
