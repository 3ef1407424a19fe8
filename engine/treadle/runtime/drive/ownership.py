"""One drive's ownership of a stored execution, from its claim to its release.

- The first append is the claim, and the last gives ownership up, so neither costs a commit.
- A claim that fails leaves the execution as it was given: what was planned is taken back.
- An append can commit and still raise, so the log is read before one is believed to have failed.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio

from treadle.errors import TaskBusyError, TaskExecutionError, TaskNotFoundError, TreadleError
from treadle.execution import events as ev
from treadle.execution.changing.replica import News, Owner, Replica
from treadle.runtime.drive.async_store import AsyncStore, Watcher
from treadle.runtime.drive.store_threads import Commit
from treadle.runtime.loops import thread_safe_caller
from treadle.stores import saving
from treadle.stores.base import Store
from treadle.stores.batches import Batch, HeadMovedError, batch_of, items_of, new_epoch, probe


class Ownership:
    """Commits for one driver. `once_claimed` is called as soon as the claim is known to hold."""

    def __init__(self, store: AsyncStore, replica: Replica) -> None:
        self.store, self._replica, self._epoch = store, replica, new_epoch()
        self._call_soon = thread_safe_caller()
        self._claim: Batch | None = None
        self._released = False
        self.is_claiming = True
        self.once_claimed: Callable[[], object] | None = None
        self.refused = False  # the claim has failed

    def begin(self, driver: Owner, on_head: Watcher, on_news: Callable[[], None]) -> None:
        """`on_news` is called whenever others' decisions have been taken in."""
        self._driver, self._on_head, self._on_news = driver, on_head, on_news
        self._given = len(self._replica.state.events)
        self.store.watch(self._replica.id, on_head)

    async def commit(self, releasing: bool) -> bool:
        """Append what is unsaved. False if the log had moved, and what was planned is dropped."""
        replica = self._replica
        last = replica.state.events[-1]
        if last.seq == replica.saved and not (releasing or self.is_claiming):
            return True
        batch = batch_of(replica.state, replica.saved, self._epoch, self.is_claiming, releasing)
        self._claim = batch if self.is_claiming else None
        state = replica.state
        commit = Commit(state.created.time, state.events[batch.after :], batch.summary)
        try:
            await self.store.append(batch, self._call_soon, commit)
        except TaskExecutionError as error:
            if not self.is_claiming:
                return await self._recover(batch, last, error)
            self._released = isinstance(error, TaskBusyError | TaskNotFoundError)
            if self._released or not await self._ask_if_claimed():
                self._take_back()
                raise
        replica.confirm(last.seq, self.store.blocking.location)
        self._released = releasing
        if self.is_claiming:
            self.is_claiming = False
            if self.once_claimed:
                self.once_claimed()
        return True

    async def catch_up(self) -> None:
        """Take in the decisions that others have saved. Raises if another driver has written."""
        replica, position = self._replica, self._replica.position()
        news = await self.store.read(lambda store: saving.fetch(store, position))
        saving.require_only_decisions(replica.id, news.events, replica.state.events[news.after :])
        replica.learn(news, self._driver)
        self._on_news()

    async def end(self, is_replaced: bool) -> None:
        """Save the end of a drive that was cut off, and give up ownership.

        The store's thread does so with a copy, and so finishes even if we are cancelled again.
        """
        replica = self._replica
        self.store.unwatch(replica.id, self._on_head)
        if self._released or is_replaced:
            return
        unsure = self.is_claiming and not self.refused
        if unsure and self.once_claimed:
            self.once_claimed()
        offer = None if self.refused else saving.offer(replica, self._driver, self._epoch)
        with anyio.CancelScope(shield=True), suppress(TreadleError):  # the first error says more
            if news := await self.store.write(
                partial(self._let_go, offer, unsure), only=replica.id
            ):
                replica.learn(news, self._driver)
            elif unsure:
                self._take_back()

    def _let_go(self, offer: saving.Offer | None, unsure: bool, store: Store) -> News | None:
        """On the store's thread. It gives nothing if the claim had failed."""
        try:
            if offer and (not unsure or self._was_claimed(store)):
                return saving.exchange(store, offer)[0]
            return None
        finally:
            store.release(self._replica.id, self._epoch)

    async def _recover(self, batch: Batch, last: ev.Event, error: TaskExecutionError) -> bool:
        """As `commit`, after an append has raised. The log says whether it was committed."""
        replica, has_moved = self._replica, isinstance(error, HeadMovedError)
        try:
            await self.catch_up()
        except TaskExecutionError as second:
            raise (second if has_moved else error) from error.__cause__
        if items_of(batch) and replica.state.events[last.seq - 1 : replica.saved][:1] == [last]:
            self._released = batch.release and not has_moved
            return True
        replica.drop_plans()
        if has_moved:
            return False
        raise error

    async def _ask_if_claimed(self) -> bool:
        with suppress(TaskExecutionError):
            return await self.store.write(self._was_claimed)
        return False

    def _was_claimed(self, store: Store) -> bool:
        with suppress(TaskExecutionError):
            if (claim := self._claim) and claim.lines:
                if store.read(claim.id, claim.after)[: len(claim.lines)] != claim.lines:
                    return False
                # On a coarse clock a rival's lines can equal ours, so ask the fence as well.
                return claim.release or isinstance(
                    store.append([probe(claim.id, self._epoch)])[0], HeadMovedError
                )
        return False

    def _take_back(self) -> None:
        self.refused = True
        self._replica.rewind(self._given)
