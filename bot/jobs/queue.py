"""The bounded queue: takes each stored job through its stages to exactly one answer."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import select, update
from telegram.error import Forbidden, TelegramError

from bot.core import clock, metrics
from bot.core.retry import with_retries
from bot.delivery.rendering import Text, styled
from bot.delivery.sending import APOLOGY, Undeliverable
from bot.jobs.fair_queue import NOBODY, FairQueue, Place, Ticket
from bot.jobs.runner import RUNNERS, AnyRunner, JobContext, Outcome, Payload, UnreadableRunner
from bot.locale.i18n import _, set_language
from bot.storage.tables import Job, JobState, Json
from engine.api.errors import InputError

log = logging.getLogger(__name__)

MAX_JOBS = 5000
MAX_JOBS_EACH = 100
_PATIENCE_SECONDS = 1.5  # the wait before someone is told their place in the queue


def new_job(payload: Payload, **columns: Any) -> Job:
    lane = payload.lane or "{chat_id}:{thread_id}:{user_id}".format(**columns)
    dumped = payload.model_dump(mode="json")
    return Job(**{"kind": payload.kind, "payload": dumped, "lane": lane} | columns)


@dataclass(eq=False, kw_only=True)
class _Entry(Ticket):
    runner: AnyRunner
    on_admission: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None
    filters: list[Callable[[Json], Json]] = field(default_factory=list)  # from `rewrite`


class JobQueue:
    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._fair = FairQueue[_Entry](lambda: context.engine.max_sequences, context.settings.rate)
        self._entries: dict[str, _Entry] = {}  # the open jobs, by id
        self._storing = asyncio.Lock()  # so that a job cannot store what is being rewritten
        self._changed = asyncio.Event()
        metrics.QUEUE_DEPTH.set_function(self.__len__)

    def __len__(self) -> int:
        return len(self._entries)

    def runners(self, wanted: Callable[[Job], bool]) -> list[AnyRunner]:
        return [entry.runner for entry in self._entries.values() if wanted(entry.runner.job)]

    def is_waiting(self, runner: AnyRunner) -> bool:
        entry = self._entries.get(runner.job.id)
        return entry is not None and not entry.admitted

    def require_room(self, user: int) -> None:
        """Raise if the queue, or this person's share of it, is full."""
        if sum(entry.user == user for entry in self._entries.values()) >= MAX_JOBS_EACH:
            raise InputError(
                _("You have {count} texts waiting. Send this one after those.", count=MAX_JOBS_EACH)
            )
        if len(self) >= MAX_JOBS:
            raise InputError(
                _("I have too much to write just now. Please send that again in a few minutes.")
            )

    async def submit(self, job: Job) -> None:
        """Store and queue a job. A job that is stored already keeps its stored state."""
        if job.id in self._entries:
            return
        self.require_room(job.user_id)
        async with self._context.database.begin() as session:
            job = await session.get(Job, job.id) or job
            session.add(job)
        self._enqueue(job)

    async def resume(self) -> None:
        """Take up the jobs that this bot had not answered when it last stopped."""
        unanswered = (Job.state != JobState.DELIVERED) & (Job.bot_id == self._context.bot.id)
        async with self._context.database.begin() as session:
            for job in await session.scalars(select(Job).where(unanswered).order_by(Job.created)):
                self._enqueue(job)

    async def drop(self, wanted: Callable[[Job], bool]) -> None:
        """End these jobs without an answer."""
        entries = [entry for entry in self._entries.values() if wanted(entry.runner.job)]
        tasks = [entry.task for entry in entries if entry.task and entry.task.cancel()]
        for entry in entries:
            self._remove(entry)
        await asyncio.gather(*tasks, return_exceptions=True)
        for entry in entries:
            await self._close(entry.runner.job)

    async def disown(self, wanted: Callable[[Job], bool]) -> None:
        """Transfer the shared jobs among these from their sender to their group."""
        for runner in self.runners(lambda job: wanted(job) and job.chat_id < 0):
            if runner.is_shared:
                job = runner.job
                async with self._context.database.begin() as session:
                    await session.execute(
                        update(Job).filter_by(id=job.id).values(user_id=job.chat_id)
                    )
                job.user_id = job.chat_id

    async def rewrite(self, change: Callable[[Json], Json]) -> None:
        """Apply `change` to every open job's payload and outcome, now and when later stored."""
        async with self._storing:
            for entry in list(self._entries.values()):
                entry.filters.append(change)
                job = entry.runner.job
                payload, outcome = change(job.payload), change(job.outcome)
                if (payload, outcome) != (job.payload, job.outcome):
                    this = update(Job).where(Job.id == job.id, Job.state != JobState.DELIVERED)
                    async with self._context.database.begin() as session:
                        await session.execute(this.values(payload=payload, outcome=outcome))
                    job.payload, job.outcome = payload, outcome
                    entry.runner.payload = entry.runner.payload_type.model_validate(payload)

    async def settled(self, only_written: bool = False) -> None:
        """Return once no foreground job can advance without someone's input.

        With `only_written`, wait only for the jobs that no longer need the engine.
        """

        def is_moving(runner: AnyRunner) -> bool:
            unwanted = only_written and runner.job.state == JobState.WAITING
            return not (unwanted or runner.job.user_id == NOBODY or runner.awaits_people)

        while any(is_moving(lane[0].runner) for lane in self._fair.lanes.values()):
            await asyncio.sleep(0.02)

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                for entry in self._entries.values():
                    if not entry.task or entry.task.done():  # `serve` may have been restarted
                        entry.task = tasks.create_task(self._serve_one(entry))
                for entry in self._fair.admit():
                    entry.on_admission.set()
                await clock.wait(self._changed, 0.5)  # time alone lifts a rate limit

    def _enqueue(self, job: Job) -> None:
        if job.state == JobState.DELIVERED or job.id in self._entries:
            return
        try:
            runner = RUNNERS[job.kind](self._context, job)
        except (KeyError, ValueError):
            log.error("Job %s is not one that this version can read.", job.id)
            job.state = JobState.WRITTEN
            job.payload, job.outcome = {}, {}
            runner = UnreadableRunner(self._context, job)
        place = Place.FIRST if job.state == JobState.WRITTEN else runner.payload.place
        self._entries[job.id] = entry = _Entry(job.user_id, job.lane, place, runner=runner)
        self._fair.join(entry)
        self._changed.set()

    def _remove(self, entry: _Entry) -> None:
        if self._entries.pop(entry.runner.job.id, None):
            self._fair.leave(entry)
            self._changed.set()

    async def _serve_one(self, entry: _Entry) -> None:
        """Answer and close one job. It raises nothing, so that the other jobs survive it."""
        job = entry.runner.job
        set_language(job.language)
        try:
            await self._answer(entry)
            await with_retries(partial(self._close, job))
        except Exception:
            log.exception("Job %s cannot be closed, and comes up again at the next start.", job.id)
        metrics.ANSWERED.inc(job.user_id != NOBODY)
        self._remove(entry)

    async def _answer(self, entry: _Entry) -> None:
        job = entry.runner.job
        try:
            while job.state == JobState.WAITING:
                await with_retries(partial(self._store, entry, await self._run(entry)))
            await self._leave_engine(entry)
            outcome = entry.runner.outcome_type.model_validate(job.outcome)
            await with_retries(partial(entry.runner.deliver, outcome))
        except Forbidden as error:
            log.info("Chat %s does not take job %s: %s", job.chat_id, job.id, error)
        except Exception as error:
            metrics.ERRORS.labels("bot").inc()
            if isinstance(error, TelegramError | Undeliverable):
                log.warning("Job %s cannot be delivered: %r", job.id, error.__cause__ or error)
            else:
                log.exception("Job %s failed.", job.id)
            if job.user_id != NOBODY and not isinstance(error, Undeliverable):
                with suppress(TelegramError, Undeliverable):
                    await entry.runner.stream.finish(_(APOLOGY))

    async def _leave_engine(self, entry: _Entry) -> None:
        await entry.on_admission.wait()
        self._fair.release(entry)
        self._changed.set()

    async def _run(self, entry: _Entry) -> Outcome | Payload:
        runner = entry.runner
        if not runner.uses_engine:
            await self._leave_engine(entry)
        lane = self._fair.lanes[entry.lane]
        # Someone who waits only for their own earlier text needs no telling.
        if entry.user in (NOBODY, *(each.user for each in list(lane)[: lane.index(entry)])):
            await entry.on_admission.wait()
        if entry.user == NOBODY or not runner.uses_engine:
            return await with_retries(runner.run)
        status = partial(self._status, entry, clock.monotonic())
        async with runner.stream.previewing(status, runner.preview_keyboard()):
            await entry.on_admission.wait()
            await with_retries(runner.on_admitted)
            runner.stream.hurry()
            return await with_retries(runner.run)

    async def _store(self, entry: _Entry, result: Outcome | Payload) -> None:
        """Store a run's result in one transaction, which is safe to repeat if it has committed."""
        runner = entry.runner
        job = entry.runner.job
        follow_ups = []
        async with self._storing, self._context.database.begin() as session:
            for change in entry.filters:
                result = result.model_validate(change(result.model_dump()))
            stored = await session.get_one(Job, job.id)
            if isinstance(result, Payload):
                stored.kind, stored.payload = result.kind, result.model_dump(mode="json")
            elif stored.state == JobState.WAITING:
                await runner.record(session, result)
                stored.state = JobState.WRITTEN
                stored.outcome = result.model_dump(mode="json")
            shared = {name: getattr(job, name) for name in ("bot_id", "chat_id", "language")}
            for number, payload in enumerate(runner.follow_ups):
                follow_up = new_job(payload, id=f"{job.id}.{number}", user_id=NOBODY, **shared)
                follow_ups.append(await session.merge(follow_up))
        for name in ("kind", "payload", "state", "outcome"):
            setattr(job, name, getattr(stored, name))
        if isinstance(result, Payload):
            entry.runner = RUNNERS[job.kind](self._context, job)
            entry.runner.take_over_from(runner)
        for follow_up in follow_ups:
            self._enqueue(follow_up)

    def _status(self, entry: _Entry, since: float) -> Text | None:
        """The job's preview, or after a short wait a notice of what it is waiting for."""
        is_quiet = clock.monotonic() - since < _PATIENCE_SECONDS or not entry.runner.announces_wait
        if entry.runner.preview or is_quiet:
            return entry.runner.preview
        stream = entry.runner.stream
        ready = self._context.engine.ready.is_set()
        if not entry.admitted or not ready:
            stream.stop_drafting()
        if not entry.admitted and entry.runner.job.id in self._entries:
            position = self._fair.position(entry)
            stream.poll_interval = min(20.0, 1 + position / 5)
            return styled(_("You are number {number} in the queue", number=position), "italic")
        return None if ready else styled(_("Waking the model up"), "italic")

    async def _close(self, job: Job) -> None:
        async with self._context.database.begin() as session:
            this = update(Job).where(Job.id == job.id)
            await session.execute(this.values(state=JobState.DELIVERED, payload={}, outcome={}))
