"""Delivers a store's notices, beside any number of other processes that do.

Each receiver has its own rows in the outbox, its own loop and its own threads, so one that is slow
or dead holds up nothing else. A notice leaves the outbox only after its receiver has taken it.
"""

from __future__ import annotations

import inspect
import logging
import math
import random
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from treadle import DefinitionError, Engine, Notice, StoreError, Webhook
from treadle.os_threads import in_thread
from treadle.stores.outbox import Claim, Outbox
from treadle.webhooks import WebhookError
from treadle_tools.worker.waker import store_of

Receiver = Callable[[Notice], object]

AT_ONCE = 8  # deliveries to one receiver, from one process
POLL_SECONDS = 0.5
DELIVERY_SECONDS = 20.0
CLAIM_SECONDS = 25.0  # longer than a delivery. What a dead process held waits this long
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1.0, 300.0
GRACE_SECONDS = 2.0  # for deliveries under way at shutdown
_QUIET_SECONDS = 60  # between warnings of one receiver
_DOWN_AFTER = 16  # failures in a row, after which a receiver's backlog is tried slowly

log = logging.getLogger("treadle.notices")


class Notifier:
    """Tells `receivers` of what happens in the engine's store, while `running()` is entered."""

    def __init__(self, engine: Engine, receivers: Iterable[Receiver]) -> None:
        self._engine, self._receivers = engine, _by_name(receivers)
        self._is_running = False

    @property
    def should_start(self) -> bool:
        return bool(self._receivers) and not self._is_running

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if not self.should_start:
            yield
            return
        deliverers, failure = self._register(), None
        self._is_running = True
        try:
            async with anyio.create_task_group() as group:
                for each in deliverers:
                    group.start_soon(each.run)
                try:
                    yield
                except Exception as error:  # noqa: BLE001 - the group would wrap it in a group
                    failure = error
                for each in deliverers:
                    each.stop()
        finally:
            self._is_running = False
        if failure:
            raise failure

    def _register(self) -> list[_Deliverer]:
        """Write the list of receivers to the store.

        This blocks the event loop on purpose. An execution that halted on that loop before the
        list was written would get no notice.
        """
        outbox = Outbox.of(store := store_of(self._engine))
        if outbox is None:
            raise DefinitionError(
                f"{type(store).__name__} keeps no notices. notify needs SQLite or PostgreSQL."
            )
        numbers = outbox.set_receivers(list(self._receivers))
        return [
            _Deliverer(outbox, number, name, receiver)
            for number, (name, receiver) in zip(numbers, self._receivers.items(), strict=True)
        ]


class _Deliverer:
    """Claims one receiver's notices, hands them over, and records how that went."""

    def __init__(self, outbox: Outbox, number: int, name: str, receiver: Receiver) -> None:
        self._outbox, self._number, self._name, self._receiver = outbox, number, name, receiver
        self._under_way = self._failures_in_a_row = 0
        self._delivered: list[Claim] = []
        self._put_back: list[tuple[Claim, float, str | None]] = []
        self._one_ended = anyio.Event()
        self._claiming = anyio.CancelScope()
        self._thread = anyio.CapacityLimiter(1)
        self._store_was_away, self._next_warning = False, -math.inf

    def stop(self) -> None:
        self._claiming.cancel()

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as deliveries:
                with self._claiming:
                    while True:
                        await self._round(deliveries)
                deliveries.cancel_scope.deadline = anyio.current_time() + GRACE_SECONDS
        finally:
            with anyio.CancelScope(shield=True):
                await self._settle_and_claim(0)

    async def _round(self, deliveries: TaskGroup) -> None:
        self._one_ended = anyio.Event()
        for claim in await self._settle_and_claim(AT_ONCE - self._under_way):
            self._under_way += 1
            deliveries.start_soon(self._deliver, claim)
        with anyio.move_on_after(POLL_SECONDS):
            await self._one_ended.wait()
        if self._failures_in_a_row >= _DOWN_AFTER:
            await anyio.sleep(FIRST_RETRY_SECONDS)

    async def _settle_and_claim(self, wanted: int) -> list[Claim]:
        """Record outcomes and claim more. If the store fails, the claims lapse and come again."""
        delivered, put_back = self._delivered, self._put_back
        self._delivered, self._put_back = [], []

        def exchange() -> list[Claim]:
            if delivered or put_back:
                self._outbox.settle(delivered, put_back)
            return self._outbox.claim(self._number, wanted, CLAIM_SECONDS) if wanted > 0 else []

        try:
            with anyio.CancelScope(shield=True):
                claims = await anyio.to_thread.run_sync(exchange, limiter=self._thread)
        except StoreError as error:
            if not self._store_was_away:
                log.warning("Notices for %s wait for the store. %s", self._name, error)
            self._store_was_away = True
            return []
        self._store_was_away = False
        return claims

    async def _deliver(self, claim: Claim) -> None:
        try:
            with anyio.fail_after(DELIVERY_SECONDS):
                await _tell(self._receiver, claim.notice)
        except BaseException as error:  # a receiver may exit, or leak another task's cancellation
            is_cut_off = anyio.current_effective_deadline() == -math.inf
            if is_cut_off or isinstance(error, KeyboardInterrupt | GeneratorExit):
                self._put_back.append((claim, 0, None))  # so the next process need not wait
                raise
            self._failed(claim, error)
        else:
            self._delivered.append(claim)
            self._failures_in_a_row = 0
        finally:
            self._under_way -= 1
            self._one_ended.set()

    def _failed(self, claim: Claim, error: BaseException) -> None:
        """The app's own errors may quote its secrets, so only their type is stored."""
        is_ours = isinstance(error, WebhookError)
        why = str(error) if is_ours else f"It raised {type(error).__name__}."
        self._put_back.append((claim, retry_seconds(claim.failures), why))
        self._failures_in_a_row += 1
        if anyio.current_time() >= self._next_warning:
            self._next_warning = anyio.current_time() + _QUIET_SECONDS
            log.warning(
                "A notice of execution %r for %s will be tried again. %s",
                *(claim.notice.address, self._name, why),
                exc_info=None if is_ours else error,
            )


def retry_seconds(earlier_failures: int) -> float:
    doubled = FIRST_RETRY_SECONDS * 2.0 ** min(earlier_failures, 30)
    return min(doubled, LONGEST_RETRY_SECONDS) * random.uniform(0.5, 1)


async def _tell(receiver: Receiver, notice: Notice) -> None:
    is_async = isinstance(receiver, Webhook) or inspect.iscoroutinefunction(receiver)
    result = receiver(notice) if is_async else await in_thread(receiver, notice)
    if inspect.isawaitable(result):
        await result


def _by_name(receivers: Iterable[Receiver]) -> dict[str, Receiver]:
    """Names that are the same in every process, and that the store may show."""
    if isinstance(receivers, str) or not isinstance(receivers, Iterable):
        raise DefinitionError("notify must be a list, such as [Webhook(url, secret)].")
    named, seen = {}, Counter[str]()
    for receiver in receivers:
        if not callable(receiver):
            raise DefinitionError(
                "notify takes functions of a Notice, and Webhook(url, secret), "
                f"not a {type(receiver).__name__}."
            )
        seen[name := _name_of(receiver)] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = receiver
    return named


def _name_of(receiver: Receiver) -> str:
    if isinstance(receiver, partial):
        return _name_of(receiver.func)
    if isinstance(receiver, Webhook):
        return repr(receiver)
    return getattr(receiver, "__qualname__", type(receiver).__qualname__)
