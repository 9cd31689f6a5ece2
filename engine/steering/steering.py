"""Resolves a request's topic and sentiment into bags, heads and offsets, and caches those."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy

from torch import Tensor

from engine.api.catalog import CLEAN, GUARD_HEAD, GUARD_MODEL
from engine.api.errors import InputError
from engine.api.language import Language, language
from engine.api.params import SamplingParams
from engine.api.topics import normalize, parse_choice
from engine.model.model import Model
from engine.model.resources import memory_of
from engine.model.stock import StockNetwork
from engine.steering.critic import Critic
from engine.steering.guard import Guard, load_classifier
from engine.steering.heads import Head, Label
from engine.steering.offsets import Offsets
from engine.steering.plan import Plan, Topic, WordList, split_shared_words
from engine.steering.related import Relatedness
from engine.steering.resumable import ResultCache, Resumable
from engine.steering.tokenized_bag import TokenizedBag
from engine.steering.tuning import Tuning
from engine.steering.verdicts import Classifier

_MIN_THEMED_WORDS = 9  # besides the title, for a user's bag to count as one theme
_CENTRAL_WORDS = 100  # a bag's top words, from which its related tokens are found
_PAPER_BYTES = 7  # per parameter, for the method `paper`: two copies, and the past's gradients
_CACHED_BAGS = 128  # of ordinary size
_BAG_BYTES = 4000  # a larger bag counts as several
_SLICE_BYTES = 2000  # of words that are tokenized between two yields


def _bytes(words: Iterable[str]) -> int:
    """The words' size in UTF-8, which tracks their cost: rare characters take a token a byte."""
    return len(" ".join(words).encode())


