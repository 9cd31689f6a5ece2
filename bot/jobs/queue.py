"""The bounded queue: takes each stored job through its stages to exactly one answer."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import select, update
from telegram.error import BadRequest, Forbidden, TelegramError

from bot.delivery.rendering import Text, styled
from bot.i18n import N_, _, speak
from bot.jobs.turnstile import Ticket, Turnstile
from bot.jobs.work import Work, Workshop
from bot.operating import metrics
from bot.persistence import persistently
from bot.storage.tables import Job, JobState, Json
from engine.errors import InputError

log = logging.getLogger(__name__)

MOST_JOBS = 5000
MOST_JOBS_EACH = 100
APOLOGY = N_("Sorry, something went wrong. Please try again.")
_PATIENCE_SECONDS = 1.5  # of waiting, before someone is told their place


@dataclass(eq=False)
class _Entry:
    work: Work
    ticket: Ticket
    turn: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class JobQueue:
    def __init__(self, shop: Workshop, kinds: dict[str, type[Work]]) -> None:
        self._shop, self._kinds = shop, kinds
        self._turnstile = Turnstile(lambda: shop.engine.places, shop.settings.rate)
        self._entries: dict[str, _Entry] = {}
        self._tickets: dict[Ticket, _Entry] = {}
        self._each: Counter[int] = Counter()  # how many entries a person has
        self._unstarted: list[_Entry] = []
        self._changed = asyncio.Event()
        metrics.QUEUE_DEPTH.set_function(self.__len__)

    def __len__(self) -> int:
        return len(self._entries)

    def works(self, wanted: Callable[[Job], bool]) -> list[Work]:
        return [entry.work for entry in self._entries.values() if wanted(entry.work.job)]

    def require_room(self, user: int) -> None:
        if self._each[user] >= MOST_JOBS_EACH:
            raise InputError(
                _(
                    "You have {count} texts waiting. Send this one after those.",
                    count=MOST_JOBS_EACH,
                )
            )
        if len(self) >= MOST_JOBS:
            raise InputError(
                _("I have too much to write just now. Please send that again in a few minutes.")
            )

    async def submit(self, job: Job) -> None:
        """A job that is stored already is left as it is."""
        if job.id in self._entries:
            return
        self.require_room(job.user_id)
        async with self._shop.database.begin() as session:
            job = await session.get(Job, job.id) or job
            session.add(job)
        if job.state != JobState.DELIVERED:
            self._enqueue(job)

    async def resume(self) -> None:
        """Take up the jobs that this bot had not answered when it last stopped."""
        unanswered = (Job.state != JobState.DELIVERED) & (Job.bot_id == self._shop.bot.id)
        async with self._shop.database.begin() as session:
            for job in await session.scalars(select(Job).where(unanswered).order_by(Job.created)):
                self._enqueue(job)

    async def drop(self, wanted: Callable[[Job], bool]) -> None:
        """End these jobs without an answer."""
        entries = [entry for entry in self._entries.values() if wanted(entry.work.job)]
        for entry in entries:
            if entry.task:
                entry.task.cancel()
            self._remove(entry)
        await asyncio.gather(
            *(entry.task for entry in entries if entry.task), return_exceptions=True
        )
        for entry in entries:
            await self._close(entry.work.job)

    async def settled(self) -> None:
        """Returns once no job can get further without someone pressing a button."""
        while any(
            not self._tickets[lane[0]].work.parked for lane in self._turnstile.lanes.values()
        ):
            await asyncio.sleep(0.02)

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                for entry in self._unstarted:
                    if entry.ticket in self._tickets:
                        entry.task = tasks.create_task(self._run(entry))
                self._unstarted.clear()
                for ticket in self._turnstile.admit():
                    self._tickets[ticket].turn.set()
                with suppress(TimeoutError):  # time alone lifts a rate limit
                    await asyncio.wait_for(self._changed.wait(), 0.5)

    def _enqueue(self, job: Job) -> None:
        entry = _Entry(self._kinds[job.kind](self._shop, job), Ticket(job.user_id, job.lane))
        self._entries[job.id] = self._tickets[entry.ticket] = entry
        self._each[job.user_id] += 1
        self._unstarted.append(entry)
        self._turnstile.join(entry.ticket)
        self._changed.set()

    def _remove(self, entry: _Entry) -> None:
        if self._entries.pop(entry.work.job.id, None):
            del self._tickets[entry.ticket]
            self._each[entry.ticket.user] -= 1
            if not self._each[entry.ticket.user]:
                del self._each[entry.ticket.user]
            self._turnstile.leave(entry.ticket)
            self._changed.set()

    async def _run(self, entry: _Entry) -> None:
        work, job = entry.work, entry.work.job
        speak(job.language)
        try:
            await self._wait_and_write(entry)
            self._turnstile.release(entry.ticket)
            self._changed.set()
            await persistently(lambda: work.deliver(job.outcome))
        except (Forbidden, BadRequest) as error:
            log.info("Chat %s does not take job %s: %s", job.chat_id, job.id, error)
        except Exception:
            metrics.ERRORS.labels("bot").inc()
            log.exception("Job %s failed.", job.id)
            with suppress(TelegramError):
                await work.stream.finish(_(APOLOGY))
        await persistently(lambda: self._close(job))
        metrics.ANSWERED.inc()
        self._remove(entry)

    async def _wait_and_write(self, entry: _Entry) -> None:
        work, job = entry.work, entry.work.job
        lane = self._turnstile.lanes[job.lane]
        # Someone who waits only for their own earlier text needs no telling.
        own = any(ticket.user == job.user_id for ticket in list(lane)[: lane.index(entry.ticket)])
        if own or job.state != JobState.WAITING:
            await entry.turn.wait()
        if job.state == JobState.WAITING:
            since = time.monotonic()
            async with work.stream.previewing(
                lambda: self._status(entry, since), work.buttons_meanwhile()
            ):
                await entry.turn.wait()
                work.stream.hurry()
                outcome = await persistently(work.write)
            await persistently(lambda: self._store(work, dict(outcome)))

    async def _store(self, work: Work, outcome: Json) -> None:
        async with self._shop.database.begin() as session:
            stored = await session.get_one(Job, work.job.id)
            if stored.state == JobState.WAITING:  # a commit that seemed to fail may have held
                await work.record(session, outcome)
                stored.state, stored.outcome = JobState.WRITTEN, outcome
            work.job.outcome = stored.outcome

    def _status(self, entry: _Entry, since: float) -> Text | None:
        if entry.work.preview or time.monotonic() - since < _PATIENCE_SECONDS:
            return entry.work.preview
        if not entry.ticket.admitted and entry.ticket in self._tickets:
            position = self._turnstile.position(entry.ticket)
            entry.work.stream.glance = min(20.0, 1 + position / 5)
            return styled(_("You are number {number} in the queue", number=position), "italic")
        return (
            None if self._shop.engine.ready.is_set() else styled(_("Waking the model up"), "italic")
        )

    async def _close(self, job: Job) -> None:
        emptied = {"state": JobState.DELIVERED, "details": {}, "outcome": {}}
        async with self._shop.database.begin() as session:
            await session.execute(update(Job).where(Job.id == job.id).values(emptied))
