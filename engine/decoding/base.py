"""What the engine needs of a decoder, and how sequences take its results."""

from typing import Protocol

import torch

from engine.generation.sequence import Sequence, StepOutput
from engine.steering.verdicts import answer_together

StepOutputs = list[tuple[Sequence, StepOutput]]


def prefill_chunk(device: torch.device) -> int:
    """Prompt tokens in one step: few enough that a long prompt stalls no other sequence."""
    return 96 if device.type == "cpu" else 2048


class Decoder(Protocol):
    def admit(self, sequences: list[Sequence]) -> bool:
        """Make room for all of them, or for none. This runs no forward pass."""

    def release(self, sequence: Sequence) -> None:
        """Free a sequence's room, if it has any."""

    def step(self) -> StepOutputs:
        """Prefill a chunk of the new prompts, and sample the next token of other sequences."""


def advance(outputs: StepOutputs) -> None:
    """Give each sequence its token. The sentences that these tokens end are checked together."""
    taken = [(sequence, sequence.take(output)) for sequence, output in outputs]
    answer_together([asked for sequence, token in taken for asked in sequence.questions(token)])
    for sequence, token in taken:
        sequence.accept(token)
