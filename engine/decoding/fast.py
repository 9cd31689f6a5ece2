"""The fast path's decoder: continuous batching over a static KV cache.

It also serves the methods `plain` and `weighted`, which are the same step with less steering.
"""

from itertools import count, product

import torch
from torch import Tensor

from engine.decoding.base import StepOutputs, prefill_chunk
from engine.decoding.batches import Span, prefill
from engine.decoding.capacity import cache_budget
from engine.decoding.graphs import Graphs
from engine.decoding.kv_cache import BLOCK
from engine.decoding.openings import Openings
from engine.decoding.slots import Slot, Slots
from engine.decoding.step import MAX_ATTRIBUTES, USUAL_ATTRIBUTES, Layout, Signal, Step, StepInput
from engine.generation.rules import TokenRules
from engine.generation.sequence import Sequence
from engine.model.model import Model
from engine.steering.resumable import Resumable, run_to_end
from engine.steering.tuning import Tuning

# What a padded step is padded to, short of all the slots and the whole context.
_PADDED_ROWS, _PADDED_LENGTHS = (1, 4, 16), (512, 1536, 3072)
_BACKGROUND_STEPS = 24  # while others decode, a background prompt is read in one of so many steps
_RECOVERY_STEPS = 256  # after running out of memory, until a larger batch is tried again


