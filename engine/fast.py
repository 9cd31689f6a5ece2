"""The tuned decoder: many different texts, a token at a time, joining and leaving between steps.

It also serves `plain` and `weighted`, which are the same step with less steering.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from engine.cache import BLOCK, Group, PromptBatch, Span
from engine.control import pushes_for
from engine.draft import Draft
from engine.graphs import Graphs
from engine.model import Model
from engine.sampling import Rules
from engine.slots import Slot, Slots
from engine.step import MOST_ATTRIBUTES, USUAL_ATTRIBUTES, Layout, Order, Result, Step
from engine.tuning import Tuning

PROMPT_PIECE = 128  # prompt tokens read in one step, so that a long prompt stalls no one
_SHORTEST_GRAPH = 128


@dataclass(eq=False)
class _Row:
    draft: Draft
    slot: Slot
    scores: dict[int, Tensor] = field(default_factory=dict)  # as last copied to the step


class FastDecoder:
    def __init__(self, model: Model, tuning: Tuning, slots: int) -> None:
        self._network, self._tuning = model.tuned, tuning
        self.compute = Step(model, tuning, slots)
        self.slots = Slots(self.compute.cache, slots)
        on_gpu = model.network.device.type == "cuda"
        self.run = Graphs(self.compute) if on_gpu else self.compute
        self.padded = on_gpu  # whether steps are padded to a few shapes, which graphs need
        self.width = slots  # the most slots in one pass
        self._piece = PROMPT_PIECE
        self._rows: dict[Draft, _Row] = {}

    def admit(self, drafts: list[Draft]) -> bool:
        if len(drafts) > len(self.slots.free):
            return False
        for draft in drafts:
            # The prompt is read unsteered, all but its last token, which starts the reply.
            slot = self.slots.take(draft.request.story, draft.reply.prompt[:-1])
            self._rows[draft] = _Row(draft, slot)
            for index, steer in enumerate(draft.steers):
                if steer.offset is not None:
                    self.compute.offsets[slot.index, index] = steer.offset
        return True

    def release(self, draft: Draft) -> None:
        if row := self._rows.pop(draft, None):
            self.slots.give_back(row.slot, draft.reply.prompt + draft.reply.tokens)

    def step(self) -> None:
        """Read a piece of the waiting prompts, and write one token of every other text."""
        try:
            self._read([row.slot for row in self._rows.values()], self._piece)
            rows = [row for row in self._rows.values() if not row.slot.unread]
            for first in sorted({row.slot.index // self.width * self.width for row in rows}):
                self._write([r for r in rows if first <= r.slot.index < first + self.width], first)
        except torch.OutOfMemoryError:
            # A pass changes no text until it has succeeded, so the next step just does less at
            # once.
            if self.width == 1:
                raise
            self.width, self._piece = self.width // 2, max(BLOCK, self._piece // 2)

    def read_ahead(self) -> bool:
        """Read some of a story's last passage again, unsteered. False if none is left."""
        return self._read(self.slots.free, BLOCK)

    def _read(self, slots: list[Slot], most: int) -> bool:
        tokens: list[int] = []
        spans = []
        for slot in sorted((slot for slot in slots if slot.unread), key=lambda slot: slot.unread):
            room = most - len(tokens)
            if size := slot.unread if slot.unread <= room else room // BLOCK * BLOCK:
                spans.append(Span(slot.index, slot.read, size))
                tokens += slot.tokens[slot.read : slot.read + size]
        if spans:
            network, batch = self._network, PromptBatch(self.compute.cache, spans)
            embedded = network.embed(torch.tensor(tokens, device=network.device), batch)
            network.run(embedded, batch, range(network.shape.layers))
        for span in spans:
            self.slots.all[span.slot].read += span.size
        return bool(spans)

    def _write(self, rows: list[_Row], first: int) -> None:
        drafts = {row.slot.index: row.draft for row in rows}
        orders = [self._order(row) for row in rows]
        layout, orders = self._pad(orders, first) if self.padded else self._arrange(orders)
        packed = [order.pack(layout.attributes) for order in orders]
        output = self.run(layout, torch.tensor(packed, dtype=torch.float32))
        for order, result in zip(orders, Result.unpack(output), strict=True):
            if draft := drafts.get(order.slot):
                draft.advance(result.tokens, result.chances, result.state, any(order.budgets))

    def _order(self, row: _Row) -> Order:
        draft, reply = row.draft, row.draft.reply
        pushes = pushes_for(draft, self._tuning)
        for index, (steer, push) in enumerate(zip(draft.steers, pushes, strict=True)):
            if push.budget or push.weight:
                scores = steer.attribute.scores()
                if row.scores.get(index) is not scores:
                    self.compute.scores[row.slot.index, index] = row.scores[index] = scores
        return Order(
            row.slot.index,
            len(reply.prompt) + len(reply.tokens) - 1,
            (reply.tokens or reply.prompt)[-1],
            reply.rules(),
            [push.gain for push in pushes],
            [steer.attribute.level() for steer in draft.steers],
            [push.budget for push in pushes],
            [push.weight for push in pushes],
        )

    def _arrange(self, orders: list[Order]) -> tuple[Layout, list[Order]]:
        """No more work than is needed: only the texts that fall short take the gradient step."""
        orders.sort(key=lambda order: order.slot)
        parts = [
            [order for order in orders if any(order.budgets) == steps] for steps in (True, False)
        ]
        stepping, coasting = (
            self.compute.cache.groups([Span(order.slot, order.position) for order in part])
            for part in parts
        )
        return _layout(stepping, coasting, orders), parts[0] + parts[1]

    def _pad(self, orders: list[Order], first: int) -> tuple[Layout, list[Order]]:
        """One group, its size and length powers of two. Idle slots write where it does no harm."""
        by_slot = {order.slot: order for order in orders}
        size = min(_power_of_two(max(by_slot) + 1 - first), self.width, len(self.slots.all) - first)
        padded = [
            by_slot.get(slot.index) or Order(slot.index, slot.read, 0, Rules(), [], [], [], [])
            for slot in self.slots.all[first : first + size]
        ]
        length = _power_of_two(max(_SHORTEST_GRAPH, *(order.position + 1 for order in padded)))
        groups = (Group(first, size, min(length, self._network.shape.context)),)
        if any(any(order.budgets) for order in orders):
            return _layout(groups, (), orders), padded
        return _layout((), groups, orders), padded


def _layout(
    stepping: tuple[Group, ...], coasting: tuple[Group, ...], orders: list[Order]
) -> Layout:
    usual = all(len(order.gains) <= USUAL_ATTRIBUTES for order in orders)
    weighted = any(any(order.weights) for order in orders)
    return Layout(stepping, coasting, weighted, USUAL_ATTRIBUTES if usual else MOST_ATTRIBUTES)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
