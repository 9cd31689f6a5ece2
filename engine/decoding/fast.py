"""The fast path's decoder: continuous batching over a static KV cache.

It also serves the methods `plain` and `weighted`, which are the same step with less steering.
"""

from dataclasses import dataclass, field
from itertools import count

import torch
from torch import Tensor

from engine.api.params import MAX_SAMPLES
from engine.decoding.base import PREFILL_CHUNK, StepOutputs
from engine.decoding.graphs import Graphs
from engine.decoding.kv_cache import BLOCK, Group, PrefillBatch, Span, bytes_per_token
from engine.decoding.slots import Slot, Slots
from engine.decoding.step import MAX_ATTRIBUTES, USUAL_ATTRIBUTES, Layout, Signal, Step, StepInput
from engine.generation.rules import TokenRules
from engine.generation.sequence import Sequence
from engine.model.model import Model
from engine.model.resources import total_memory
from engine.steering.tuning import Tuning

_SHORTEST_GRAPH = 128  # tokens of context
_BACKGROUND_STEPS = 32  # while others decode, a background prompt gets one block in so many steps
_WEIGHT_BYTES = 1.6  # for each parameter in int8, with the embeddings and the transposed copies


def _cache_budget(model: Model) -> int:
    """How many tokens' keys and values fit in half of the memory that the weights leave."""
    network = model.fast_network
    if network.device.type == "cuda":
        room = torch.cuda.mem_get_info(network.device)[0]
    else:
        room = total_memory() - int(_WEIGHT_BYTES * model.checkpoint.parameters)
    return room // 2 // bytes_per_token(network)


def affordable_slots(model: Model, on_cpu: int = MAX_SAMPLES) -> int:
    """A CPU gains little past 16 sequences, and a GPU past 64.

    On a CPU a slot takes memory only as it fills, so together they may be twice the budget.
    """
    full = _cache_budget(model) / model.network.shape.context
    on_gpu = model.network.device.type == "cuda"
    return max(1, min(64, int(full)) if on_gpu else min(on_cpu, int(2 * full)))


@dataclass(eq=False)
class _Row:
    sequence: Sequence
    slot: Slot
    # By buffer and attribute, the tensor that was last copied there.
    copied: dict[tuple[int, int], Tensor] = field(default_factory=dict)

    def upload(self, buffer: Tensor, attribute: int, tensor: Tensor) -> None:
        if self.copied.get((id(buffer), attribute)) is not tensor:
            buffer[self.slot.index, attribute] = self.copied[id(buffer), attribute] = tensor


class FastDecoder:
    def __init__(self, model: Model, tuning: Tuning, slots: int) -> None:
        self._network, self._tuning = model.fast_network, tuning
        budget, self.compute = _cache_budget(model), Step(model, tuning, slots)
        opening = model.template.before if model.template else []
        self.slots = Slots(self.compute.cache, slots, opening, budget)
        on_gpu = model.network.device.type == "cuda"
        self.run = Graphs(self.compute) if on_gpu else self.compute
        self.padded = on_gpu  # whether steps are padded to a few shapes, which graphs need
        self.max_batch, self._chunk = slots, PREFILL_CHUNK  # both shrink if memory runs out
        self._rows: dict[Sequence, _Row] = {}
        self._steps = count(1)

    def admit(self, sequences: list[Sequence]) -> bool:
        extents = [len(each.prompt.tokens) + each.params.max_tokens for each in sequences]
        if not self.slots.has_room(extents):
            return False
        for sequence, extent in zip(sequences, extents, strict=True):
            # The prompt's last token is not prefilled: it is the first decoding step's input.
            slot = self.slots.take(sequence.prompt.story, sequence.prompt.tokens[:-1], extent)
            self._rows[sequence] = _Row(sequence, slot)
        return True

    def release(self, sequence: Sequence) -> None:
        if row := self._rows.pop(sequence, None):
            self.slots.release(row.slot, sequence.next_prefix())

    def step(self) -> StepOutputs:
        outputs, size = StepOutputs(), self.max_batch
        try:
            slots = {True: list[Slot](), False: []}
            for sequence, row in self._rows.items():
                slots[sequence.prompt.background].append(row.slot)
            self._prefill(slots[False], self._chunk)
            if not slots[False] or not next(self._steps) % _BACKGROUND_STEPS:
                self._prefill(slots[True], BLOCK)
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
        for slot in slots:
            self.slots.borrow_prefix(slot)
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
        outputs = zip(inputs, self.compute.unpack(self.run(layout, packed), inputs), strict=True)
        return [(sequences[each.slot], out) for each, out in outputs if each.slot in sequences]

    def _input(self, row: _Row) -> StepInput:
        sequence, step, signals = row.sequence, self.compute, []
        target, probe = sequence.gradient_target(), None
        for index, controller in enumerate(sequence.controllers):
            attribute, part = controller.attribute, controller.history[-1]
            weighted = sequence.params.method == "weighted"
            if part.vector is not None:
                row.upload(step.parts, index, part.vector)
            if index == target and (probe := attribute.probe()) is not None:
                row.upload(step.probes, index, probe)
            elif index == target or weighted:
                row.upload(step.scores, index, attribute.scores())
            budget = controller.weighted_kl() if weighted else 0.0
            signals.append(Signal(part.applied, attribute.level(), budget))
        tokens, by_probe = sequence.tokens, probe is not None
        return StepInput(
            row.slot.index, len(tokens) - 1, tokens[-1], sequence.rules(), signals, target, by_probe
        )

    def _arrange(self, inputs: list[StepInput]) -> tuple[Layout, list[StepInput]]:
        """On a CPU, only the sequences that ask for a gradient pay for one.

        Each of those attends by itself, since a batched product would round it differently.
        """
        inputs.sort(key=lambda each: each.slot)
        cache = self.compute.cache
        asking = [each for each in inputs if each.target is not None]
        others = [each for each in inputs if each.target is None]
        alone = tuple(Group(each.slot, 1, cache.reach(each.position)) for each in asking)
        together = cache.groups([Span(each.slot, each.position) for each in others])
        return _layout(alone, together, inputs), asking + others

    def _pad(self, inputs: list[StepInput], first: int) -> tuple[Layout, list[StepInput]]:
        """One group, its size and length powers of two. Idle slots write where it does no harm."""
        by_slot = {each.slot: each for each in inputs}
        size = min(_power_of_two(max(by_slot) + 1 - first), self.max_batch)
        padded = [
            by_slot.get(slot.index) or StepInput(slot.index, slot.num_filled, 0, TokenRules(), [])
            for slot in self.slots.all[first : first + size]
        ]
        length = _power_of_two(max(_SHORTEST_GRAPH, *(each.position + 1 for each in padded)))
        groups = (Group(first, len(padded), min(length, self._network.shape.context)),)
        if any(each.target is not None for each in inputs):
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
