"""The engine: requests join and leave between steps, and each step yields their events."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch

from engine.draft import Draft
from engine.errors import InputError
from engine.explaining import explanation, replays
from engine.fast import FastDecoder
from engine.messages import MAX_SAMPLES, REFUSAL, Chunk, Done, Event, Failed, Request
from engine.network import Network
from engine.paper import PaperDecoder
from engine.steering import Steering


@dataclass
class _Job:
    request: Request
    decoder: FastDecoder | PaperDecoder
    drafts: list[Draft] = field(default_factory=list)
    started: float | None = None
    sent: int = 0  # characters


def _affordable_slots(network: Network) -> int:
    """A CPU gains little past 16 texts at once. A GPU takes 64, in up to half its free memory."""
    if network.device.type != "cuda":
        return MAX_SAMPLES
    shape = network.shape
    numbers = 2 * shape.layers * shape.kv_heads * shape.context * shape.head_size
    free, _ = torch.cuda.mem_get_info(network.device)
    return max(1, min(64, free // 2 // (numbers * network.cache_dtype.itemsize)))


class Engine:
    def __init__(self, steering: Steering, slots: int | None = None) -> None:
        self.slots = slots = slots or _affordable_slots(steering.model.network)
        self.steering = steering
        self.fast = FastDecoder(steering.model, steering.tuning, slots)
        self.paper = PaperDecoder(steering.model, MAX_SAMPLES)
        self._jobs: dict[str, _Job] = {}
        self._failures: list[Event] = []

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._failures)

    def written(self) -> list[int]:
        """How many tokens each text that has been started has so far."""
        return [len(draft.reply.tokens) for job in self._jobs.values() for draft in job.drafts]

    def submit(self, request: Request) -> None:
        self.cancel(request.id)
        try:
            request = self.steering.checked(request)
            if request.samples > self.slots:
                raise InputError(f"samples must be at most {self.slots}, for lack of memory.")
        except InputError as error:
            self._failures.append(Failed(request.id, str(error)))
            return
        self._jobs[request.id] = _Job(
            request, self.paper if request.method == "paper" else self.fast
        )

    def cancel(self, request_id: str) -> None:
        if job := self._jobs.pop(request_id, None):
            for draft in job.drafts:
                job.decoder.release(draft)

    @torch.no_grad()
    def step(self) -> list[Event]:
        self._schedule()
        self.fast.step()
        self.paper.step()
        events, self._failures = self._failures, []
        for job in [job for job in self._jobs.values() if job.started is not None]:
            events += self._report(job)
        return events

    @torch.no_grad()
    def tidy(self) -> bool:
        """Do a little of the work that waits for idle moments. False if there is none."""
        return self.fast.read_ahead()

    def stream(self, requests: Iterable[Request]) -> Iterator[Event]:
        """Serve these requests together, to their end."""
        for request in requests:
            self.submit(request)
        while self.busy:
            yield from self.step()

    def _schedule(self) -> None:
        """Start waiting jobs in order of arrival, while their decoder has room."""
        full = set()
        for index, job in enumerate(self._jobs.values()):
            if job.request.alone and index > 0:
                break
            if job.started is None and job.decoder not in full:
                now = time.monotonic()
                job.drafts = job.drafts or self._drafts(job.request)
                if job.decoder.admit(job.drafts):
                    job.started = now
                else:
                    full.add(job.decoder)
            if job.request.alone:
                break

    def _drafts(self, request: Request) -> list[Draft]:
        return replays(self.steering, request) if request.explain else self.steering.drafts(request)

    def _report(self, job: _Job) -> Iterator[Event]:
        request_id = job.request.id
        finished = [draft for draft in job.drafts if draft.reply.finished]
        for draft in finished:
            job.decoder.release(draft)
        over = len(finished) == len(job.drafts)
        if len(job.drafts) > 1 and not over:
            return
        if job.request.explain:
            del self._jobs[request_id]
            yield explanation(self.steering, *job.drafts)
            return
        draft = self.steering.best(job.drafts)
        reply = draft.reply
        if len(reply.text) > job.sent:
            yield Chunk(request_id, job.sent, reply.text[job.sent :])
            job.sent = len(reply.text)
        if over and job.started is not None:
            del self._jobs[request_id]
            if reply.refused:
                yield Failed(request_id, REFUSAL)
            else:
                seconds = time.monotonic() - job.started
                share = draft.gradient_steps / draft.steps
                yield Done(request_id, reply.text, len(reply.tokens), seconds, share)
