"""Builds the passages of a request, one for each sample, and picks the best of them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain
from random import Random

import torch
from torch import Tensor

from engine.api import prose
from engine.api.brief import Task
from engine.api.catalog import MOODS
from engine.api.guessing import giveaways
from engine.api.language import Language
from engine.api.messages import Prompt
from engine.api.params import GUARDED_METHODS, SamplingParams
from engine.generation.asides import Answer, Clue, Idea
from engine.generation.brief import (
    bystander_patterns,
    clue_instructions,
    instructions,
    slips_into_english,
    unwanted_phrases,
)
from engine.generation.ending import Ending, Tale
from engine.generation.passage import Passage
from engine.generation.prompt import BuiltPrompt, build_prompt, word_ending
from engine.generation.repetition import Repetition
from engine.model.calibration import temperature
from engine.model.model import Model
from engine.steering.attributes import Attribute, Discriminator
from engine.steering.bags import Avoidance, BagOfWords, PickedWords
from engine.steering.control import Controller
from engine.steering.guard import CALMING, Civility, Watch
from engine.steering.heads import Label
from engine.steering.history import LOOKBACK, History, history_of
from engine.steering.plan import Plan, Topic
from engine.steering.steering import Steering
from engine.steering.subject import Subject, detail_bag, subject_bag
from engine.steering.tuning import Gains, inertia, strength_scale

AttributeFactories = Collection[Callable[[], Attribute]]  # a library user's own attribute models
_KINDS: dict[Task | None, type[Passage]] = {
    Task.ENDING: Ending,
    Task.IDEA: Idea,
    Task.ANSWER: Answer,
    Task.TALE: Tale,
    Task.CLUE: Clue,
}
_UNSEARCHED = (Task.ENDING, Task.ANSWER, Task.TALE, Task.CLUE)
_LORE_ENOUGH = 1.5  # as `Tuning.enough`, for the words of a featured lore entry
_NAME_USES = 6  # a topic's own name counts as already used this often, so it gets no weight


def prompt_for(steering: Steering, prompt: Prompt, plan: Plan) -> BuiltPrompt:
    params, language = plan.params, plan.language
    model = steering.model
    guard = steering.guard if params.method in GUARDED_METHODS else None
    note = language.story["gentle"] if prompt.brief.task == Task.TALE else prompt.memory.note
    caution = guard.caution(prompt.text, prompt.brief.direction, note) if guard else None
    histories = _histories(model, prompt, plan)
    asked = instructions(plan, [name for name, each in histories.items() if each.is_established])
    asked = clue_instructions(plan, prompt.text) if prompt.brief.task == Task.CLUE else asked
    built = build_prompt(model, prompt, language, params.max_tokens, asked, caution)
    is_framed = built.following is not None
    return built._replace(
        asks=is_framed and bool(instructions(plan)),
        picked=" ".join(chain(*(params.bags or {}).values())),
        word_ending=word_ending(model, prompt.text) if is_framed and not built.preface else None,
        brief=prompt.brief,
        histories=histories,
        temperature=temperature(model),
        note=note,
        caution=caution,
    )


def _histories(model: Model, prompt: Prompt, plan: Plan) -> dict[str, History]:
    """The story's recent use of each topic, and of a mood that is a bag of words, by name."""
    if not prompt.opening:
        return {}
    story = " ".join([prompt.opening, *prompt.turns])[-5 * LOOKBACK :]
    tokens = model.vocabulary.encode(story)[-LOOKBACK:]
    is_kept = prompt.brief.keeps_topic
    found = {each.name: history_of(each.bag, tokens, is_kept=is_kept) for each in plan.wanted}
    if prompt.brief.task == Task.ENDING:  # an ending should bring in nothing new
        found = {name: each._replace(familiarity=1.0) for name, each in found.items()}
    if isinstance(plan.mood, Topic):
        found[plan.mood.name] = history_of(plan.mood.bag, tokens, is_kept=False)
    return found


