"""Decides which requests get the next step. It touches no tensor, and runs no forward pass."""

import time
from dataclasses import dataclass, field

from engine.decoding.base import Decoder
from engine.decoding.decoders import Decoders
from engine.generation.sequence import Sequence, Status
from engine.serving.tasks import AnyTask, Preparation

_QUANTUM = 32  # slices, which is more than an ordinary new subject needs


@dataclass
class RequestState:
    task: AnyTask
    preparation: Preparation | None  # until it has ended
    slices: int = 0  # how often the preparation has been resumed
    # Those to decode now: a new subject's listings while it prepares, and then its own.
    sequences: list[Sequence] = field(default_factory=list)
    admitted_at: float = 0.0
    is_running: bool = False  # whether it is prepared, and all of its sequences are admitted

    @property
    def decoded(self) -> bool:
        return all(sequence.finished for sequence in self.sequences)


class Scheduler:
    """First come, first served, with continuous batching."""

    def __init__(self, decoders: Decoders, max_sequences: int) -> None:
        self._decoders, self._max_sequences = decoders, max_sequences
        self.requests: dict[str, RequestState] = {}

    def add(self, task: AnyTask) -> None:
        self.remove(task.request.id)
        self.requests[task.request.id] = RequestState(task, task.prepare())

    def remove(self, request_id: str) -> None:
        if state := self.requests.pop(request_id, None):
            for sequence in state.sequences:
                self.release(sequence)

    def release(self, sequence: Sequence) -> None:
        self._decoders[sequence.params.method].release(sequence)

    def schedule(self) -> list[RequestState]:
        """Admit the waiting sequences that have room, and return the preparations to resume.

        A new request's preparation ends at once if all that it needs is cached. Of those that
        have paused for slow work, only one goes on, so a step gains one such slice at most. It is
        the oldest, until that has had a quantum more than another.
        """
        states = list(self.requests.values())
        for index, state in enumerate(states):
            if state.task.request.isolated:  # it runs once it is the oldest, and then alone
                states = states[: max(1, index)]
                break
        states = [state for state in states if not state.is_running]
        paused = (state for state in states if state.slices and state.preparation)
        slow = min(paused, key=lambda state: state.slices // _QUANTUM, default=None)
        full: set[Decoder] = set()
        resumed = []
        for state in states:
            has_room = self._decoders[state.task.request.params.method] not in full
            if not state.decoded:
                self._admit(state, full)
            elif state is slow or (has_room and not state.slices):
                resumed.append(state)
        return resumed[: self._max_sequences]

    def _admit(self, state: RequestState, full: set[Decoder]) -> None:
        decoder = self._decoders[state.sequences[0].params.method]
        waiting = [each for each in state.sequences if each.status is Status.WAITING]
        if not waiting or decoder in full:
            return
        together = waiting[: self._max_sequences]
        if not decoder.admit(together):
            return full.add(decoder)  # so that no later request overtakes this one
        state.admitted_at = time.monotonic()
        for sequence in together:
            sequence.status = Status.RUNNING
        state.is_running = not state.preparation and len(together) == len(waiting)
