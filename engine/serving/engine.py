"""The engine: requests join and leave between steps, and each step returns their events."""

from collections.abc import Iterable, Iterator

import torch

from engine.api.errors import InputError, UnknownNameError
from engine.api.messages import AnyRequest, Event, Failed
from engine.api.params import MAX_SAMPLES
from engine.decoding.backends import Backend
from engine.decoding.base import StepOutputs, advance
from engine.decoding.capacity import affordable_rows, usual_candidates
from engine.decoding.decoders import Decoders
from engine.decoding.fast import FastDecoder
from engine.generation.samples import AttributeFactories
from engine.generation.sequence import Sequence
from engine.serving.listing import Lister
from engine.serving.scheduler import RequestState, Scheduler
from engine.serving.search import Search
from engine.serving.tasks import RequestTask
from engine.steering.resumable import Resumable
from engine.steering.steering import Steering
from engine.training.reader import load_or_fit_reader


class Engine:
    def __init__(
        self,
        steering: Steering,
        max_sequences: int | None = None,
        backends: list[Backend] | None = None,
        most_candidates: int | None = None,
    ) -> None:
        """`backends` overrides the device's default backends, for tests and the benchmark."""
        self.steering = steering
        model = steering.model
        size = max_sequences or (affordable_rows(model) if model.path == "fast" else MAX_SAMPLES)
        self.max_sequences = size
        self._decoders = Decoders(steering, size, backends)
        self.decoder = self._decoders.main
        most = most_candidates or usual_candidates(model.network.device)
        self._scheduler = Scheduler(self._decoders, size, most)
        self._lister = Lister(model, size, steering.guard)
        self.reader = load_or_fit_reader(model)
        if steering.guard and self.reader:
            steering.guard.reader = self.reader.harms

    @property
    def busy(self) -> bool:
        return bool(self._scheduler.requests)

    def sequences(self) -> list[Sequence]:
        """The sequences of the requests whose preparation has finished."""
        prepared = [each for each in self._scheduler.requests.values() if each.task.is_prepared]
        return [sequence for each in prepared for sequence in each.sequences]

    def searches(self, request_id: str) -> list[Search]:
        """A request's searches among candidate sentences. Empty until it is prepared."""
        state = self._scheduler.requests.get(request_id)
        return state.task.searches if state else []

    def add_request(self, request: AnyRequest, custom: AttributeFactories = ()) -> None:
        self._scheduler.add(RequestTask(request, self.steering, self._lister, self.reader, custom))

    def abort(self, request_id: str) -> None:
        self._scheduler.remove(request_id)

    @torch.no_grad()
    def step(self) -> list[Event]:
        """Schedule, run one decoding step and post-process, and return the new events."""
        preparing = self._scheduler.schedule()
        outputs = [output for decoder in self._decoders.all for output in decoder.step()]
        events = [event for state in preparing for event in self._resume(state)]
        return [*events, *self._postprocess(outputs)]

    @torch.no_grad()
    def prefill_idle(self) -> bool:
        """Prefill one slice of a cached story's next prompt. False if no story needs it."""
        return isinstance(self.decoder, FastDecoder) and self.decoder.prefill_idle()

    def prepare(self) -> Resumable[None]:
        """Fill the template and steering caches, a slice at a time, while the engine is idle."""
        if isinstance(self.decoder, FastDecoder):
            for code in self.steering.model.languages:
                yield from self.decoder.prefill_templates(code)
        yield from self.steering.prepare()

    def stream(self, requests: Iterable[AnyRequest]) -> Iterator[Event]:
        """Serve these requests together, and yield their events until all have finished."""
        for request in requests:
            self.add_request(request)
        while self.busy:
            yield from self.step()

    def _resume(self, state: RequestState) -> list[Event]:
        """Run a request's task up to its next pause, and return its last events if it ends."""
        state.slices += 1
        request = state.task.request
        try:
            if request.params.samples > (most := self.max_sequences):
                raise InputError(f"samples must be at most {most}, for lack of memory.")
            state.sequences = state.work.send(None) or []
            return []
        except StopIteration as end:
            self.abort(request.id)
            return [*state.task.chunks(), end.value]
        except InputError as error:
            self.abort(request.id)
            is_unknown_sentiment = isinstance(error, UnknownNameError) and error.kind == "sentiment"
            return [Failed(request.id, str(error), is_unknown_sentiment)]

    def _fail(self, sequence: Sequence) -> Iterator[Failed]:
        for request_id, state in list(self._scheduler.requests.items()):
            if sequence in state.sequences:
                self.abort(request_id)
                yield Failed(request_id, "The model's numbers overflowed. Please try again.")

    def _postprocess(self, outputs: StepOutputs) -> Iterator[Event]:
        for sequence in [sequence for sequence, output in outputs if output.overflowed]:
            yield from self._fail(sequence)
        advance([(sequence, output) for sequence, output in outputs if not output.overflowed])
        finished = [sequence for sequence, _ in outputs if sequence.finished]
        self._scheduler.settle(finished)
        for state in list(self._scheduler.requests.values()):
            if state.task.is_prepared:
                yield from state.task.chunks()
                if (finished or state.is_searching) and state.decoded:
                    yield from self._resume(state)
