"""What the conformance tests are written with."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, TypeVar
from unittest import SkipTest

from treadle.agents.agent import Agent
from treadle.agents.functions.builtins import ask_user
from treadle.agents.functions.tools import tool
from treadle.errors import OutcomeUnknown, TaskExecutionError
from treadle.execution import events as ev
from treadle.execution.messages import ToolRequest
from treadle.execution.requests import Reply, Request
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.runtime.engine import Engine
from treadle.stores.base import Store
from treadle.stores.batches import Batch, batch_of
from treadle.testing.scripted import ScriptedModel

T = TypeVar("T")

RACERS = 4
PATIENCE = 30  # seconds; only a store that fails waits this long


class Harness:
    shared = True
    """Whether several objects can have the same store open."""

    def connect(self) -> Store:
        """A new object on this test's store, as another process has. The suite closes it."""
        raise NotImplementedError("Supply connect(), which opens the store under test.")

    def kill(self, store: Store) -> None:
        """Make it as if the process of `store` had died or hung, releasing nothing.

        Return once others may take over what it owns: with a lease, expire that.
        """
        raise NotImplementedError("Supply kill(store), which ends an owner without a release.")

    @cached_property
    def _opened(self) -> ExitStack:
        return ExitStack()

    def teardown_method(self) -> None:
        self._opened.close()

    @cached_property
    def store(self) -> Store:
        return self._opened.enter_context(self.connect())

    def _other(self) -> Store:
        return self._opened.enter_context(self.connect()) if self.shared else self.store

    def _separate(self) -> Store:
        if not self.shared:
            raise SkipTest("Only one object can reach this store.")
        return self._other()

    def _saved(self, id: str = "a", input: str = "pay", **fields: Any) -> TaskExecution:
        """An execution that has run as far as it goes, and was then saved."""
        execution = driven(id, input, **fields)
        self.store.save(execution)
        return execution

    def _pending(self, id: str = "a", **fields: Any) -> TaskExecution:
        execution = TaskExecution.from_task("pay", "clerk", id=id, **fields)
        self.store.save(execution)
        return execution

    def _race(self, work: Callable[[Store, int], T]) -> list[T]:
        """Run `work` in several threads at once. Two of them have one store object."""
        stores = [self.store, self.store, *(self._other() for _ in range(RACERS - 2))]
        barrier = threading.Barrier(RACERS, timeout=PATIENCE)

        def run(number: int) -> T:
            barrier.wait()
            return work(stores[number], number)

        with ThreadPoolExecutor(RACERS) as pool:
            return list(pool.map(run, range(RACERS)))


@contextmanager
def raises(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{kind.__name__} was not raised.")


def refusal(store: Store, batch: Batch) -> type[TaskExecutionError] | None:
    (found,) = store.append([batch])
    return None if found is None else type(found)


def creation(id: str = "a", **ownership: Any) -> Batch:
    return batch_of(
        replica_of(TaskExecution.from_task("pay", "clerk", id=id)).state, 0, **ownership
    )


def addition(id: str = "a", after: int = 1, count: int = 1, **ownership: Any) -> Batch:
    """Events that may stand anywhere in a log, and that no other batch has."""
    execution = TaskExecution.from_task("pay", id=id)
    for number in range(after + count - 1):
        execution.set_limits(
            max_tokens=hash((replica_of(execution).state.created.key, number)) % 10**9
        )
    return Batch(id, after, batch_of(replica_of(execution).state, max(after, 1)).lines, **ownership)


def ids(rows: Sequence[Any]) -> list[str]:
    return [row.id for row in rows]


@tool(approval=True)
async def pay() -> str:
    """Waits for approval."""
    return "paid"


@tool(approval=True, approval_timeout=3600)
async def hurry() -> str:
    """Waits for approval, for an hour."""
    return "paid"


async def lose() -> str:
    """Ends in doubt."""
    raise OutcomeUnknown("No reply.")


async def look() -> str:
    """Just runs."""
    return "seen"


def _reply(request: Request) -> Reply:
    """Calls the tools that the input names, and then answers."""
    if request.turn:
        return Reply("Done.")
    names = request.messages[0].text.split()
    return Reply(
        tool_calls=[ToolRequest(n, {"question": "Who?"} if n == "ask_user" else {}) for n in names]
    )


def engine(store: Store | None = None) -> Engine:
    tools: list[Any] = [pay, hurry, lose, look, ask_user]
    return Engine([Agent("clerk", ScriptedModel(_reply), tools=tools)], store)


def driven(id: str, input: str, **fields: Any) -> TaskExecution:
    return TaskExecution.from_events(engine().run_sync(input, id=id, **fields).events)


def inside_a_tool(id: str, epoch: int) -> Batch:
    """Creates and claims an execution whose driver has just started a tool."""
    whole = driven(id, "look")
    started = next(event.seq for event in whole.events if isinstance(event, ev.CallStarted))
    return batch_of(replica_of(whole.at(started)).state, 0, epoch, claim=True)
