"""What the engine needs of a decoder."""

from typing import Protocol

import torch

from engine.generation.sequence import Sequence, StepOutput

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
        """Prefill a chunk of the new prompts, and score the next token of every other sequence."""