class FastDecoder:
    def __init__(self, model: Model, tuning: Tuning, slots: int) -> None:
        network = self._network = model.fast_network
        budget, self.compute = cache_budget(model), Step(model, tuning, slots)
        self.slots = Slots(self.compute.cache, slots, budget)
        self._openings = Openings(model, self.compute.cache)
        context = network.shape.context
        self._sizes = [*(size for size in _PADDED_ROWS if size < slots), slots]
        self._lengths = [*(length for length in _PADDED_LENGTHS if length < context), context]
        self._rows: dict[Sequence, Slot] = {}
        self._steps, self._shrunk, self._shrunk_at = count(1), 0, 0
        self._graphs = None
        if network.device.type == "cuda":
            shapes = product(self._sizes, self._lengths, (0, 1))
            layouts = (Layout(n, length, n * on, False, MAX_ATTRIBUTES) for n, length, on in shapes)
            idle = {each: _packed([*map(self._idle, range(each.rows))], each) for each in layouts}
            self._graphs = Graphs(self.compute, idle)
        run_to_end(self.read_opening(model.languages[0], self._chunk()))

    @property
    def max_batch(self) -> int:
        return self._sizes[-1 - self._shrunk]

    def admit(self, sequences: list[Sequence]) -> bool:
        extents = [len(each.prompt.tokens) + each.params.max_tokens for each in sequences]
        if not self.slots.has_room(extents):
            return False
        for sequence, extent in zip(sequences, extents, strict=True):
            # The prompt's last token is not prefilled: it is the first decoding step's input.
            prompt = sequence.prompt
            self._rows[sequence] = self.slots.take(prompt.story, prompt.tokens[:-1], extent)
        return True

    def release(self, sequence: Sequence) -> None:
        if slot := self._rows.pop(sequence, None):
            self.slots.release(slot, sequence.next_prefix())

    def step(self) -> StepOutputs:
        now, slots = next(self._steps), {True: list[Slot](), False: []}
        if self._shrunk and now > self._shrunk_at + _RECOVERY_STEPS:
            self._shrunk, self._shrunk_at = self._shrunk - 1, now
        for sequence, slot in self._rows.items():
            slots[sequence.prompt.background].append(slot)
        try:
            self._prefill(slots[False], self._chunk())
            if not slots[False] or not now % _BACKGROUND_STEPS:
                self._prefill(slots[True], self._chunk() // 4)
            ready = [sequence for sequence, slot in self._rows.items() if not slot.num_pending]
            return self._decode(ready[: self.max_batch]) if ready else []
        except torch.OutOfMemoryError:
            # A failed pass has changed no sequence, so the next step repeats it in smaller batches.
            if self.max_batch == 1:
                raise
            self._shrunk, self._shrunk_at = self._shrunk + 1, now
            return []

    def prefill_idle(self) -> bool:
        """A story's last passage was decoded with steering, so it is prefilled again without."""
        return self._prefill(self.slots.free, self._chunk() // 4)

    def run(self, layout: Layout, inputs: Tensor) -> Tensor:
        """From the host to the host."""
        if self._graphs and layout in self._graphs:
            return self._graphs.replay(layout, inputs)
        return self.compute(layout, inputs.to(self._network.device)).cpu()

    def _chunk(self) -> int:
        return max(BLOCK, prefill_chunk(self._network.device) >> 2 * self._shrunk)

    def read_opening(self, code: str, chunk: int | None = None) -> Resumable[None]:
        """Prefill a language's openings ahead of its first text, unless they are stored."""
        while tokens := self._openings.missing(code):
            if not self.slots.has_room([len(tokens)]):
                return
            slot = self.slots.take(f"opening:{code}", tokens, len(tokens))
            self._prefill([slot], chunk or self._chunk() // 4)
            slot.story = slot.story if slot.num_pending else None
            self.slots.release(slot, tokens)
            yield

    def _prefill(self, slots: list[Slot], max_tokens: int) -> bool:
        """The shortest prompts go first, and none is steered."""
        spans, room = [], max_tokens
        for slot in slots:
            self._openings.lend(slot)
            self.slots.borrow_prefix(slot)
        for slot in sorted(slots, key=lambda slot: slot.num_pending):
            if tokens := slot.tokens[slot.num_filled : slot.num_filled + room]:
                spans.append(Span(slot.index, slot.num_filled, tokens))
                room -= len(tokens)
        if spans:
            with torch.inference_mode():
                prefill(self._network, self.compute.cache, spans)
        for span in spans:
            self.slots.all[span.slot].num_filled += len(span.tokens)
            self._openings.learn(self.slots.all[span.slot])
        return bool(spans)

    def _decode(self, sequences: list[Sequence]) -> StepOutputs:
        arrange = self._arrange if self._network.quantized else self._pad
        layout, inputs = arrange(sequences)
        results = self.compute.unpack(self.run(layout, _packed(inputs, layout)), inputs)
        by_slot = {each.slot: result for each, result in zip(inputs, results, strict=True)}
        outputs = [(sequence, by_slot[self._rows[sequence].index]) for sequence in sequences]
        for slot in (self._rows[sequence] for sequence, output in outputs if output.overflowed):
            self.slots.spoil(slot)
            self.compute.clear(slot.index)
        return outputs

    def _arrange(self, sequences: list[Sequence]) -> tuple[Layout, list[StepInput]]:
        """On a CPU, only the sequences that ask for a gradient pay for one."""
        inputs = sorted(map(self._input, sequences), key=lambda each: each.target is None)
        asking = sum(each.target is not None for each in inputs)
        usual = all(len(each.signals) <= USUAL_ATTRIBUTES for each in inputs)
        attributes = USUAL_ATTRIBUTES if usual else MAX_ATTRIBUTES
        return Layout(len(inputs), None, asking, _is_weighted(inputs), attributes), inputs

    def _pad(self, sequences: list[Sequence]) -> tuple[Layout, list[StepInput]]:
        """To one of a few shapes, which graphs need."""
        size = next(size for size in self._sizes if size >= len(sequences))
        self.slots.move_to_front([self._rows[each] for each in sequences], size)
        real = {each.slot: each for each in map(self._input, sequences)}
        reach = max(each.position for each in real.values())
        length = next(length for length in self._lengths if length > reach)
        inputs = [real.get(slot) or self._idle(slot) for slot in range(size)]
        asking = size * any(each.target is not None for each in inputs)
        return Layout(size, length, asking, _is_weighted(inputs), MAX_ATTRIBUTES), inputs

    def _idle(self, slot: int) -> StepInput:
        """It writes to the last position, which no text reads before writing it itself."""
        return StepInput(slot, self._network.shape.context - 1, 0, TokenRules(), [])

    def _input(self, sequence: Sequence) -> StepInput:
        slot, step, signals = self._rows[sequence].index, self.compute, []
        target, probe = sequence.gradient_target(), None
        weighted = sequence.params.method == "weighted"
        for index, controller in enumerate(sequence.controllers):
            attribute, part = controller.attribute, controller.history[-1]
            level = 0.0
            if part.vector is not None:
                step.upload(step.parts, slot, index, part.vector)
            if index == target and (probe := attribute.probe()) is not None:
                step.upload(step.probes, slot, index, probe)
            elif index == target or weighted:
                step.upload(step.scores, slot, index, attribute.scores())
                level = attribute.level()
            signals.append(Signal(part.applied, level, controller.weighted_kl() if weighted else 0))
        prompt, output = sequence.prompt.tokens, sequence.output
        position, token = len(prompt) + len(output) - 1, (output or prompt)[-1]
        return StepInput(
            slot, position, token, sequence.rules(), signals, target, probe is not None
        )


def _is_weighted(inputs: list[StepInput]) -> bool:
    return any(signal.weighted_kl for each in inputs for signal in each.signals)


def _packed(inputs: list[StepInput], layout: Layout) -> Tensor:
    return torch.tensor([each.pack(layout.attributes) for each in inputs], dtype=torch.float32)
