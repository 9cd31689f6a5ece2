"""The engine: requests join and leave between steps, and each step yields their events."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch

from engine.attributes import Attribute
from engine.draft import Decoder, Draft
from engine.errors import InputError
from engine.explaining import explanation, replays
from engine.fallback import StockDecoder
from engine.fast import FastDecoder
from engine.listing import Lister
from engine.messages import MAX_SAMPLES, REFUSAL, Chunk, Done, Event, Failed, Request
from engine.network import Network
from engine.paper import PaperDecoder
from engine.pieces import Pieces
from engine.steering import Steering
from engine.stock import StockNetwork
from engine.topics import bags, lookalikes, parse_topic


@dataclass
class _Job:
    request: Request
    decoder: Decoder
    own: Sequence[Callable[[], Attribute]]
    preparing: Pieces[None] | None = None
    drafts: list[Draft] = field(default_factory=list)
    started: float | None = None
    sent: int = 0  # characters


def _affordable_slots(network: Network | StockNetwork) -> int:
    """A CPU gains little past 16 texts at once. A GPU takes 64, in up to half its free memory."""
    if network.device.type != "cuda" or isinstance(network, StockNetwork):
        return MAX_SAMPLES
    shape = network.shape
    numbers = 2 * shape.layers * shape.kv_heads * shape.context * shape.head_size
    free, _ = torch.cuda.mem_get_info(network.device)
    return max(1, min(64, free // 2 // (numbers * network.cache_dtype.itemsize)))


class Engine:
    def __init__(self, steering: Steering, slots: int | None = None) -> None:
        model, self.steering = steering.model, steering
        self.slots = slots = slots or _affordable_slots(model.network)
        self.fast = (
            StockDecoder(model.network, model.vocabulary, steering.tuning, slots)
            if isinstance(model.network, StockNetwork)
            else FastDecoder(model, steering.tuning, slots)
        )
        self.paper = PaperDecoder(model, MAX_SAMPLES)
        self._lister = Lister(model, self.fast, slots, guarded=steering.guarded)
        self._jobs: dict[str, _Job] = {}
        self._early: list[Event] = []  # the ends of requests that wrote nothing

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._early)

    def written(self) -> list[int]:
        """How many tokens each text that has been started has so far."""
        return [len(draft.reply.tokens) for job in self._jobs.values() for draft in job.drafts]

    def submit(self, request: Request, own: Sequence[Callable[[], Attribute]] = ()) -> None:
        """`own` makes attribute models of the caller's, to steer by as well."""
        self.cancel(request.id)
        decoder: Decoder = self.paper if request.method == "paper" else self.fast
        self._jobs[request.id] = _Job(request, decoder, own)

    def cancel(self, request_id: str) -> None:
        if job := self._jobs.pop(request_id, None):
            if job.preparing:
                job.preparing.close()
            for draft in job.drafts:
                job.decoder.release(draft)

    @torch.no_grad()
    def step(self) -> list[Event]:
        self._schedule()
        self.fast.step()
        self.paper.step()
        events, self._early = self._early, []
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
        """Start waiting jobs in order of arrival, while their decoder has room.

        One job at a time has its topic built, by a piece of work at each step.
        """
        full, jobs = set(), list(self._jobs.values())
        building = any(job.preparing and not job.drafts for job in jobs)
        for index, job in enumerate(jobs):
            if job.request.alone and index > 0:
                break
            now, has_room = time.monotonic(), job.decoder not in full
            try:
                if not job.preparing and has_room and (not building or self._is_quick(job.request)):
                    job.preparing = self._prepare(job)
                if job.preparing and not job.drafts:
                    building |= next(job.preparing, False) is None
            except InputError as error:
                self._end(Failed(job.request.id, str(error)))
            if job.drafts and job.started is None and has_room:
                if job.decoder.admit(job.drafts):
                    job.started = now
                else:
                    full.add(job.decoder)
            if job.request.alone:
                break

    def _is_quick(self, request: Request) -> bool:
        subjects = self._subjects(request)
        if not all(name in self._lister.known and self._lister.known[name] for name in subjects):
            return False
        built = {name: self._lister.known[name] for name in subjects}
        request = replace(request, bags=(request.bags or {}) | built)
        return self.steering.is_prepared(request)

    def _subjects(self, request: Request) -> list[str]:
        """The names in its topic that have no words yet."""
        own = request.bags or {}
        return [n for n, _ in parse_topic(request.topic, own) if n not in own and n not in bags()]

    def _prepare(self, job: _Job) -> Pieces[None]:
        request = self.steering.checked(job.request)
        if request.samples > self.slots:
            raise InputError(f"samples must be at most {self.slots}, for lack of memory.")
        built = {}
        for name in self._subjects(request):
            built[name] = yield from self._lister.words(name)
        unknown = [name for name, words in built.items() if not words]
        if not unknown:
            request = replace(request, bags=(request.bags or {}) | built)
            yield from self.steering.prepare(request)
        if request.define:
            self._end(Done(request.id, "", 0, 0.0, bags=built))
        elif unknown:
            near = " or ".join(lookalikes(unknown[0], bags(), 0.6))
            hint = f"Did you mean {near}?" if near else "Try another word for it."
            raise InputError(f"There is no topic or known subject called “{unknown[0]}”. {hint}")
        else:
            job.request = request = self.steering.checked(request)  # a head may have gone since
            steering = self.steering
            job.drafts = (
                replays(steering, request) if request.explain else steering.drafts(request, job.own)
            )

    def _end(self, event: Done | Failed) -> None:
        del self._jobs[event.id]
        self._early.append(event)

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