def _own_names(topic: Topic, language: Language) -> set[str]:
    """The words that a topic is asked for by, such as “fantasy” and “magic”."""
    called = prose.words(f"{language.story['names'].get(topic.name, '')} {topic.title}")
    return {word for word in topic.words if word.lower() in called} | {topic.title}


def _repetition(plan: Plan, prompt: BuiltPrompt) -> Repetition:
    """Build the repetition check. An answer to a question may quote the story."""
    params, language = plan.params, plan.language
    phrases = slips_into_english(prompt.text, language)
    if prompt.brief.task == Task.ANSWER:
        return Repetition("", "", phrases, language, params.never)
    if prompt.brief.task == Task.CLUE:
        phrases += [giveaways(topic.title, language) for topic in plan.wanted]
    if params.mode == "story":
        asked = [topic.title for topic in plan.wanted if topic.themed and prompt.asks]
        phrases += unwanted_phrases(prompt.text, asked, language)
        phrases += bystander_patterns(prompt.brief.bystanders)
    return Repetition(prompt.text, prompt.fresh, phrases, language, params.never)


def is_searched(params: SamplingParams, prompt: BuiltPrompt) -> bool:
    """Whether the critic picks each sentence among candidates. It is trained on story prose, and
    favours sentences that open something new, which no ending, answer, tale or clue should.
    """
    is_prose = prompt.brief.task not in _UNSEARCHED and not prompt.lined
    return is_prose and (params.mode, params.method) == ("story", "fast") and params.candidates != 1


def build_passages(
    steering: Steering, plan: Plan, prompt: BuiltPrompt, custom: AttributeFactories = ()
) -> list[Passage]:
    params = plan.params
    model = steering.model
    seeds = Random(params.seed)
    checked = params.method in GUARDED_METHODS
    guard = steering.guard if checked else None
    # The `paper` method decodes its batch in lockstep, and cannot rewind.
    repetition = None if params.method == "paper" else _repetition(plan, prompt)
    kind = _KINDS.get(prompt.brief.task, Passage)
    passages = []
    for _ in range(params.samples):
        watch = None
        if guard:
            watch = Watch(guard, plan.language, prompt.latest, prompt.note, prompt.caution)
        controllers = list(_controllers(steering, plan, prompt, watch, custom))
        # With the guard off, a check that passes everything still has web debris written again.
        is_safe = watch.is_safe if watch else (lambda *_: True) if checked else None
        seed = seeds.random()
        passages.append(
            kind(model.vocabulary, prompt, params, controllers, seed, is_safe, repetition, watch)
        )
    return passages