def _slices(words: Sequence[str]) -> Iterator[Sequence[str]]:
    step = max(1, len(words) * _SLICE_BYTES // (_bytes(words) + 1))
    return (words[start : start + step] for start in range(0, len(words), step))


class Steering:
    def __init__(
        self,
        model: Model,
        heads: dict[str, Head],
        tuning: Tuning,
        *,
        guard: str | Classifier | None = GUARD_MODEL,
        critic: Critic | None = None,
    ) -> None:
        """`guard` is the guard's classifier, or its name. Without one there is no guard."""
        self.model = model
        self.tuning = tuning
        self.critic = critic
        if isinstance(guard, str):
            guard = load_classifier(guard, model.network.device)
        self.guard = Guard(guard) if guard else None
        self.offsets = Offsets(model)
        self._offsets = ResultCache[Tensor](_CACHED_BAGS)
        self._relatedness = Relatedness(model)
        self._bags = ResultCache[TokenizedBag](_CACHED_BAGS)
        self._word_lists = ResultCache[WordList](_CACHED_BAGS)
        self._built_in = {
            WordList(words): name
            for code in model.languages
            for name, words in language(code).bags.items()
        }
        self.use(heads)

    def use(self, heads: dict[str, Head]) -> None:
        """Install the heads. If two have a class of the same name, the later one wins."""
        heads = {name: head.suited_to(self.model) for name, head in heads.items()}
        toxicity = heads.get(GUARD_HEAD)
        if toxicity and self.guard and CLEAN not in toxicity.classes:
            raise InputError(f"The {GUARD_HEAD} head needs a class called {CLEAN}: train it again.")
        # The class that the guard steers towards.
        self.clean = Label(CLEAN, toxicity, self.model.network.embeddings) if toxicity else None
        self.sentiments = {
            name: Label(name, head, self.model.network.embeddings)
            for head in heads.values()
            if head is not toxicity
            for name in head.classes
        }

    def variant(self, tuning: Tuning, *, guarded: bool) -> "Steering":
        """A copy with other tuning, and optionally no guard, that shares this one's caches."""
        other = copy(self)
        other.tuning = tuning
        other.guard = self.guard if guarded else None
        return other

    def plan(
        self, params: SamplingParams, listed: dict[str, list[str]], mood_words: Sequence[str] = ()
    ) -> Resumable[Plan]:
        """Resolve a request's topics and mood into a `Plan`.

        `listed` has the words that the model listed for new subjects, and `mood_words` those for a
        mood that is no head's class. Each list starts with its name in the text's language.
        """
        texts = language(params.language or self.model.languages[0])
        if params.max_tokens > (room := self.model.network.shape.context - 2):
            raise InputError(f"max_tokens must be at most {room} with this model.")
        if params.method == "paper":
            self._check_paper()
        mood: Label | Topic | None
        if mood_words:
            name = normalize(params.sentiment or "")
            title = mood_words[0]
            words = yield from self._word_list(title, mood_words)
            mood = yield from self._topic(name, title, words, True, params, texts)
        else:
            choice = parse_choice("sentiment", params.sentiment, list(self.sentiments))
            mood = self.sentiments.get(choice or "")

        own = (params.bags or {}) | listed
        wanted = {}
        avoided = []
        titles = {name: listed.get(name, [name])[0] for name, _ in params.topic_parts}
        for name, avoid in params.topic_parts:
            if name in own:
                words = yield from self._word_list(titles[name], own[name])
            else:
                words = WordList(texts.bags[name])
            if avoid:
                avoided.append(words)
            else:
                wanted[name] = words
        wanted, merged = split_shared_words(wanted, avoided)

        topics = []
        for name, words in wanted.items():
            themed = name not in own or bool(words.title and len(words.words) >= _MIN_THEMED_WORDS)
            topic = yield from self._topic(name, titles[name], words, themed, params, texts)
            topics.append(topic)
        against = None
        if merged.words:
            against = yield from self._topic("-", "-", merged, True, params, texts)
        avoided_titles = [titles[name] for name, avoid in params.topic_parts if avoid]
        return Plan(params, texts, topics, against, avoided_titles, mood)

    def _check_paper(self) -> None:
        network = self.model.network
        if isinstance(network, StockNetwork):
            if not network.has_past:
                raise InputError("The method paper needs a model that caches keys and values.")
            if not network.takes_embeddings:
                raise InputError("The method paper needs a model with one table of embeddings.")
        needed = _PAPER_BYTES * self.model.checkpoint.size.parameters
        if network.precision != "fp32" and needed > memory_of(network.device):
            raise InputError(
                f"The method paper needs {needed / 1e9:.0f} GB of memory with this model, since it "
                "loads a second copy in fp32."
            )

    def prepare(self) -> Resumable[None]:
        """Precompute the built-in topics and each language's baseline, while the engine is idle."""
        home = self.model.language
        for words in map(WordList, home.bags.values()):
            yield from self._offset(words, home)
            yield from self._related(words, home)
            yield
        for code in self.model.languages:
            yield from self.offsets.prepare(language(code))

    def _word_list(self, title: str, own: Sequence[str]) -> Resumable[WordList]:
        """Put a user's or a listed bag's words in their usual letter case, with the title apart."""
        usual_case = self.model.vocabulary.usual_case

        def work() -> Resumable[WordList]:
            words = list[str]()
            for some in _slices([word for word in own if word != title]):
                if words:
                    yield
                words += map(usual_case, some)
            return WordList(tuple(words), usual_case(title) if title in own else None)

        return self._word_lists.get((title, *own), work(), 1 + _bytes(own) // _BAG_BYTES)

    def _topic(
        self,
        name: str,
        title: str,
        words: WordList,
        themed: bool,
        params: SamplingParams,
        language: Language,
    ) -> Resumable[Topic]:
        size = 1 + _bytes(words.words) // _BAG_BYTES
        offset = None
        work = self._tokenize(words, themed, language)
        bag = yield from self._bags.get((words, themed, language), work, size)
        if params.method == "fast" and params.strength:
            source = self._source(words, language)
            offset = yield from self._offsets.get(source, self._offset(*source), size)
        return Topic(name, title, tuple(word for _, word in words.ranked()), bag, offset, themed)

    def _tokenize(
        self, words: WordList, themed: bool, language: Language
    ) -> Resumable[TokenizedBag]:
        bag = TokenizedBag([words.title] if words.title else [], self.model.vocabulary, language)
        for index, some in enumerate(_slices(words.words)):
            if index:
                yield
            bag.extend(some)
        if themed:
            bag.set_relatedness((yield from self._related(*self._source(words, language))))
        return bag

    def _source(self, words: WordList, language: Language) -> tuple[WordList, Language]:
        """The words and language that a bag's offset and related tokens are computed from.

        Both transfer between languages, so a built-in topic uses the model's first language.
        """
        home = self.model.language
        name = self._built_in.get(words)
        return (WordList(home.bags[name]), home) if name else (words, language)

    def _offset(self, words: WordList, language: Language) -> Resumable[Tensor]:
        work = self.offsets.for_words(*words, language)
        return self._cached_on_disk("offset", words, self.offsets.recipe, work)

    def _related(self, words: WordList, language: Language) -> Resumable[Tensor]:
        def work() -> Resumable[Tensor]:
            yield
            central = (word for _, word in words.ranked()[:_CENTRAL_WORDS])
            return self._relatedness(central, language)

        return self._cached_on_disk("related", words, self._relatedness.recipe, work())

    def _cached_on_disk(
        self, kind: str, words: WordList, recipe: object, work: Resumable[Tensor]
    ) -> Resumable[Tensor]:
        """Run `work`, caching on disk only for built-in topics, since users' words are private."""
        if words not in self._built_in:
            return (yield from work)
        store = self.model.store
        name = f"{self._built_in[words]}-{kind}"
        inputs = (words, recipe)
        kept: Tensor | None = store.load(name, inputs)
        return store.save(name, inputs, (yield from work)) if kept is None else kept
