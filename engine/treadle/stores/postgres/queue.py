"""Runs Procrastinate's worker over the wake-ups that queue.sql describes.

- A worker is alive for as long as its lease is, for its jobs and its executions alike.
- Its heartbeat renews the lease and sweeps. That needs no free slot.
- While it has a free slot it polls, for executions whose time has come and for jobs of which no
  notice reached it, as none does through a pooler.
- Tenants take turns: a free slot goes to the one that holds the fewest of this worker's.
- It ends only jobs that are still its own, so one that thaws leaves its successor's alone.
- No failure of the database ends it: the next heartbeat puts right what was lost.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from procrastinate import App, JobContext
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager

from treadle.errors import StoreError
from treadle.execution.data.addresses import SEPARATOR, Address
from treadle.slots import Slots
from treadle.stores.postgres.connector import Connector
from treadle.stores.postgres.database import Database
from treadle.stores.postgres.lease import Lease

# Shares of the takeover time. A dead worker's job waits for one of each, at the worst.
_LEASE, _BEAT, _POLL = 10 / 15, 2 / 15, 1 / 15
LONGEST_POLL_SECONDS = 0.5
_DAY = 24 * 3600

_FETCH = (
    "SELECT * FROM treadle_fetch_job("
    "%(worker)s, %(latest)s, %(holders)s::text[], %(welcome)s::text[])"
)
_OURS = "WHERE id = %(id)s AND worker_id = %(worker)s AND status = 'doing'"
_DELETE = f"DELETE FROM procrastinate_jobs {_OURS}"
_PUT_BACK = (
    "UPDATE procrastinate_jobs SET status = 'todo', lock = NULL,"
    f" scheduled_at = now() + make_interval(secs => %(delay)s) {_OURS}"
)

log = logging.getLogger("treadle.worker")


async def consume(
    database: Database,
    lease: Lease,
    wake: Callable[[str, int], Awaitable[bool]],
    stop: asyncio.Event,
    concurrency: int,
    takeover: float,
) -> None:
    connector = Connector(database)
    app = App(connector=connector)
    jobs = app.job_manager = _Jobs(connector, lease, stop, takeover, Slots(concurrency))

    @app.task(name="treadle.wake", queue="treadle", pass_context=True)
    async def _(context: JobContext, id: str) -> None:
        if not await wake(Address.stored(id), context.job.attempts):
            jobs.unfinished.add(context.job.id)

    # Procrastinate's own shutdown stops the heartbeat first, so it comes only after the drain.
    worker = asyncio.create_task(
        app.run_worker_async(
            queues=["treadle"],
            concurrency=concurrency,
            install_signal_handlers=False,
            shutdown_graceful_timeout=0,
            update_heartbeat_interval=takeover * _BEAT,
            fetch_job_polling_interval=jobs.poll_seconds,
            abort_job_polling_interval=_DAY,
            stalled_worker_timeout=_DAY,
        )
    )
    drained = asyncio.create_task(jobs.drained())
    try:
        await asyncio.wait([worker, drained], return_when=asyncio.FIRST_COMPLETED)
    finally:
        worker.cancel()
        drained.cancel()
        await asyncio.wait([worker, drained])
        await connector.close_async()
    if not worker.cancelled():
        worker.result()


class _Jobs(JobManager):
    """Fetches, ends and watches jobs by the rules at the top of this file."""

    connector: Connector

    def __init__(
        self, connector: Connector, lease: Lease, stop: asyncio.Event, takeover: float, slots: Slots
    ) -> None:
        super().__init__(connector)
        self._lease, self._stop, self._takeover = lease, stop, takeover
        self._slots, self._latest_tenant = slots, ""
        self._on_notification: Any = None
        self._held: set[int | None] = set()
        self.unfinished: set[int | None] = set()
        self._fetching = asyncio.Lock()  # while it is free, `_held` has every job that we know of
        self._finishing = asyncio.Semaphore(2)  # which leaves a thread for the heartbeat
        self._was_away = False
        self._sweep_from = self._next_poll = 0.0
        self.poll_seconds = min(takeover * _POLL, LONGEST_POLL_SECONDS)

    async def drained(self) -> None:
        await self._stop.wait()
        while self._held or self._fetching.locked():
            await asyncio.sleep(0.02)

    async def register_worker(self) -> int:
        worker_id = await super().register_worker()
        await self.update_heartbeat(worker_id)
        return worker_id

    async def unregister_worker(self, worker_id: int) -> None:
        with suppress(StoreError):
            await super().unregister_worker(worker_id)

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        heard = None
        # Procrastinate forgets a notice that comes while it finds the queue empty.
        while heard != self.connector.heard and not (self._stop.is_set() or self._was_away):
            heard = self.connector.heard
            async with self._fetching:
                with suppress(StoreError):  # the heartbeat reports it
                    await self._queue_what_is_due()
                    if job := await self._fetch_in_turn(worker_id):
                        return job
        return None

    async def _fetch_in_turn(self, worker_id: int) -> Job | None:
        holders = sorted(self._slots.held, key=self._slots.held.__getitem__)
        rows = await self.connector.execute_query_all_async(
            _FETCH,
            worker=worker_id,
            latest=self._latest_tenant,
            holders=holders,
            welcome=[tenant for tenant in holders if self._slots.room_for(tenant)],
        )
        if not rows:
            return None
        job = Job.from_row(rows[0])
        self._held.add(job.id)
        self._latest_tenant = _tenant_of(job)
        self._slots.take(self._latest_tenant)
        return job

    async def listen_for_jobs(self, *, on_notification: Any, **options: Any) -> None:
        self._on_notification = on_notification
        await super().listen_for_jobs(on_notification=on_notification, **options)

    async def _give_back_slot(self, job: Job) -> None:
        """Procrastinate took a tenant at its share for an empty queue, and must look again."""
        was_held_back = not all(map(self._slots.room_for, self._slots.held))
        self._slots.give_back(_tenant_of(job))
        if was_held_back and self._on_notification:
            self.connector.heard += 1
            await self._on_notification(channel="", notification={"type": "job_inserted"})

    async def _queue_what_is_due(self) -> None:
        if (now := time.monotonic()) >= self._next_poll:
            self._next_poll = now + self.poll_seconds / 2
            await self.connector.execute_query_async("SELECT treadle_wake_due()")

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        is_done = status is Status.SUCCEEDED and job.id not in self.unfinished
        delay = 0 if status is Status.ABORTED else self._takeover
        async with self._finishing:
            with suppress(StoreError):
                if not self._was_away:
                    await self.connector.execute_query_async(
                        _DELETE if is_done else _PUT_BACK,
                        id=job.id,
                        worker=job.worker_id,
                        delay=delay,
                    )
        self.unfinished.discard(job.id)
        self._held.discard(job.id)
        await self._give_back_slot(job)

    async def update_heartbeat(self, worker_id: int) -> None:
        try:
            await self._beat(worker_id)
            if time.monotonic() >= self._sweep_from:
                found = await self.connector.execute_query_one_async(
                    "SELECT treadle_sweep(%(token)s) AS n", token=self._lease.token
                )
                if found["n"]:
                    log.warning("A worker has gone silent. Executions handed on: %d.", found["n"])
        except StoreError as error:
            if not self._was_away:
                log.warning("Waiting for the database. %s", error)
            self._was_away = True

    async def _beat(self, worker_id: int) -> None:
        seconds = self._takeover * _LEASE
        await self.connector.in_thread(lambda: self._lease.renew(seconds, worker_id))
        async with self._fetching:
            await self.connector.execute_query_async(
                "SELECT treadle_beat(%(worker)s, %(held)s)", worker=worker_id, held=[*self._held]
            )
        if self._was_away:
            log.warning("The database is back.")
            # The others may have been cut off too. They get the time to say that they live.
            self._was_away, self._sweep_from = False, time.monotonic() + seconds / 2


def _tenant_of(job: Job) -> str:
    return str(job.task_kwargs.get("id")).partition(SEPARATOR)[2]
