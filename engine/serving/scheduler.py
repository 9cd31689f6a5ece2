"""Decides which requests get the next step. It touches no tensor, and runs no forward pass."""

import time
from dataclasses import dataclass, field

from engine.api.messages import Result
from engine.decoding.base import Decoder
from engine.decoding.decoders import Decoders
from engine.decoding.fast import FastDecoder
from engine.generation.sequence import Sequence, Status
from engine.serving.listing import Pausing
from engine.serving.tasks import RequestTask

# How often one request's preparation is resumed before the next request gets its share. Building
# a new topic usually takes fewer.
_QUANTUM = 32


@dataclass
class RequestState:
    task: RequestTask
    work: Pausing[Result]  # the task's generator
    slices: int = 0  # how often `work` has been resumed
    # The sequences to decode now: lists of a new topic's words while preparing, then the texts.
    sequences: list[Sequence] = field(default_factory=list)
    is_running: bool = False  # whether it is prepared, and all of its sequences are admitted

    @property
    def is_searching(self) -> bool:
        """Whether it is running, and picks each sentence among candidates."""
        return self.is_running and bool(self.task.searches)

    @property
    def decoded(self) -> bool:
        """Whether nothing is left to decode, as is also true before it has any sequence."""
        return all(sequence.finished for sequence in self.sequences)


class Scheduler:
    """First come, first served, with continuous batching."""

    def __init__(self, decoders: Decoders, max_sequences: int, most_candidates: int) -> None:
        self._decoders = decoders
        self._max_sequences = max_sequences
        self._most_candidates = most_candidates
        self.requests: dict[str, RequestState] = {}

    def add(self, task: RequestTask) -> None:
        self.remove(task.request.id)
        self.requests[task.request.id] = RequestState(task, task.run())

    def remove(self, request_id: str) -> None:
        if state := self.requests.pop(request_id, None):
            for sequence in state.sequences:
                self._release(sequence)

    def settle(self, finished: list[Sequence]) -> None:
        """After a step, advance each search, and release the sequences that have finished."""
        searching = [each for each in self.requests.values() if each.is_searching]
        in_search = {sequence for state in searching for sequence in state.sequences}
        for sequence in finished:
            if sequence not in in_search:
                self._release(sequence)
        # Half of the rows are left for new requests, which then need not wait for a sentence's end.
        share = self._max_sequences // 2 // max(1, len(self.requests))
        for state in searching:
            decoder = self._decoders.main
            searches = state.task.searches
            assert isinstance(decoder, FastDecoder)
            width = self._fixed_width(state) or min(self._most_candidates, share // len(searches))
            for search in searches:
                search.advance(decoder, width)
            state.sequences = [each for search in searches for each in search.candidates]

    def _fixed_width(self, state: RequestState) -> int:
        """The fixed number of candidates for each of a request's samples, or 0 if it may vary."""
        if not (searches := state.task.searches):
            return 0
        asked = state.task.request.params.candidates or 0
        return min(asked, self._max_sequences // len(searches))

    def _has_rows(self, state: RequestState, count: int) -> bool:
        """Whether `count` more sequences leave room for every fixed number of candidates."""
        searching = [each for each in self.requests.values() if each.is_searching]
        owed = sum(
            max(0, self._fixed_width(each) * len(each.task.searches) - len(each.sequences))
            for each in [*searching, state]
        )
        return not owed or count + owed <= self._decoders.main.batch.num_free

    def _release(self, sequence: Sequence) -> None:
        self._decoders[sequence.params.method].release(sequence)

    def schedule(self) -> list[RequestState]:
        """Admit the waiting sequences that have room, and return the preparations to resume.

        A new request's preparation ends at once if all that it needs is cached. Of the paused
        preparations only one resumes, so that a step is delayed by one slice of slow work at most.
        The oldest goes first, until it has had `_QUANTUM` slices more than another.
        """
        states = list(self.requests.values())
        for index, state in enumerate(states):
            if state.task.request.isolated:  # it runs once it is the oldest, and then alone
                states = states[: max(1, index)]
                break
        states = [state for state in states if not state.is_running]
        paused = (state for state in states if state.slices and not state.task.is_prepared)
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
        if not (self._has_rows(state, len(together)) and decoder.admit(together)):
            full.add(decoder)  # so that no later request overtakes this one
            return
        state.task.admitted_at = time.monotonic()
        for sequence in together:
            sequence.status = Status.RUNNING
        state.is_running = state.task.is_prepared and len(together) == len(waiting)