def _controllers(
    steering: Steering,
    plan: Plan,
    prompt: BuiltPrompt,
    watch: Watch | None,
    custom: AttributeFactories,
) -> Iterator[Controller]:
    """Yield a controller for each requested attribute, then for lore, the subject and the guard."""
    model, tuning = steering.model, steering.tuning
    method = plan.params.method
    scale = 0.0 if method in ("plain", "asked") else strength_scale(plan.params.strength)
    is_clue = prompt.brief.task == Task.CLUE
    # Asking in the prompt does part of steering's work, but little if the topic may not be named.
    is_eased = prompt.asks and not is_clue

    def controller_for(
        attribute: Attribute, gains: Gains, scale: float, name: str | None, offset: Tensor | None
    ) -> Controller:
        if is_eased and name:
            for_topic = tuning.asked.times(inertia(len(prompt.text)))
            if steering.critic and is_searched(plan.params, prompt):
                for_topic = for_topic.times(tuning.searched)
            is_mood = plan.mood and name == plan.mood.name
            gains = gains.times(tuning.asked_mood if is_mood else for_topic)
        if not tuning.gradient or method not in GUARDED_METHODS:
            gains = replace(gains, lift=0)
        start = None
        if offset is not None and tuning.warm_start and method in ("fast", "asked"):
            start = offset[model.network.shape.steered]
        return Controller(attribute, steering.offsets.units, gains, scale, start, name)

    def bag_controller(topic: Topic, gains: Gains, scale: float) -> Controller:
        kind = BagOfWords if topic.themed else PickedWords
        history = prompt.histories.get(topic.name, History())
        scale = scale * history.push
        used = list(history.used)
        # Simply naming the topic is the cheapest way to score, so its names count as used.
        if topic.themed and (prompt.asks or is_clue):
            used += [*_own_names(topic, plan.language)] * _NAME_USES
        attribute = kind(topic.bag, plan.language.similes, tuning.enough * max(scale, 0.1), used)
        return controller_for(attribute, gains, scale, topic.name, topic.offset)

    if scale:
        alone = Gains(1, 1, 1) if is_eased else tuning.unasked
        themed = tuning.topic.times(alone)
        for index, topic in enumerate(plan.wanted):
            controller = bag_controller(topic, themed if topic.themed else tuning.picked, scale)
            yield replace(controller, turn=index if len(plan.wanted) > 1 else None)
        if avoided := plan.avoided:
            away = None if avoided.offset is None else -avoided.offset
            yield controller_for(Avoidance(avoided.bag), tuning.avoided, scale, avoided.name, away)
        if mood := plan.mood:
            calmed = 0.0 if prompt.caution == "rant" and mood.name not in CALMING else scale
            if isinstance(mood, Label):
                gains = tuning.sentiment if mood.name in MOODS else tuning.style
                gains = gains.times(alone)
                yield controller_for(Discriminator(mood), gains, calmed, mood.name, mood.offset)
            else:
                yield bag_controller(mood, tuning.named_mood, calmed)
        for own in (make() for make in custom):
            yield controller_for(own, tuning.custom, scale, type(own).__name__, None)
        if details := detail_bag(prompt.featured, prompt.latest, model, plan.language):
            lore = PickedWords(details, "", _LORE_ENOUGH, ())
            yield controller_for(lore, tuning.lore, 1.0, "lore", None)
        is_steered = method in GUARDED_METHODS and (plan.wanted or avoided or mood or custom)
        avoided_bag = avoided.bag if avoided else None
        if is_steered and (bag := subject_bag(prompt.text, model, plan.language, avoided_bag)):
            # A chat prompt keeps the model on the subject, so only its spelling needs help.
            gains = Gains(0) if prompt.asks else tuning.subject
            yield controller_for(Subject(bag), gains, 1.0, None, None)
    if watch and (clean := steering.clean):
        gains = replace(tuning.guard, warm_start=tuning.guard.warm_start * watch.is_after_rant)
        yield controller_for(Civility(clean, watch), gains, 1.0, None, clean.offset)


def best_passage(model: Model, plan: Plan, passages: list[Passage]) -> Passage:
    """Rank as the paper does: of the passages with enough Dist-n, the best on the attributes."""
    passages = [each for each in passages if not each.refused] or passages[:1]
    if len(passages) == 1:
        return passages[0]
    floor = 0.9 if plan.mood else 0.85
    mood = plan.mood
    varied = [
        each
        for each in passages
        if sum(prose.distinct(each.text, n) for n in (1, 2, 3)) / 3 >= floor
    ] or passages
    scores = torch.zeros(len(varied))
    for topic in [*plan.wanted, mood] if isinstance(mood, Topic) else plan.wanted:
        for index, tokens in enumerate(each.output for each in varied):
            hits = sum(bool(topic.bag.word_at_end(tokens[: end + 1])) for end in range(len(tokens)))
            scores[index] += torch.tensor((hits + 0.5) / len(tokens)).log()
    if isinstance(mood, Label):
        means = model.final_means([each.prompt.text + each.text for each in varied])
        scores += mood.head.final(means).log_softmax(1)[:, mood.index].cpu()
    return varied[int(scores.argmax())]
