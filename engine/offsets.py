"""Standing offsets: the part of the perturbation that is worked out once for an attribute."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.model import Model, everyday_texts
from engine.reading import Reading
from engine.topics import bags

REFERENCE_KL = 0.1  # from the plain model, per token, at a gain of 1
_KEYWORDS = 8
_OPENINGS = (
    "It all began when the two of them first met, and there was a lot to talk about in the",
    "She told me a story about it, which I will try to set down here with all of the",
    "What matters most here is the way in which things have changed since we last looked at the",
    "The next morning, he got up early and went straight to the place where they kept the",
)


class Offsets:
    def __init__(self, model: Model) -> None:
        self._model, self._network = model, model.network

    def for_words(self, words: Sequence[str]) -> Tensor:
        """[layers, heads * head_size]: what these keywords add to attention after them."""
        count = len(_OPENINGS)
        lists = [words[start::count][:_KEYWORDS] or words for start in range(count)]
        return self.calibrated(self._after_keywords(lists) - self._any_topic)

    def calibrated(self, offset: Tensor) -> Tensor:
        """The offset, scaled to move the model by `REFERENCE_KL` on everyday text."""
        offset = offset.clone()
        offset[: self._network.shape.trunk] = 0
        offset[self._network.shape.top :] = 0
        for _ in range(4):
            divergence = self.divergence(offset)
            if divergence < 1e-9:
                break
            scale = (REFERENCE_KL / divergence) ** 0.45  # KL grows a little faster than the square
            offset *= scale
            if 0.75 < scale < 1.33:
                break
        return offset

    def divergence(self, offset: Tensor) -> float:
        steered = self._predict(offset[:, None])
        return float(F.kl_div(self._plain, steered, reduction="batchmean", log_target=True))

    def _after_keywords(self, lists: Sequence[Sequence[str]]) -> Tensor:
        openings = [_OPENINGS[index % len(_OPENINGS)] for index in range(len(lists))]
        pairs = zip(lists, openings, strict=True)
        reading = self._model.reading([f"Keywords: {', '.join(w)}.\n\n{o}" for w, o in pairs])
        ends = accumulate(reading.lengths)
        sizes = [len(self._model.vocabulary.encode(opening)) - 1 for opening in openings]
        within = [
            at for end, size in zip(ends, sizes, strict=True) for at in range(end - size, end)
        ]
        record: list[Tensor] = []
        self._network.run(reading.embedded, reading, range(self._network.shape.top), None, record)
        means = torch.stack([attended[within].mean(0) for attended in record])
        return F.pad(means, (0, 0, 0, self._network.shape.layers - len(means)))

    @cached_property
    def _any_topic(self) -> Tensor:
        lists = [words[:_KEYWORDS] for words in bags().values()]
        size = len(_OPENINGS)
        starts = range(0, len(lists) - size + 1, size)
        return torch.stack([self._after_keywords(lists[at : at + size]) for at in starts]).mean(0)

    @cached_property
    def _everyday(self) -> tuple[Reading, Tensor]:
        reading = self._model.reading(everyday_texts())
        return reading, self._network.run(
            reading.embedded, reading, range(self._network.shape.trunk)
        )

    @cached_property
    def _plain(self) -> Tensor:
        return self._predict(None)

    def _predict(self, offset: Tensor | None) -> Tensor:
        network, (reading, hidden) = self._network, self._everyday
        steered = reading.positions > 1  # as in use, where the prompt is read plain
        offsets = None if offset is None else offset * steered[:, None]
        hidden = network.run(
            hidden, reading, range(network.shape.trunk, network.shape.layers), offsets
        )
        return network.output(network.final_norm(hidden[steered])).log_softmax(1)
