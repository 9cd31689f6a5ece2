"""The feedback loop: each attribute's part of the perturbation ΔH, and how it grows and fades.

It runs on the device, for all texts at once. Its state has a row for each text and an entry for
each length of the output. A step reads one length and writes the next, so it can be repeated,
and a rewind only names an earlier length.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.api.catalog import MAX_CLASSES
from engine.api.params import MAX_TOKENS
from engine.model.resources import lazy_zeros, upload
from engine.steering.attributes import Attribute, AttributeInput, Discriminator
from engine.steering.tuning import Gains, Tuning

MAX_ATTRIBUTES = 10  # of one sequence, counting each subject of a blend and each custom attribute
# Saved versions of a sequence's ΔH parts, for rewinds. Version 0 is all zeros. A sentence that has
# used them all gets no more gradients.
VERSIONS = 64
_LENGTHS = MAX_TOKENS + 2
_MAX_URGENCY = 0.6
_NEVER = 1000  # tokens that an attribute counts as having waited, before its first gradient
# A discriminator's presence comes from an exponential moving average of its probe's logits.
_DECAY = 0.95  # per token
_PRIOR = 6.0  # tokens' worth of neutral evidence that every text starts with
_SATISFIED = 0.9  # the class probability at which the shortfall is 0
_LACKING = 0.55  # the class probability at which the shortfall is 1
_NO_CLASS = -1e4


@dataclass
class Controller:
    """One attribute model of one sequence, and how hard it steers."""

    attribute: Attribute
    units: Tensor  # [steered layers, 1]: the typical norm of each layer's attention output
    gains: Gains
    scale: float  # the request's strength, as a multiple of the default
    warm_start: Tensor | None = None  # the offset that this attribute's part of ΔH starts as
    name: str | None = None  # None if the user did not ask for the attribute, as with the guard
    turn: int | None = None  # the subject's index in a blend, whose subjects take turns

    def settings(self, signal: AttributeInput) -> tuple[float, ...]:
        """Flatten this controller and its attribute's input into one row of `Settings`."""
        attribute = self.attribute
        absent, slope, decay, *curve = attribute.curve
        return (
            *signal[:7], absent, slope, math.log(decay), *curve, self.gains.lift,
            self.gains.max_step, self.scale, attribute.repels, attribute.probe() is not None,
            self.turn is not None,
        )  # fmt: skip


class Settings(NamedTuple):
    """Per-step inputs of `Control`. Each is [texts, attributes], with zeros in unused slots."""

    evidence: Tensor  # `evidence` to `spelling` are the fields of `AttributeInput`
    seen: Tensor
    due: Tensor
    relief: Tensor
    least: Tensor
    level: Tensor
    spelling: Tensor
    absent: Tensor  # `absent` to `measured` are the fields of `Curve`
    slope: Tensor
    log_decay: Tensor
    urgency: Tensor
    measured: Tensor
    lift: Tensor
    max_step: Tensor
    scale: Tensor
    repels: Tensor
    by_probe: Tensor
    blended: Tensor


class Demand(NamedTuple):
    """The ΔH to apply in one step, and the gradient to take. Each field has a row for each text."""

    delta: Tensor  # [texts, steered layers, width]: ΔH
    presences: Tensor  # [texts, attributes]
    levels: Tensor  # [texts, attributes]: the log-odds that their scores are added to
    target: Tensor  # the attribute to take a gradient for, or -1
    version: Tensor  # the slot that holds the target's part of ΔH
    spare: Tensor  # the slot that its updated part goes to
    aims: Tensor  # [texts, 5]: the target's gain, lift, max_step, repels and by_probe


