"""What the engine needs of a decoder."""

from typing import Protocol

from engine.generation.sequence import Sequence, StepOutput

PREFILL_CHUNK = 128  # prompt tokens in one step, so that a long prompt stalls no other sequence
StepOutputs = list[tuple[Sequence, StepOutput]]


class Decoder(Protocol):
    def admit(self, sequences: list[Sequence]) -> bool:
        """Make room for all of them, or for none. This runs no forward pass."""

    def release(self, sequence: Sequence) -> None:
        """Free a sequence's room, if it has any."""

    def step(self) -> StepOutputs:
        """Prefill a chunk of the new prompts, and score the next token of every other sequence."""
