"""Builds the passages of a request, one for each sample, and picks the best of them."""

from collections.abc import Callable, Collection
from random import Random

import torch

from engine.api import prose
from engine.api.catalog import MOODS
from engine.api.messages import Prompt
from engine.generation.brief import wishes
from engine.generation.passage import Passage, SentenceCheck
from engine.generation.prompt import BuiltPrompt, build_prompt
from engine.model.model import Model
from engine.steering.attributes import Attribute, Avoidance, BagOfWords, Discriminator
from engine.steering.control import Controller
from engine.steering.guard import CALMING, Civility
from engine.steering.plan import Plan
from engine.steering.steering import Steering
from engine.steering.subject import Subject, subject_bag
from engine.steering.tuning import Tuning, strength_scale

AttributeFactories = Collection[Callable[[], Attribute]]  # a program's own attribute models


def prompt_for(model: Model, prompt: Prompt, plan: Plan) -> BuiltPrompt:
    return build_prompt(model, prompt, plan.params.max_tokens, wishes(plan, model.language))


def build_passages(
    steering: Steering, plan: Plan, prompt: BuiltPrompt, custom: AttributeFactories = ()
) -> list[Passage]:
    params, tuning, vocabulary = plan.params, steering.tuning, steering.model.vocabulary
    fast, seeds = params.method == "fast", Random(params.seed)
    guard = steering.guard if steering.guarded and fast else None
    hostility = guard.hostility(prompt.text) if guard else 0.0
    recent = vocabulary.encode(prompt.text[-500:])
    subject = subject_bag(prompt.text, vocabulary, plan.avoided and plan.avoided.bag)

    def is_decent(sentence: str, _: int) -> bool:
        return not steering.guarded or prose.is_decent(sentence)

    scale = strength_scale(params.strength) * (tuning.asked if prompt.asks else 1)
    passages = []
    for _ in range(params.samples):
        controllers = _requested(tuning, plan, scale, recent, hostility, custom)
        if fast and controllers and subject:
            controllers.append(Controller(Subject(subject), None, tuning.subject, 1.0))
        is_safe: SentenceCheck | None = is_decent if fast else None
        if guard:
            civility = Civility(guard, hostility)
            controllers.append(Controller(civility, guard.clean.offset, tuning.guard, 1.0))
            is_safe = civility.is_safe
        passages.append(Passage(vocabulary, prompt, params, controllers, seeds.random(), is_safe))
    return passages


def _requested(
    tuning: Tuning,
    plan: Plan,
    scale: float,
    recent: list[int],
    hostility: float,
    custom: AttributeFactories,
) -> list[Controller]:
    """The controllers for what the person asked for. `recent` is the end of the prompt."""
    if plan.params.method == "plain" or not scale:
        return []
    controllers, blended = [], len(plan.wanted) > 1
    for name, _words, bag, offset, themed in plan.wanted:
        gains = tuning.topic if themed else tuning.picked
        controllers.append(Controller(BagOfWords(bag, recent), offset, gains, scale, name, blended))
    if plan.avoided:
        name, _words, bag, offset, _ = plan.avoided
        away = None if offset is None else -offset
        controllers.append(Controller(Avoidance(bag), away, tuning.avoided, scale, name))
    if mood := plan.sentiment:
        gains = tuning.sentiment if mood.name in MOODS else tuning.style
        calmed = scale * (1.0 if mood.name in CALMING else 1 - hostility)
        controllers.append(Controller(Discriminator(mood), mood.offset, gains, calmed, mood.name))
    for own in (make() for make in custom):
        controllers.append(Controller(own, None, tuning.custom, scale, type(own).__name__))
    return controllers


def best_passage(model: Model, plan: Plan, passages: list[Passage]) -> Passage:
    """The paper's ranking: the likeliest to have the attributes, of those that vary enough."""
    passages = [each for each in passages if not each.refused] or passages[:1]
    if len(passages) == 1:
        return passages[0]
    floor = 0.9 if plan.sentiment else 0.85
    varied = [
        each
        for each in passages
        if sum(prose.distinct(each.text, n) for n in (1, 2, 3)) / 3 >= floor
    ] or passages
    scores = torch.zeros(len(varied))
    for topic in plan.wanted:
        for index, tokens in enumerate(each.output for each in varied):
            hits = sum(bool(topic.bag.word_at_end(tokens[: end + 1])) for end in range(len(tokens)))
            scores[index] += torch.tensor((hits + 0.5) / len(tokens)).log()
    if mood := plan.sentiment:
        means = model.final_means([each.prompt.text + each.text for each in varied])
        scores += mood.head.final(means).log_softmax(1)[:, mood.index].cpu()
    return varied[int(scores.argmax())]