class Control:
    def __init__(
        self, tuning: Tuning, rows: int, part: tuple[int, int], width: int, device: torch.device
    ) -> None:
        """`part` is the shape of ΔH, and `width` is the hidden size. Row 0 is for padding."""
        self._tuning = tuning
        # Each part's gain, the tokens since its last gradient, and whether it is dormant.
        self._parts = lazy_zeros((rows, _LENGTHS, MAX_ATTRIBUTES, 3), device)
        self._pointers = torch.zeros(rows, _LENGTHS, MAX_ATTRIBUTES, dtype=torch.long).to(device)
        self._versions = lazy_zeros((rows, VERSIONS, *part), device)
        self._units = lazy_zeros((rows, part[0], 1), device)
        # The trunk probe of the text's one measured head, rolled so that the target class is first.
        self._weights = lazy_zeros((rows, MAX_CLASSES, width), device)
        self._biases = lazy_zeros((rows, MAX_CLASSES), device)
        self._means = lazy_zeros((rows, _LENGTHS, MAX_CLASSES), device)
        self._attributes = torch.arange(MAX_ATTRIBUTES).to(device)
        self._lengths = torch.arange(_LENGTHS).to(device)

    def begin(self, row: int, controllers: list[Controller]) -> None:
        parts = torch.zeros(MAX_ATTRIBUTES, 3)
        pointers = torch.zeros(MAX_ATTRIBUTES, dtype=torch.long)
        for index, each in enumerate(controllers):
            gain = 0.0
            if each.warm_start is not None:
                gain = each.gains.warm_start * each.scale
                pointers[index] = index + 1
                upload(self._versions[row, index + 1], each.warm_start)
            parts[index] = torch.tensor([gain, _NEVER, bool(each.turn)])
            if isinstance(each.attribute, Discriminator) and each.attribute.curve.measured:
                self._set_probe(row, each.attribute)
        upload(self._parts[row, 0], parts)
        upload(self._pointers[row, 0], pointers)
        if controllers:
            upload(self._units[row], controllers[0].units)

    def _set_probe(self, row: int, attribute: Discriminator) -> None:
        probe = attribute.label.head.trunk
        label = attribute.label.index
        absent = MAX_CLASSES - len(probe.bias)
        upload(self._weights[row], F.pad(probe.weight.roll(-label, 0), (0, 0, 0, absent)))
        upload(self._biases[row], F.pad(probe.bias.roll(-label), (0, absent), value=_NO_CLASS))
        upload(self._means[row, 0], F.pad(0 * probe.bias, (0, absent), value=_NO_CLASS))

    def copy(self, source: int, target: int) -> None:
        tensors = (self._parts, self._pointers, self._versions, self._units, self._weights)
        for tensor in (*tensors, self._biases, self._means):
            tensor[target] = tensor[source]

    def demand(self, rows: Tensor, lengths: Tensor, finals: Tensor, given: Settings) -> Demand:
        """Compute ΔH, pick each text's gradient target, and write the state for the next length.

        `finals` has the lengths below which no text is rewound. `learn` applies the gradient.
        """
        tuning = self._tuning
        now = lengths[:, None].float()
        gain, waited, dormant = self._parts[rows, lengths].unbind(2)
        versions = self._pointers[rows, lengths]
        shortfall, presences, levels = self._shortfalls(rows, lengths, given)

        gain = gain * (1 - given.relief * (given.seen == now))
        # A perturbation blurs copying, and a name misspelt once stays so for the rest of a story.
        applied = gain * (1 - dormant) * (1 - given.spelling.amax(1, keepdim=True))
        cells = versions + rows[:, None] * VERSIONS
        stack = self._versions.flatten(0, 1)
        delta = F.embedding_bag(cells, stack.flatten(1), mode="sum", per_sample_weights=applied)

        rests = (given.blended > 0) & (shortfall == 0)
        kept = tuning.fading + (tuning.holding - tuning.fading) * shortfall.clamp_max(1)
        gain = torch.where(rests, gain, gain * kept)
        # Among the attributes that fall short, the one that has waited longest gets the gradient.
        asks = (given.lift > 0) & (shortfall > tuning.trigger) & (waited >= tuning.interval)
        longest, target = torch.where(asks & ~rests, waited, -1).max(1, keepdim=True)
        is_full, spare = self._spare_version(rows, lengths, finals)
        is_due = (longest >= 0) & ~is_full
        chosen = (self._attributes == target) & is_due

        parts = [gain.masked_fill(chosen, 1), (waited + 1).masked_fill(chosen, 1), rests.float()]
        self._parts[rows, lengths + 1] = torch.stack(parts, 2)
        self._pointers[rows, lengths + 1] = torch.where(chosen, spare, versions)
        lift = given.lift * given.scale * shortfall
        step = given.max_step * given.scale
        aims = torch.stack([gain, lift, step, given.repels, given.by_probe], 2)
        return Demand(
            delta.unflatten(1, stack.shape[1:]), presences, levels,
            torch.where(is_due, target, -1)[:, 0], versions.gather(1, target)[:, 0], spare[:, 0],
            aims.take_along_dim(target[:, :, None], 1)[:, 0],
        )  # fmt: skip

    def _shortfalls(self, rows: Tensor, lengths: Tensor, given: Settings) -> tuple[Tensor, ...]:
        """Return each attribute's shortfall, presence and level, as [texts, attributes]."""
        now = lengths[:, None].float()
        measured = given.measured > 0
        probability = self._means[rows, lengths].softmax(1)[:, :1]
        presence = torch.where(
            measured,
            (probability - _LACKING) / (_SATISFIED - _LACKING),
            given.evidence * (given.log_decay * (now - given.seen)).exp(),
        ).clamp(0, 1)
        urgency = ((now - given.due) * given.urgency).clamp(0, _MAX_URGENCY)
        shortfall = ((given.absent + given.slope * presence) * (1 + urgency)).maximum(given.least)
        # Two subjects pushed at once give neither, so of a blend only the most neglected counts.
        blended = given.blended > 0
        neglected = torch.where(blended, shortfall, -1).argmax(1, keepdim=True)
        shortfall = shortfall.masked_fill(blended & (self._attributes != neglected), 0)
        probability = probability.clamp(0.001, 0.999)
        levels = torch.where(measured, (probability / (1 - probability)).log(), given.level)
        return shortfall, presence, levels

    def _spare_version(self, rows: Tensor, lengths: Tensor, finals: Tensor) -> tuple[Tensor, ...]:
        """Return whether every version slot may be needed by a rewind, and a free slot if not."""
        reachable = (self._lengths >= finals[:, None]) & (self._lengths <= lengths[:, None])
        needed = (self._pointers[rows] * reachable[:, :, None]).flatten(1)
        taken = needed.new_zeros(len(rows), VERSIONS).scatter_(1, needed, 1)
        least, spare = taken.min(1, keepdim=True)
        return least > 0, spare

    def read(self, rows: Tensor, lengths: Tensor, states: Tensor) -> None:
        """Update the probe's moving average from standardized trunk states. Skips the prompt's."""
        now = lengths[:, None].float()
        mean = self._means[rows, lengths]
        logits = (self._weights[rows] * states[:, None]).sum(2) + self._biases[rows]
        most = 1 / (1 - _DECAY)
        weight = most + (_PRIOR - most) * (now * math.log(_DECAY)).exp()
        self._means[rows, lengths + 1] = mean + (logits - mean) * (now > 0) / weight

    def learn(self, rows: Tensor, demand: Demand, gradient: Tensor) -> None:
        """Take a gradient step on each target's part, towards raising its log-odds by the lift.

        To first order, a part raises them by its dot with the gradient. The step makes up only
        what is missing, so ΔH cannot pile up until the text is all bag words. Its size is capped
        too, since at some tokens the gradient is so flat that no step would be enough.
        """
        gain, lift, max_step, repels, _ = demand.aims[:, :, None, None].unbind(1)
        part = self._versions[rows, demand.version] * gain
        units = self._units[rows]
        gradient = gradient * (1 - 2 * repels)
        raised = (part * gradient).sum(2, keepdim=True).sum(1, keepdim=True)
        missing = (lift - raised).clamp_min(0).minimum(lift)
        scaled = gradient * units
        norms = scaled.square().sum(2, keepdim=True).sqrt()
        slope = norms.sum(1, keepdim=True).clamp_min(1e-12)  # nats for a step of one unit
        size = (self._tuning.rate * missing / slope).minimum(max_step)
        step = scaled * (units * size / norms.clamp_min(1e-12))
        is_due = demand.target >= 0  # texts with no target write to the padding row
        self._versions[rows * is_due, torch.where(is_due, demand.spare, 1)] = part + step
