"""`Engine`: runs executions with a team of agents.

The driver, stores, streams, blocking calls and `verify` are imported by the programs that use them.
"""

from __future__ import annotations

import builtins
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from treadle.agents.agent import Agent
from treadle.agents.checks import Check
from treadle.errors import TaskBusyError, TaskNotFoundError
from treadle.execution.changing.creation import Arguments, Input
from treadle.execution.data.addresses import Address, checked_tenant
from treadle.execution.data.output_type import Output
from treadle.execution.events import AnyEvent, Event
from treadle.execution.limits import Limits
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.execution.status import Status
from treadle.execution.task_execution import NO_RESULT, TaskExecution, replica_of
from treadle.runtime import drive
from treadle.runtime.drive.options import (
    DriveOptions,
    EngineOptions,
    ObstacleOptions,
    RunOptions,
    TaskOptions,
    VerifyOptions,
    check_keywords,
)

if TYPE_CHECKING:
    from treadle.models.base import Model
    from treadle.models.prices import Price
    from treadle.models.rates import Rate
    from treadle.runtime.drive.readiness import Obstacle
    from treadle.runtime.following import Follower
    from treadle.runtime.replay.backtest import BacktestReport
    from treadle.runtime.replay.rehearse import Rehearsal
    from treadle.runtime.replay.verify import VerifyReport
    from treadle.runtime.streams import Stream, StreamItem, SyncStream
    from treadle.stores.base import Store
    from treadle.stores.erasing.eraser import Erasure
    from treadle.stores.opening import StoreLike
    from treadle.stores.queries import CallFilters, ListFilters, Page

T = TypeVar("T")


