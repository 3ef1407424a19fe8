"""`resume --all`: drives every execution that can run, and lifts only the halts named."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from typing import Any

import anyio

from treadle import (
    Engine,
    Status,
    Store,
    TaskBusyError,
    TaskConflictError,
    TaskNotFoundError,
    TreadleError,
    UnreadableLogError,
)
from treadle.os_threads import result_of, start_daemon
from treadle_tools.cli.arguments.stores import store_of
from treadle_tools.cli.display import report
from treadle_tools.cli.display.execution_json import execution_json
from treadle_tools.cli.display.hints import Hints
from treadle_tools.cli.drive.driving import PAUSING
from treadle_tools.cli.errors import ERROR, HALTED, OK, failure_json
from treadle_tools.cli.output import id_and_tenant, id_json, named, print_json, say, warn
from treadle_tools.cli.process import on_stop

AT_ONCE = 8


def wake_all(
    engine: Engine,
    hints: Hints,
    *,
    json: bool,
    halted: str | None,
    tenant: str | None,
    filters: dict[str, Any],
) -> int:
    store, waker = store_of(engine), _Waker(engine, hints, quiet=json)
    is_chosen = _chosen_by(store, tenant, filters)
    lifted = _lift(store, halted, tenant, is_chosen) if halted else []
    if halted and not json:
        say(f"Halts lifted ({halted}): {len(lifted):,}.")
    with on_stop(waker.interrupt), redirect_stdout(sys.stderr):
        queues = _queues(store, lifted, is_chosen)
        result_of(start_daemon(lambda: anyio.run(waker.run, queues)))
    rows = waker.rows
    if json:
        print_json(rows)
    elif not rows and not waker.interrupts:
        which = "execution that matches" if filters else "execution"
        say(f"Nothing can run: every {which} has finished or halted.")
    if any("error" in row for row in rows):
        return ERROR
    unfinished = any(row["status"] != Status.COMPLETED and "busy" not in row for row in rows)
    return HALTED if unfinished or waker.interrupts else OK


def _chosen_by(store: Store, tenant: str | None, filters: dict[str, Any]) -> Callable[[str], bool]:
    """Tests an address. The filters are applied now, since lifting a halt changes what matches."""
    if not filters:
        return lambda address: tenant in (None, id_and_tenant(address)[1])
    return {row.address for row in store.scan(**filters, tenant=tenant)}.__contains__


def _lift(
    store: Store, reason: str, tenant: str | None, is_chosen: Callable[[str], bool]
) -> list[str]:
    """Lift the halts, and give those addresses. Each is saved, so a worker may take it up too."""
    lifted = []
    for row in store.scan(halt_reason=reason, oldest_first=True, tenant=tenant):
        if not is_chosen(row.address):
            continue
        try:
            execution = store.load(row.address)
            if execution.halt_reason == reason:  # else somebody has been quicker
                execution.request_resume()
                store.save(execution)
                lifted.append(row.address)
        except (TaskConflictError, TaskNotFoundError, UnreadableLogError) as error:
            warn(f"{named(row.address)}: its halt was not lifted. {error}")
    return lifted


def _queues(store: Store, lifted: list[str], is_chosen: Callable[[str], bool]) -> list[list[str]]:
    """The addresses to wake. Those of one session share a queue, oldest first."""
    ids = {*lifted, *(each.id for each in store.wake_ups(abandoned=False))}
    # Waking one that is running takes it over if its process has died, and else reports it as busy.
    ids.update(row.address for row in store.scan(status=Status.RUNNING))
    found = filter(None, (store.find(id) for id in ids if is_chosen(id)))
    queues: dict[tuple[str | None, ...], list[str]] = {}
    for row in sorted(found, key=lambda row: (row.created_at, row.id)):
        key = row.tenant, row.session_id, None if row.session_id else row.id
        queues.setdefault(key, []).append(row.address)
    return list(queues.values())


class _Waker:
    """Wakes executions a few at a time. One Ctrl-C pauses them, and a second stops at once."""

    def __init__(self, engine: Engine, hints: Hints, *, quiet: bool) -> None:
        self._engine, self._hints, self._quiet, self._out = engine, hints, quiet, sys.stdout
        self._driving: set[str] = set()
        self.rows: list[dict[str, Any]] = []
        self.interrupts = 0

    def interrupt(self, *_: object) -> None:
        self.interrupts += 1

    async def run(self, queues: list[list[str]]) -> None:
        shared = iter(queues)
        async with anyio.create_task_group() as group:
            group.start_soon(self._heed_interrupts, group.cancel_scope)
            async with anyio.create_task_group() as workers:
                for _ in range(AT_ONCE):
                    workers.start_soon(self._work, shared)
            group.cancel_scope.cancel()

    async def _heed_interrupts(self, scope: anyio.CancelScope) -> None:
        while not self.interrupts:
            await anyio.sleep(0.05)
        for id in list(self._driving):
            with suppress(TreadleError):  # it has just ended
                execution = await self._engine.load(id)
                execution.halt(detail="Interrupted.")
                await self._engine.save(execution)
        warn(PAUSING)
        while self.interrupts < 2:
            await anyio.sleep(0.05)
        scope.cancel()

    async def _work(self, queues: Iterator[list[str]]) -> None:
        for queue in queues:
            for id in queue:
                if self.interrupts:
                    return
                self._driving.add(id)
                row, words = await self._wake(id)
                self._driving.discard(id)
                self.rows.append(row)
                if not self._quiet:
                    say(f"{named(id)}: {words}", file=self._out)

    async def _wake(self, id: str) -> tuple[dict[str, Any], str]:
        try:
            execution = await self._engine.wake(id)
        except TaskBusyError:
            busy = {**id_json(id), "status": Status.RUNNING, "busy": True}
            return busy, "another process drives it"
        except TreadleError as error:
            return {**id_json(id), **failure_json(error)}, f"cannot run. {error}"
        words = report.status_of(execution)
        if not execution.summary.finished:
            words += f". See: {self._hints.command('show', id)}"
        return execution_json(execution, self._hints), words
