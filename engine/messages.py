"""The typed messages that pass between the bot and an engine, and their JSON form.

A request carries all that is needed to serve it, and every later message names it by id,
so the same messages can cross a pipe or a broker. Nothing here imports torch.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from engine.errors import InputError, choose
from engine.topics import LONGEST_WORD, MOST_PARTS, MOST_WORDS, tidy

METHODS = ("fast", "paper", "weighted", "plain")
DEFAULT_STRENGTH = 5
MAX_STRENGTH = 10
DEFAULT_TOKENS = 80
MAX_TOKENS = 512
MAX_SAMPLES = 16
MAX_PROMPT_CHARACTERS = 100_000
REFUSAL = "I could not continue that without being offensive. Try another opening."


@dataclass(frozen=True)
class Request:
    """One continuation to write. Building it checks every field."""

    id: str
    prompt: str
    topic: str | None = None
    sentiment: str | None = None
    strength: float = DEFAULT_STRENGTH
    max_tokens: int = DEFAULT_TOKENS
    min_tokens: int | None = None
    seed: int | None = None
    samples: int = 1
    method: str = "fast"
    bags: dict[str, list[str]] | None = None  # the words of the asker's own topics, by name
    define: bool = False  # only list the words of the topic's subjects, in place of writing
    story: str | None = None  # names a text that grows by turns, whose cache is worth keeping
    explain: str | None = None  # a continuation to go over word by word, in place of writing one
    alone: bool = False  # it shares no batch, being suspected of crashing an engine

    def __post_init__(self) -> None:
        _check_text("prompt", self.prompt)
        if not self.prompt.strip():
            raise InputError("prompt is empty: give a few words to continue.")
        for name in ("topic", "sentiment", "story", "explain"):
            if getattr(self, name) is not None:
                _check_text(name, getattr(self, name))
        if self.bags is not None:
            object.__setattr__(self, "bags", _checked_bags(self.bags))
        _check_text("method", self.method)
        object.__setattr__(self, "method", choose("method", self.method, METHODS))
        _check_number("strength", self.strength, 0, MAX_STRENGTH, whole=False)
        _check_number("max_tokens", self.max_tokens, 1, MAX_TOKENS)
        _check_number("samples", self.samples, 1, MAX_SAMPLES)
        if self.min_tokens is not None:
            _check_number("min_tokens", self.min_tokens, 0, self.max_tokens)
        if self.seed is not None:
            _check_number("seed", self.seed, -(2**63), 2**64)


@dataclass(frozen=True)
class Cancel:
    """Stop work on a request. Nothing more is sent about it."""

    id: str


@dataclass(frozen=True)
class Chunk:
    """Text that is final. `offset` counts the characters before it, so a repeat does no harm."""

    id: str
    offset: int
    text: str


@dataclass(frozen=True)
class Done:
    """The whole continuation. The gradient step ran on `gradient_share` of the decoding steps."""

    id: str
    text: str
    tokens: int
    seconds: float
    gradient_share: float = 0.0
    # To explain a text, for each token: its characters, how much steering raised its
    # log-probability, and each attribute's score after it, from 0 to 1.
    pieces: list[str] = field(default_factory=list)
    lifts: list[float] = field(default_factory=list)
    scores: dict[str, list[float]] = field(default_factory=dict)
    # To define a topic: the words of each new subject, or none if the model does not know it.
    bags: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Failed:
    """No continuation. `reason` is fit to show to the person who asked."""

    id: str
    reason: str


@dataclass(frozen=True)
class Ready:
    """An engine has loaded its model, and offers these sentiments. Sent again if they change."""

    model: str
    fingerprint: str
    path: str  # "fast", or "stock" for an architecture that runs through transformers
    device: str
    sentiments: list[str]
    places: int  # how many texts it writes at once


@dataclass(frozen=True)
class Alive:
    """An engine is at work, though it may have nothing to show yet."""


@dataclass(frozen=True)
class Fatal:
    """An engine cannot start, and starting it again will not help."""

    reason: str


Event = Chunk | Done | Failed
Message = Request | Cancel | Event | Ready | Alive | Fatal

_KINDS: dict[str, type[Message]] = {
    kind.__name__.lower(): kind
    for kind in (Request, Cancel, Chunk, Done, Failed, Ready, Alive, Fatal)
}


def encode(message: Message) -> bytes:
    """One line of JSON."""
    fields = {"kind": type(message).__name__.lower(), **asdict(message)}
    return json.dumps(fields).encode() + b"\n"


def decode(line: bytes) -> Message:
    fields = json.loads(line)
    return _KINDS[fields.pop("kind")](**fields)


def _check_text(name: str, value: Any) -> None:
    if not isinstance(value, str):
        raise InputError(f"{name} must be text, not {type(value).__name__}.")
    if len(value) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"{name} is over the limit of {MAX_PROMPT_CHARACTERS:,} characters.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} holds half a character at position {error.start}.") from None


def _checked_bags(bags: Any) -> dict[str, list[str]]:
    if not isinstance(bags, dict) or len(bags) > MOST_PARTS:
        raise InputError(f'bags must hold up to {MOST_PARTS} lists, as in {{"pets": ["cat"]}}.')
    for name, words in bags.items():
        if not isinstance(words, list | tuple) or not 0 < len(words) <= MOST_WORDS:
            raise InputError(f"The bag {name!r:.40} must be a list of 1 to {MOST_WORDS} words.")
        for word in words:
            _check_text(f"A word of the bag {name!r:.40}", word)
            if not 0 < len(tidy(word)) <= LONGEST_WORD:
                raise InputError(f"A word has 1 to {LONGEST_WORD} characters, unlike {word!r:.80}.")
    return {tidy(name): list(dict.fromkeys(map(tidy, words))) for name, words in bags.items()}


def _check_number(name: str, value: Any, low: int, high: int, *, whole: bool = True) -> None:
    if type(value) not in ((int,) if whole else (int, float)) or not low <= value <= high:
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {kind} from {low} to {high}, not {value!r:.40}.")
