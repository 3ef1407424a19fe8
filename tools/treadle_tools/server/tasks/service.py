"""What the server does, whichever protocol asks for it."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import attrs

from treadle import (
    Attachment,
    Engine,
    ExecutionSummary,
    Limits,
    Message,
    Store,
    TaskConflictError,
    TaskCreationError,
    TaskExecution,
    TaskNotFoundError,
    TreadleError,
    UnreadableLogError,
    Workflow,
)
from treadle.events import ExecutionCreated
from treadle_tools.server import wire
from treadle_tools.server.tasks import inputs, records
from treadle_tools.server.tasks.driving import Dispatcher
from treadle_tools.server.tasks.reading import Reader
from treadle_tools.server.tasks.streaming import Streams

Input = str | Sequence[str | Attachment]

_ROUNDS_PER_PAGE = 20


class OverloadedError(TreadleError):
    """A bound is reached for now."""


def readable_rows(store: Store, ids: Iterable[str]) -> dict[str, ExecutionSummary]:
    """Status rows for a list, which goes on without those that are gone or past reading."""
    rows = {}
    for id in ids:
        with suppress(TaskNotFoundError, UnreadableLogError):
            rows[id] = store.summary(id)
    return rows


def sending(
    input: Input, interrupt: bool, key: str | None, by: str | None
) -> Callable[[TaskExecution], None]:
    """A message, as a decision. It is refused even if the task ends just before the save."""
    return lambda task: task.send(input, interrupt=interrupt, key=key, by=by, follow_up=False)


class Service:
    """`engine` only stores and follows unless `has_agents`, and drives through `dispatcher`.

    With `drive=None` it drives unless the store has a queue, which only the open store can tell.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        has_agents: bool,
        drive: bool | None,
        dispatcher: Dispatcher,
        limits: Limits | None,
        history: wire.SessionHistory,
        max_streams: int,
    ) -> None:
        self.engine, self.has_agents = engine, has_agents
        self._drive, self._dispatcher, self._is_open = drive, dispatcher, False
        self.location = engine.store_location or ""  # the open store may spell it otherwise
        self.reader = Reader(engine)
        self.streams = Streams(self.reader)
        self._limits, self._history, self._max_streams = limits, history, max_streams
        self._streams = self._arriving = 0

    @property
    def dispatcher(self) -> Dispatcher | None:
        """None if this process drives nothing, or has not opened its store yet."""
        return self._dispatcher if self._is_open and self._drive else None

    async def open(self) -> None:
        if not self._is_open:
            has_queue, self.location = await self.reader.read(lambda s: (s.has_queue, s.location))
            self._drive = not has_queue if self._drive is None else self._drive
            self._is_open = True

    # Tasks

    async def submit(
        self,
        task: wire.TaskDefinition,
        attachments: Sequence[Attachment] = (),
        *,
        artifact_data: bool = False,
        deltas: bool = False,
        **options: Any,
    ) -> tuple[wire.AgentTaskRecord, bool]:
        """Save a task and have it driven. Also gives whether it is new.

        `options` are further keywords of `Engine.submit`, such as `client_tools`. `attachments`
        were made by `attach`, and follow the task's own. `deltas` says that they will be followed.
        """
        if task.agent_id == "":  # as a form or a typed client sends a field that was left blank
            task = attrs.evolve(task, agent_id=None)
        self._check(task)
        id, input = task.task_id or str(uuid.uuid4()), task.input
        attachments = [*inputs.checked(task.attachments), *attachments]
        is_new = not task.task_id or await self.reader.read(lambda store: store.find(id)) is None
        with self._admitted(is_new):
            if deltas:  # the call alone has the task's model asked to stream
                self.engine.follow(id, deltas=True)
            execution = await self.engine.submit(
                [input, *attachments] if attachments and isinstance(input, str) else input,
                task.agent_id,
                id=id,
                session_id=task.session_id or str(uuid.uuid4()),
                route=len(self.engine.agents) > 1,
                metadata=task.metadata,
                context=task.context,
                limits=self._limits,
                start_at=task.start_at,
                **{"history": self._history_of(task), **options},
            )
        if task.session_id not in (None, execution.session_id):
            raise TaskConflictError(f"Task {id!r} exists, with another session_id.", id)
        created = execution.events[0]
        if isinstance(created, ExecutionCreated) and task.agent_id not in (None, created.agent_id):
            raise TaskConflictError(f"Task {id!r} exists, with another agent_id.", id)
        if is_new:
            self._wake(execution.id)
            return records.record_of(execution, artifact_data), True
        return await self.record_of(execution, artifact_data), False

    def _history_of(self, task: wire.TaskDefinition) -> wire.SessionHistory | list[Message]:
        if task.history is None:
            return self._history
        if isinstance(task.history, str):
            return task.history
        return [Message(each.role, each.text) for each in task.history]

    def _check(self, task: wire.TaskDefinition) -> None:
        if not self.has_agents:
            raise TaskConflictError("This server has no agents: it only browses and decides.")
        for field, id in (("task_id", task.task_id), ("session_id", task.session_id)):
            if id is not None and (not id.isprintable() or id.strip() in ("", ".", "..")):
                raise TaskCreationError(f"{field} must be printable, and more than a dot or two.")
        # Delegates are left out: they may count on the checks of the agent that asks them.
        names = [agent.name for agent in self.engine.agents]
        if task.agent_id not in (None, *names):
            raise TaskCreationError(
                f"agent_id must be one of {', '.join(names)}, not {task.agent_id!r}."
            )
        if isinstance(task.input, dict) and task.attachments:
            raise TaskCreationError("attachments go with an input that is text, not an object.")
        if isinstance(task.input, dict) and not self.is_workflow(task.agent_id):
            raise TaskCreationError(
                "input must be text. It may be an object only for a workflow, which agent_id "
                "must name if there are several agents."
            )

    def is_workflow(self, agent_id: str | None) -> bool:
        """Whether a task with this `agent_id` is sure to go to a workflow."""
        agents = [agent for agent in self.engine.agents if agent_id in (None, "", agent.name)]
        return len(agents) == 1 and isinstance(agents[0], Workflow)

    @contextmanager
    def _admitted(self, is_new: bool) -> Iterator[None]:
        if is_new and self.dispatcher and self.dispatcher.room <= self._arriving:
            raise OverloadedError("The server runs as many tasks as it may. Try again shortly.")
        self._arriving += is_new
        try:
            yield
        finally:
            self._arriving -= is_new

    def _wake(self, id: str) -> None:
        if self.dispatcher:
            self.dispatcher.wake(id)

    async def record(self, id: str, *, artifact_data: bool = False) -> wire.AgentTaskRecord:
        return await self.record_of(await self.engine.load(id), artifact_data)

    async def record_of(self, execution: TaskExecution, with_data: bool) -> wire.AgentTaskRecord:
        return await self.reader.look_at(execution, lambda e: records.record_of(e, with_data))

    async def result(self, id: str) -> wire.TaskResult:
        execution = await self.engine.load(id)

        def place(store: Store) -> tuple[int, bool]:
            session = execution.session_id
            rows = store.scan(session_id=session, oldest_first=True)
            ids = [row.id for row in rows] if session else [id]
            if id not in ids:
                raise TaskNotFoundError(f"Task {id!r} has been deleted.", id)
            return ids.index(id), ids[-1] == id

        index, is_last = await self.reader.read(place)
        return await self.reader.look_at(execution, lambda e: records.result_of(e, index, is_last))

    async def tasks(
        self,
        *,
        state: wire.TaskState | None,
        cursor: str | None,
        limit: int,
        **filters: Any,
    ) -> wire.Listing[wire.TaskSummary]:
        def read(store: Store) -> wire.Listing[wire.TaskSummary]:
            items: list[wire.TaskSummary] = []
            after, wanted = cursor, {**records.filter_for(state), **filters}
            for _ in range(_ROUNDS_PER_PAGE):  # a store cannot filter by a halt's cause
                page = store.list(cursor=after, limit=limit - len(items), **wanted)
                tasks = map(records.summary_of, page)
                items += [task for task in tasks if state in (None, task.state)]
                if (after := page.next_cursor) is None or len(items) == limit:
                    break
            return wire.Listing(items, after)

        return await self.reader.read(read)

    async def waiting_calls(
        self, *, state: wire.TaskState | None, **filters: Any
    ) -> wire.Listing[wire.WaitingCall]:
        def read(store: Store) -> wire.Listing[wire.WaitingCall]:
            page, items = store.open_calls(**filters), []
            rows = readable_rows(store, {call.execution_id for call in page})
            for call in page:
                if row := rows.get(call.execution_id):
                    its = records.state_of(row)
                    if state in (None, its) and not its.is_final:
                        items.append(records.waiting_call(call, row.session_id))
            return wire.Listing(items, page.next_cursor)

        return await self.reader.read(read)

    async def decide(
        self, id: str, decision: Callable[[TaskExecution], object], *, artifact_data: bool = False
    ) -> wire.AgentTaskRecord:
        """`decided`, and then the record."""
        return await self.record_of(await self.decided(id, decision), artifact_data)

    async def send(
        self,
        id: str,
        input: Input,
        *,
        interrupt: bool = False,
        key: str | None = None,
        by: str | None = None,
    ) -> wire.AgentTaskRecord:
        """Give a message to a task that is not final."""
        return await self.decide(id, sending(input, interrupt, key, by))

    async def decided(self, id: str, decision: Callable[[TaskExecution], object]) -> TaskExecution:
        """Load, decide, save and wake. The same decision again changes nothing."""

        def decide(execution: TaskExecution) -> None:
            has_ended = records.final_seq(execution) is not None
            decision(execution)
            if has_ended and execution.modified:
                raise TaskConflictError(
                    f"Task {id!r} has ended, and a final record never changes. "
                    "Send a new task in its session.",
                    id,
                )

        execution = await self.engine.load(id)
        await self.reader.look_at(execution, decide)
        await self.engine.save(execution)
        self._wake(id)
        return execution

    async def resume_all(
        self, halted: wire.LiftableHalt, **filters: Any
    ) -> wire.Listing[wire.TaskSummary]:
        """Lift this halt from one page of the tasks that have it, and give those tasks."""

        def lift(execution: TaskExecution) -> None:
            if execution.halt_reason != halted:
                raise TaskConflictError("It has moved on since it was listed.", execution.id)
            execution.request_resume()

        page = await self.engine.list(halt_reason=halted, oldest_first=True, **filters)
        lifted = []
        for row in page:
            if not records.state_of(row).is_final:
                with suppress(TaskConflictError, TaskNotFoundError, UnreadableLogError):
                    lifted.append(records.summary_of((await self.decided(row.id, lift)).summary))
        return wire.Listing(lifted, page.next_cursor)

    # Streams

    @contextmanager
    def stream_slot(self) -> Iterator[None]:
        if self._streams >= self._max_streams:
            raise OverloadedError("The server has as many open streams as it may. Poll, or wait.")
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    # Sessions

    async def sessions(self, cursor: str | None, limit: int) -> wire.Listing[wire.SessionSummary]:
        page = await self.reader.read(
            lambda store: store.list(first_of_session=True, cursor=cursor, limit=limit)
        )
        items = [
            wire.SessionSummary(row.session_id or "", row.input, records.ms(row.created_at))
            for row in page
        ]
        return wire.Listing(items, page.next_cursor)

    async def delete_session(self, id: str) -> None:
        def delete(store: Store) -> None:
            rows = list(store.scan(session_id=id))
            for row in rows:
                if not records.state_of(row).is_final:
                    raise TaskConflictError(
                        f"Session {id!r} was kept: its task {row.id!r} has not ended. "
                        "Cancel that first."
                    )
            for row in rows:  # newest first, because later tasks quote earlier ones
                store.delete(row.id)

        await self.reader.read(delete)
