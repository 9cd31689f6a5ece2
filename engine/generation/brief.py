"""What an instruction-tuned model is asked to write, in words."""

import re

from engine.api.language import ENGLISH, Language
from engine.steering.plan import Plan

_PICKED_WORDS = 5  # of a person's own bag, that are asked for by name
_LONGEST_REQUEST = 300  # characters
_ENGLISH = r"\b(?-i:the|and|with|that|which) \w+"  # words that none of the other languages has
_MILD, _STRONG = 3, 7  # strengths up to and from which the request is worded otherwise


def wishes(plan: Plan) -> list[str] | None:
    """A sentence for each thing that the person chose. None in plain mode, which has no frame."""
    params, frames = plan.params, plan.language.story
    if params.mode == "plain":
        return None
    if params.method not in ("fast", "asked") or not params.strength:
        return []
    themed = [topic.title for topic in plan.wanted if topic.themed]
    picked = [w for topic in plan.wanted if not topic.themed for w in topic.words[:_PICKED_WORDS]]
    chosen = {
        "topic": themed,
        "words": [", ".join(picked)] if picked else [],
        "avoided": plan.avoided_titles,
        "mood": [plan.mood.title] if plan.mood else [],
    }
    degree = "mild" if params.strength <= _MILD else "strong" if params.strength >= _STRONG else ""
    wordings = frames | frames.get(degree, {})
    return [
        wordings[kind].format(frames["and"].join(frames["names"].get(name, name) for name in names))
        for kind, names in chosen.items()
        if names
    ]


def is_request(text: str, language: Language) -> bool:
    """Whether it asks for a story or gives a premise, in place of beginning one."""
    patterns = language.story["requests"] if len(text) <= _LONGEST_REQUEST else []
    return any(re.match(pattern, text.strip(), re.IGNORECASE) for pattern in patterns)


def unwanted_phrases(prompt: str, topics: list[str], language: Language) -> list[str]:
    """Patterns for stock phrases, and for two things that a model does only to oblige.

    It borrows the examples' names, and it has someone blurt out the topic in place of showing it.
    Either may stand if the story has the word already.
    """
    frames, story = language.story, prompt.lower()
    names = [rf"(?-i:{name})" for name in frames["example_names"] if not re.search(name, prompt)]
    stems = (topic.removesuffix("s") for topic in topics)
    quoted = r'(?<!\S)["“„«][^"“”»]*\b'
    blurted = [f"{quoted}{re.escape(stem)}s?" for stem in stems if stem not in story]
    return [*frames["stock_phrases"], *names, *blurted]


def slips_into_english(prompt: str, language: Language) -> list[str]:
    """Patterns for a turn into English, unless the prompt has taken one itself."""
    is_mixed = language.code == ENGLISH or re.search(_ENGLISH, prompt)
    return [] if is_mixed else [rf"(?:\w+ )?{_ENGLISH}"]