class Engine:
    """Runs executions. One engine serves any number at once, on asyncio or trio.

    Args:
        agents: The entry agents; the first is the default. Their delegates and transfers are
            found from them. A wrong definition raises `DefinitionError` here.
        store: A SQLite file's path, a URL or a `Store`. Without one, the caller keeps executions.
        deps: What tools get as `ctx.deps`, or a function of the execution that gives it.
        secure_context: Secrets for `ctx.secure_context`, or a function of the execution.
        on_event: Functions of `(event)` or `(event, execution)`, called after each commit.
        model: Replaces every agent's model.
        checks: Run for every agent, before its own.
        prices: By model name. Other prices come from genai-prices.
        rates: By model name. All of the engine's executions share each one.
        tracing: Emit OpenTelemetry spans; as `"content"`, with messages, arguments and results.
        log_instructions: Whether logs hold the agents' instructions, for `request_at` and diffs.
    """

    def __init__(
        self,
        agents: Agent | Iterable[Agent],
        store: StoreLike | None = None,
        *,
        deps: Any = None,
        secure_context: Mapping[str, Any] | Callable[[TaskExecution], Any] | None = None,
        on_event: Callable[..., object] | Iterable[Callable[..., object]] = (),
        model: Model | str | None = None,
        checks: Sequence[Check] = (),
        prices: Mapping[str, Price] | None = None,
        rates: Mapping[str, Rate] | None = None,
        tracing: bool | Literal["content"] = False,
        log_instructions: bool = True,
    ) -> None:
        options = EngineOptions(
            store=store,
            deps=deps,
            secure_context=secure_context,
            on_event=on_event,
            model=model,
            checks=checks,
            prices=prices,
            rates=rates,
            tracing=tracing,
            log_instructions=log_instructions,
        )
        self._resources = drive.Resources(agents, options)
        self._storage = self._resources.storage

    def with_options(self, **changes: Unpack[EngineOptions]) -> Engine:
        """A new engine with the same agents, and these arguments changed.

        Unless `rates` is among them, the two share their rates.
        """
        store = self._storage.store.target if self._storage else None
        options: Any = {**self._resources.options, "store": store, **changes}
        engine = Engine(self.agents, **options)
        if "rates" not in changes:
            engine._resources.pool.throttles = self._resources.pool.throttles
        return engine

    @property
    def agents(self) -> builtins.list[Agent]:
        """The entry agents."""
        team = self._resources.team
        return [team.members[name].agent for name in team.entries]

    @property
    def store(self) -> Store | None:
        """The store, which is opened on first use."""
        return self._storage.store.blocking if self._storage else None

    @property
    def store_location(self) -> str | None:
        """Where the store is, without opening it, and without any password."""
        return self._storage.store.location if self._storage else None

    # Driving

    async def run(
        self,
        input: Input | Arguments,
        agent: str | Agent[Output] | None = None,
        **options: Unpack[RunOptions],
    ) -> TaskExecution[Output]:
        """`TaskExecution.from_task` and `resume` in one, with the keywords of both.

        An `id` that exists with the same input and context continues that execution. For a
        workflow, `input` may be a dict of its arguments.
        """
        return await self._new_request(input, agent, options).run()

    async def resume(
        self, execution: TaskExecution[Output] | str, **options: Unpack[DriveOptions]
    ) -> TaskExecution[Output]:
        """Save the decisions made on the execution, drive it until nothing can run, return it.

        `secure_context` adds to the engine's, `deps` and `model` replace its own, and `checks`
        run before all others. Raises `TaskBusyError` if somebody else drives it.

        `stop` is an event, or anything with `is_set()`, for shutting down. Once it is set nothing
        new starts, what is in flight finishes, and the execution is left pending.
        """
        return await (await self._request(execution, options)).run()

    async def wake(self, id: str, **options: Unpack[DriveOptions]) -> TaskExecution:
        """`resume` for servers and workers: it never lifts a halt, so a spare call is harmless.

        It drives an execution that is pending, has lost its driver, or has reached its
        `wake_at`. One that waits for its session stays pending, and one whose secure context is
        lacking halts as `auth_required`.
        """
        execution = await self.load(id, tenant=options.get("tenant"))
        check_keywords(options, DriveOptions)
        return await drive.DriveRequest(
            self._resources, execution, options, "id", lifts_halts=False
        ).run()

    def stream(
        self,
        input: Input | Arguments | TaskExecution[Output],
        agent: str | Agent[Output] | None = None,
        **options: Unpack[RunOptions],
    ) -> Stream[Output]:
        """`run` an input or `resume` an execution, yielding committed events and text deltas."""
        from treadle.runtime.streams import Stream

        return Stream(lambda: self._any_request(input, agent, options))

    def run_sync(
        self,
        input: Input | Arguments,
        agent: str | Agent[Output] | None = None,
        **options: Unpack[RunOptions],
    ) -> TaskExecution[Output]:
        """`run`, blocking. Ctrl-C pauses the execution before it is raised."""
        request = self._new_request(input, agent, options)
        return _wait_for(request.run, request.pause)

    def resume_sync(
        self, execution: TaskExecution[Output] | str, **options: Unpack[DriveOptions]
    ) -> TaskExecution[Output]:
        """`resume`, blocking. Ctrl-C pauses the execution before it is raised."""
        request = _wait_for(lambda: self._request(execution, options))
        return _wait_for(request.run, request.pause)

    def stream_sync(
        self,
        input: Input | Arguments | TaskExecution[Output],
        agent: str | Agent[Output] | None = None,
        **options: Unpack[RunOptions],
    ) -> SyncStream[Output]:
        """`stream`, blocking."""
        from treadle.runtime.streams import SyncStream

        return SyncStream(lambda: self._any_request(input, agent, options))

    @overload
    def follow(
        self,
        id: str,
        after: int = 0,
        *,
        through_halts: bool = False,
        deltas: Literal[False] = False,
        tenant: str | None = None,
    ) -> AsyncIterator[AnyEvent]: ...

    @overload
    def follow(
        self,
        id: str,
        after: int = 0,
        *,
        through_halts: bool = False,
        deltas: bool,
        tenant: str | None = None,
    ) -> AsyncIterator[StreamItem]: ...

    def follow(
        self,
        id: str,
        after: int = 0,
        *,
        through_halts: bool = False,
        deltas: bool = False,
        tenant: str | None = None,
    ) -> AsyncIterator[Event | StreamItem]:
        """The stored events after `after`, as they come, whoever drives.

        It ends at a halt or, with `through_halts`, only when the execution has finished. With
        `deltas` it also yields what `stream` does, and the call itself tells drivers so: make it
        before `submit`, and the first reply is streamed too.
        """
        from treadle.runtime.following import follow

        store = self._resources.require_storage().store
        return follow(store, Address.of(id, tenant), after, through_halts, deltas)

    def _following(
        self, id: str, after: int, deltas: bool
    ) -> AbstractAsyncContextManager[Follower]:
        """`follow` for a server, which must know how the log stands before it answers."""
        from treadle.runtime.following import following

        return following(self._resources.require_storage().store, id, after, deltas)

    # Storing and deciding

    async def submit(
        self,
        input: Input | Arguments,
        agent: str | Agent[Output] | None = None,
        **options: Unpack[TaskOptions],
    ) -> TaskExecution[Output]:
        """Save a new execution without driving it. The same task again gives the stored one."""
        check_keywords(options, TaskOptions)
        execution = self._resources.new_execution(input, agent, options)
        await self._resources.require_storage().submit(execution)
        return execution

    async def load(self, id: str, *, tenant: str | None = None) -> TaskExecution:
        """The stored execution. Raises `TaskNotFoundError`."""
        return await self._resources.require_storage().load(Address.of(id, tenant))

    async def save(self, execution: TaskExecution) -> None:
        """See `Store.save`."""
        await self._resources.require_storage().save_decisions(execution)

    async def list(self, **filters: Unpack[ListFilters]) -> Page[ExecutionSummary]:
        """See `Store.list`."""
        return await self._read(lambda store: store.list(**filters))

    async def pending_approvals(self, **filters: Unpack[CallFilters]) -> Page[OpenCall]:
        """See `Store.open_calls`."""
        return await self._read(lambda store: store.pending_approvals(**filters))

    async def approve(
        self,
        id: str,
        call_id: str,
        by: str | None = None,
        arguments: Mapping[str, object] | None = None,
        *,
        roles: Iterable[str] = (),
        remember: bool = False,
        tenant: str | None = None,
    ) -> TaskExecution:
        """Load, approve and save. See `TaskExecution.approve`."""
        return await self._decide(
            id, tenant, lambda e: e.approve(call_id, by, arguments, roles=roles, remember=remember)
        )

    async def reject(
        self,
        id: str,
        call_id: str,
        reason: str | None = None,
        by: str | None = None,
        *,
        roles: Iterable[str] = (),
        tenant: str | None = None,
    ) -> TaskExecution:
        """Load, reject and save."""
        return await self._decide(id, tenant, lambda e: e.reject(call_id, reason, by, roles=roles))

    async def forget(
        self, id: str, tool_name: str, *, by: str | None = None, tenant: str | None = None
    ) -> TaskExecution:
        """Load, end a tool's remembered approvals in the whole session, and save."""
        return await self._decide(id, tenant, lambda e: e.forget(tool_name, by=by))

    async def answer(
        self, id: str, call_id: str, text: str, by: str | None = None, *, tenant: str | None = None
    ) -> TaskExecution:
        """Load, answer a question and save."""
        return await self._decide(id, tenant, lambda e: e.answer(call_id, text, by))

    async def resolve(
        self,
        id: str,
        call_id: str,
        result: object = NO_RESULT,
        *,
        error: str | None = None,
        retry: bool = False,
        by: str | None = None,
        tenant: str | None = None,
    ) -> TaskExecution:
        """Load, settle a call in doubt and save. It works straight after a crash too."""
        storage, id = self._resources.require_storage(), Address.of(id, tenant)
        if (await self._read(lambda store: store.summary(id))).status is Status.RUNNING:
            with suppress(TaskBusyError):
                await storage.recover(id)
        return await self._decide(
            id, tenant, lambda e: e.resolve(call_id, result, error=error, retry=retry, by=by)
        )

    async def signal(
        self,
        id: str,
        name: str,
        value: object = None,
        *,
        key: str | None = None,
        by: str | None = None,
        tenant: str | None = None,
    ) -> TaskExecution:
        """Load, record a signal and save. See `TaskExecution.signal`."""
        return await self._decide(id, tenant, lambda e: e.signal(name, value, key=key, by=by))

    async def send(
        self,
        id: str,
        input: Input,
        *,
        interrupt: bool = False,
        key: str | None = None,
        by: str | None = None,
        follow_up: bool = True,
        tenant: str | None = None,
    ) -> TaskExecution:
        """Load, record a user's message and save. See `TaskExecution.send`."""
        return await self._decide(
            id,
            tenant,
            lambda e: e.send(input, interrupt=interrupt, key=key, by=by, follow_up=follow_up),
        )

    async def cancel(self, id: str, *, tenant: str | None = None) -> TaskExecution:
        """Load, end everything for good, and save."""
        return await self._decide(id, tenant, TaskExecution.cancel)

    async def delete(
        self, id: str, *, if_finished: bool = False, tenant: str | None = None
    ) -> None:
        """See `Store.delete`."""
        store, id = self._resources.require_storage().store, Address.of(id, tenant)
        await store.write(lambda store: store.delete(id, if_finished=if_finished))

    async def erase(
        self,
        *ids: str,
        tenant: str | None = None,
        session_id: str | None = None,
        metadata: Mapping[str, object] | None = None,
        force: bool = False,
        dry_run: bool = False,
        vacuum: bool = True,
    ) -> Erasure:
        """See `Store.erase`."""
        stored = self._resources.require_storage().store
        report = await stored.write(
            lambda store: store.erase(
                *ids,
                tenant=tenant,
                session_id=session_id,
                metadata=metadata,
                force=force,
                dry_run=dry_run,
                vacuum=vacuum,
            )
        )
        for id in (*report.erased, *report.rewritten):
            stored.recent.forget(id)
        return report

    async def _decide(
        self, id: str, tenant: str | None, decide: Callable[[TaskExecution], None]
    ) -> TaskExecution:
        return await self._resources.require_storage().decide(Address.of(id, tenant), decide)

    @contextmanager
    def _on_pending(self, wake: Callable[[str], object]) -> Iterator[None]:
        """Tells a worker of what a submit or a decision here makes runnable, from any thread."""
        listeners = self._resources.require_storage().on_pending
        listeners.append(wake)
        try:
            yield
        finally:
            listeners.remove(wake)

    # Comparing a log with today's agents

    async def obstacles(
        self, execution: TaskExecution | str, **options: Unpack[ObstacleOptions]
    ) -> builtins.list[Obstacle]:
        """What a resume with this engine would run into. It writes nothing and calls no model."""
        check_keywords(options, ObstacleOptions)
        given = await self._given(execution, options.get("tenant"))
        env = await self._resources.environment(given, options, options.get("model"))
        return await drive.all_obstacles(env, replica_of(given).state)

    async def verify(
        self,
        execution: TaskExecution | str,
        *,
        after: int = 0,
        keep_going: bool = False,
        **options: Unpack[VerifyOptions],
    ) -> VerifyReport:
        """Whether today's agents would have made the same requests, given what was recorded.

        It calls no model and no tool. Only events after `after` are compared. With `keep_going`,
        it goes on past the first divergence.
        """
        from treadle.runtime.replay.verify import verify

        check_keywords(options, VerifyOptions)
        given = await self._given(execution, options.get("tenant"))
        env = await self._resources.environment(given, options)
        return await verify(env, replica_of(given).state, after, keep_going)

    def verify_sync(
        self,
        execution: TaskExecution | str,
        *,
        after: int = 0,
        keep_going: bool = False,
        **options: Unpack[VerifyOptions],
    ) -> VerifyReport:
        """`verify`, blocking."""
        return _wait_for(
            lambda: self.verify(execution, after=after, keep_going=keep_going, **options)
        )

    async def backtest(
        self,
        executions: Iterable[TaskExecution | str],
        *,
        run_checks: Collection[str] = (),
        **options: Unpack[VerifyOptions],
    ) -> BacktestReport:
        """What today's approval rules say of every recorded call. It calls no model and no tool.

        It holds few logs at a time, so `executions` may be a generator of any length. The checks
        that `run_checks` names are run over the recorded values too.
        """
        from treadle.runtime.replay.backtest import backtest

        check_keywords(options, VerifyOptions)
        return await backtest(self._resources, executions, run_checks, options)

    async def rehearse(
        self,
        execution: TaskExecution | str,
        *,
        live: Collection[str] = (),
        limits: Limits | None = None,
        save_as: str | None = None,
        **options: Unpack[DriveOptions],
    ) -> Rehearsal:
        """Run the recorded input and messages again on today's agents, or on `model`.

        Tool calls get what was recorded of them, and no tool's body runs unless it is in `live`.
        With `save_as`, it is stored under that id as it runs, and the same call again goes on from
        there, so no reply is paid for twice.
        """
        from treadle.runtime.replay.rehearse import rehearse

        check_keywords(options, DriveOptions)
        original = await self._given(execution, options.get("tenant"))
        return await rehearse(self._resources, original, live, limits, save_as, options)

    # Closing

    def close(self) -> None:
        """Close what the engine opened: a store named by path or URL, and models named by text."""
        if self._storage:
            self._storage.store.close()
        self._resources.pool.close()

    async def aclose(self) -> None:
        """`close`, without blocking the event loop."""
        import anyio.to_thread

        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def _new_request(
        self, input: Input | Arguments, agent: str | Agent | None, options: RunOptions
    ) -> drive.DriveRequest:
        check_keywords(options, RunOptions)
        return drive.DriveRequest(
            self._resources, self._resources.new_execution(input, agent, options), options, "input"
        )

    async def _request(
        self, execution: TaskExecution | str, options: DriveOptions
    ) -> drive.DriveRequest:
        check_keywords(options, DriveOptions)
        source: Literal["id", "object"] = "id" if isinstance(execution, str) else "object"
        given = await self._given(execution, options.get("tenant"))
        return drive.DriveRequest(self._resources, given, options, source)

    async def _given(self, execution: TaskExecution | str, tenant: str | None) -> TaskExecution:
        if isinstance(execution, str):
            return await self.load(execution, tenant=tenant)
        replica_of(execution)  # it raises for anything else
        if tenant is not None and checked_tenant(tenant) != execution.tenant:
            id = execution.id
            raise TaskNotFoundError(f"Execution {id!r} does not belong to tenant {tenant!r}.", id)
        return execution

    async def _read(self, work: Callable[[Store], T]) -> T:
        return await self._resources.require_storage().store.read(work)

    async def _any_request(
        self,
        input: Input | Arguments | TaskExecution,
        agent: str | Agent | None,
        options: RunOptions,
    ) -> drive.DriveRequest:
        if isinstance(input, TaskExecution):
            if agent is not None:
                raise TypeError(
                    "An execution has its agent already: give `agent` only with an input."
                )
            return await self._request(input, options)
        return self._new_request(input, agent, options)


def _wait_for(work: Callable[[], Awaitable[T]], pause: Callable[[], bool] | None = None) -> T:
    from treadle.runtime.blocking import Background

    return Background(work, pause).result()
