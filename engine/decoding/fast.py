"""The fast path's decoder: continuous batching over a static KV cache.

It also serves the methods `plain` and `weighted`, which are the same step with less steering.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from engine.api.params import MAX_SAMPLES
from engine.decoding.base import PREFILL_CHUNK, StepOutputs
from engine.decoding.graphs import Graphs
from engine.decoding.kv_cache import BLOCK, Group, PrefillBatch, Span, bytes_per_token
from engine.decoding.slots import Slot, Slots
from engine.decoding.step import MAX_ATTRIBUTES, USUAL_ATTRIBUTES, Layout, Step, StepInput, unpack
from engine.generation.rules import TokenRules
from engine.generation.sequence import Sequence
from engine.model.model import Model
from engine.model.resources import total_memory
from engine.steering.tuning import Tuning

_SHORTEST_GRAPH = 128  # tokens of context
_WEIGHT_BYTES = 1.6  # for each parameter in int8, with the embeddings and the transposed copies


def affordable_slots(model: Model, on_cpu: int = MAX_SAMPLES) -> int:
    """As many full KV caches as fit in half of the memory that the weights leave.

    A CPU gains little past 16 sequences, and a GPU past 64.
    """
    network = model.fast_network
    if network.device.type == "cuda":
        most, room = 64, torch.cuda.mem_get_info(network.device)[0]
    else:
        most, room = on_cpu, total_memory() - int(_WEIGHT_BYTES * model.checkpoint.parameters)
    return max(1, min(most, int(room / 2 / (bytes_per_token(network) * network.shape.context))))


@dataclass(eq=False)
class _Row:
    sequence: Sequence
    slot: Slot
    scores: dict[int, Tensor] = field(default_factory=dict)  # as last copied to the device


class FastDecoder:
    def __init__(self, model: Model, tuning: Tuning, slots: int) -> None:
        self._network, self._tuning = model.fast_network, tuning
        self.compute = Step(model, tuning, slots)
        self.slots = Slots(self.compute.cache, slots)
        on_gpu = model.network.device.type == "cuda"
        self.run = Graphs(self.compute) if on_gpu else self.compute
        self.padded = on_gpu  # whether steps are padded to a few shapes, which graphs need
        self.max_batch, self._chunk = slots, PREFILL_CHUNK  # both shrink if memory runs out
        self._rows: dict[Sequence, _Row] = {}

    def admit(self, sequences: list[Sequence]) -> bool:
        if len(sequences) > len(self.slots.free):
            return False
        for sequence in sequences:
            # The prompt's last token is not prefilled: it is the first decoding step's input.
            slot = self.slots.take(sequence.prompt.story, sequence.prompt.tokens[:-1])
            self._rows[sequence] = _Row(sequence, slot)
            for index, controller in enumerate(sequence.controllers):
                if controller.offset is not None:
                    self.compute.offsets[slot.index, index] = controller.offset
        return True

    def release(self, sequence: Sequence) -> None:
        if row := self._rows.pop(sequence, None):
            self.slots.release(row.slot, sequence.next_prefix())

    def step(self) -> StepOutputs:
        outputs, size = StepOutputs(), self.max_batch
        try:
            self._prefill([row.slot for row in self._rows.values()], self._chunk)
            rows = [row for row in self._rows.values() if not row.slot.num_pending]
            for first in sorted({row.slot.index // size * size for row in rows}):
                batch = [row for row in rows if first <= row.slot.index < first + size]
                outputs += self._decode(batch, first)
        except torch.OutOfMemoryError:
            # A failed pass has changed no sequence, so the next step repeats it in smaller batches.
            if size == 1:
                raise
            self.max_batch, self._chunk = size // 2, max(BLOCK, self._chunk // 2)
        return outputs

    def prefill_idle(self) -> bool:
        """A story's last passage was decoded with steering, so it is prefilled again without."""
        return self._prefill(self.slots.free, BLOCK)

    def _prefill(self, slots: list[Slot], max_tokens: int) -> bool:
        """The shortest prompts go first, and none is steered."""
        tokens, spans = list[int](), []
        for slot in sorted(slots, key=lambda slot: slot.num_pending):
            room = max_tokens - len(tokens)
            if size := slot.num_pending if slot.num_pending <= room else room // BLOCK * BLOCK:
                spans.append(Span(slot.index, slot.num_filled, size))
                tokens += slot.tokens[slot.num_filled : slot.num_filled + size]
        if spans:
            network, batch = self._network, PrefillBatch(self.compute.cache, spans, tokens)
            embedded = network.embed(torch.tensor(tokens, device=network.device), batch)
            network.run(embedded, batch, range(network.shape.layers))
        for span in spans:
            self.slots.all[span.slot].num_filled += span.size
        return bool(spans)

    def _decode(self, rows: list[_Row], first: int) -> StepOutputs:
        sequences = {row.slot.index: row.sequence for row in rows}
        inputs = [self._input(row) for row in rows]
        layout, inputs = self._pad(inputs, first) if self.padded else self._arrange(inputs)
        packed = torch.tensor(
            [each.pack(layout.attributes) for each in inputs], dtype=torch.float32
        )
        outputs = zip(inputs, unpack(self.run(layout, packed), inputs), strict=True)
        return [(sequences[each.slot], out) for each, out in outputs if each.slot in sequences]

    def _input(self, row: _Row) -> StepInput:
        sequence, signals = row.sequence, row.sequence.signals(self._tuning)
        attributes = [controller.attribute for controller in sequence.controllers]
        for index, (attribute, signal) in enumerate(zip(attributes, signals, strict=True)):
            if signal.kl_budget or signal.weighted_kl:
                scores = attribute.scores()
                if row.scores.get(index) is not scores:
                    self.compute.scores[row.slot.index, index] = row.scores[index] = scores
        levels, tokens = [attribute.level() for attribute in attributes], sequence.tokens
        return StepInput(
            row.slot.index, len(tokens) - 1, tokens[-1], sequence.rules(), levels, signals
        )

    def _arrange(self, inputs: list[StepInput]) -> tuple[Layout, list[StepInput]]:
        """On a CPU, only the sequences that ask for a gradient pay for one."""
        inputs.sort(key=lambda each: each.slot)
        parts = [[each for each in inputs if each.takes_gradient == it] for it in (True, False)]
        spans = ([Span(each.slot, each.position) for each in part] for part in parts)
        with_gradient, without = map(self.compute.cache.groups, spans)
        return _layout(with_gradient, without, inputs), parts[0] + parts[1]

    def _pad(self, inputs: list[StepInput], first: int) -> tuple[Layout, list[StepInput]]:
        """One group, its size and length powers of two. Idle slots write where it does no harm."""
        by_slot = {each.slot: each for each in inputs}
        size = min(_power_of_two(max(by_slot) + 1 - first), self.max_batch)
        padded = [
            by_slot.get(slot.index)
            or StepInput(slot.index, slot.num_filled, 0, TokenRules(), [], [])
            for slot in self.slots.all[first : first + size]
        ]
        length = _power_of_two(max(_SHORTEST_GRAPH, *(each.position + 1 for each in padded)))
        groups = (Group(first, len(padded), min(length, self._network.shape.context)),)
        if any(each.takes_gradient for each in inputs):
            return _layout(groups, (), inputs), padded
        return _layout((), groups, inputs), padded


def _layout(
    with_gradient: tuple[Group, ...], without: tuple[Group, ...], inputs: list[StepInput]
) -> Layout:
    usual = all(len(each.signals) <= USUAL_ATTRIBUTES for each in inputs)
    weighted = any(signal.weighted_kl for each in inputs for signal in each.signals)
    return Layout(with_gradient, without, weighted, USUAL_ATTRIBUTES if usual else MAX_ATTRIBUTES)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
