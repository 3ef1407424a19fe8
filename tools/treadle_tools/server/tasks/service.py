"""What the server does, whichever protocol asks for it.

An `address` is one that `Caller.address` gave, or a row's own.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import attrs

from treadle import (
    Attachment,
    Engine,
    Limits,
    Message,
    Store,
    TaskConflictError,
    TaskCreationError,
    TaskExecution,
    TaskNotFoundError,
    UnreadableLogError,
    Workflow,
)
from treadle.events import ApprovalForgotten, ExecutionCreated
from treadle.stores import NO_TENANT
from treadle_tools.server import wire
from treadle_tools.server.tasks import records, states
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.tasks.attachments import checked_attachments
from treadle_tools.server.tasks.bounds import Bounds
from treadle_tools.server.tasks.deciding import Decider, Decision
from treadle_tools.server.tasks.driving import log
from treadle_tools.server.tasks.reading import Reader
from treadle_tools.server.tasks.streaming import Streams
from treadle_tools.worker.dispatcher import Dispatcher


class Service:
    """Stores tasks and decisions, and has `dispatcher` drive what they let run.

    Without `has_agents`, the engine is a stand-in that only saves and follows. With `drive=None`,
    tasks are driven here unless the store has a queue, which is known only once it is open.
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
        self.bounds = Bounds(max_streams)
        self._limits, self._history = limits, history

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
        caller: Caller,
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
        caller.require("submit")
        if task.agent_id == "":  # as a form or a typed client sends a field that was left blank
            task = attrs.evolve(task, agent_id=None)
        self._check(task)
        id, input = task.task_id or str(uuid.uuid4()), task.input
        attachments = [*checked_attachments(task.attachments), *attachments]
        address = caller.address(id)
        is_new = not (task.task_id and await self.exists(address))
        with self.bounds.new_task(self.dispatcher, caller) if is_new else nullcontext():
            if deltas:  # even unread, a follower makes the task's model stream
                self.engine.follow(address, deltas=True)
            execution = await self.engine.submit(
                [input, *attachments] if attachments and isinstance(input, str) else input,
                task.agent_id,
                id=id,
                tenant=caller.tenant,
                submitted_by=caller.submitter,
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
            self._wake(address)
            return _shown_to(caller, records.record_of(execution, artifact_data)), True
        return await self.record_of(caller, execution, artifact_data), False

    async def exists(self, address: str) -> bool:
        return await self.reader.read(lambda store: store.find(address)) is not None

    def _history_of(self, task: wire.TaskDefinition) -> wire.SessionHistory | list[Message]:
        if task.history is None:
            return self._history
        if isinstance(task.history, str):
            return task.history
        return [Message(each.role, each.text) for each in task.history]

    def _check(self, task: wire.TaskDefinition) -> None:
        if not self.has_agents:
            raise TaskConflictError("This server has no agents: it only browses and decides.")
        _check_ids(task_id=task.task_id, session_id=task.session_id)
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

    def _wake(self, address: str) -> None:
        if self.dispatcher:
            self.dispatcher.wake(address)

    async def record_of(
        self, caller: Caller, execution: TaskExecution, with_data: bool
    ) -> wire.AgentTaskRecord:
        record = await self.reader.look_at(execution, lambda e: records.record_of(e, with_data))
        return _shown_to(caller, record)

    async def result(self, address: str) -> wire.TaskResult:
        execution = await self.engine.load(address)

        def place(store: Store) -> tuple[int, bool]:
            id, session, tenant = execution.id, execution.session_id, execution.tenant or NO_TENANT
            rows = store.scan(session_id=session, tenant=tenant, oldest_first=True)
            ids = [row.id for row in rows] if session else [id]
            if id not in ids:
                raise TaskNotFoundError(f"Task {id!r} has been deleted.", id)
            return ids.index(id), ids[-1] == id

        index, is_last = await self.reader.read(place)
        return await self.reader.look_at(execution, lambda e: records.result_of(e, index, is_last))

    async def fork(self, address: str, at: int, task_id: str | None) -> tuple[TaskExecution, bool]:
        """Save a fork, paused, since it would run real tools. Also gives whether it is new."""
        _check_ids(task_id=task_id)

        def paused_fork(parent: TaskExecution) -> TaskExecution:
            fork = parent.fork(at, id=task_id)
            if not fork.summary.finished:
                fork.halt("paused", "It is a new fork. Once it is resumed, it runs real tools.")
            return fork

        fork = await self.reader.look(address, paused_fork)
        try:
            await self.engine.save(fork)
        except TaskConflictError:
            stored = await self.engine.load(fork.address)
            event = await self.reader.look_at(stored, states.fork_event)
            if event is None or (event.parent_id, event.seq) != (fork.forked_from, at + 1):
                message = f"Task {fork.id!r} exists, and is not this fork."
                raise TaskConflictError(message, fork.id) from None
            return stored, False
        return fork, True

    # Decisions

    async def decide(self, caller: Caller, address: str, decision: Decision) -> TaskExecution:
        """Load, decide, save and wake. The same decision again changes nothing.

        If `decision` makes several and one is refused, none is saved.
        """

        def record(execution: TaskExecution) -> None:
            has_ended, head = states.final_seq(execution) is not None, len(execution.events)
            decision(Decider(execution, caller))
            # Forgetting is about the conversation, which goes on after its tasks.
            news = (e for e in execution.events[head:] if not isinstance(e, ApprovalForgotten))
            if has_ended and any(news):
                raise TaskConflictError(
                    f"Task {execution.id!r} has ended, and a final record never changes. "
                    "Send a new task in its session.",
                    execution.id,
                )

        execution = await self.engine.load(address)
        await self.reader.look_at(execution, record)
        await self.engine.save(execution)
        self._wake(address)
        return execution

    async def resume_all(
        self,
        caller: Caller,
        halted: wire.LiftableHalt,
        state: wire.TaskState | None,
        **filters: Any,
    ) -> wire.Listing[wire.TaskSummary]:
        """Lift this halt from one page of the tasks that have it, and give those tasks."""

        def lift(decider: Decider) -> None:
            if decider.task.halt_reason != halted:
                raise TaskConflictError("It has moved on since it was listed.", decider.task.id)
            decider.resume()

        if filters["kind"] == []:  # `mine` was asked for by somebody who can decide nothing
            return wire.Listing([], None)
        page = await self.engine.list(halt_reason=halted, oldest_first=True, **filters)
        lifted = []
        for row in page:
            found = states.state_of(row)
            if state in (None, found) and not found.is_final:
                with suppress(TaskConflictError, TaskNotFoundError, UnreadableLogError):
                    execution = await self.decide(caller, row.address, lift)
                    lifted.append(_shown_to(caller, records.summary_of(execution.summary)))
        return wire.Listing(lifted, page.next_cursor)

    # Sessions

    async def delete_session(self, caller: Caller, id: str) -> None:
        """Erase its tasks and their rehearsals. Forks stay, as does a task that arrives late."""

        def ended_tasks(store: Store) -> list[str]:
            rows = list(store.scan(session_id=id, tenant=caller.only_tenant))
            for row in rows:
                if not states.state_of(row).is_final:
                    raise TaskConflictError(
                        f"Session {id!r} was kept: its task {row.id!r} has not ended. "
                        "Cancel that first."
                    )
            return [row.address for row in rows]

        if addresses := await self.reader.read(ended_tasks):
            # To the store, a task that has failed or was rejected is unfinished. A vacuum would
            # hold up every writer, and is unsafe beside tools that read the store's files.
            erasure = await self.engine.erase(*addresses, force=True, vacuum=False)
            if erasure.leftover:
                log.info("Session %r is deleted. %s", id, erasure.leftover)


def _check_ids(**ids: str | None) -> None:
    for field, id in ids.items():
        if id is not None and (not id.isprintable() or id.strip() in ("", ".", "..")):
            raise TaskCreationError(f"{field} must be printable, and more than a dot or two.")


def _shown_to(caller: Caller, task: records.Shown) -> records.Shown:
    return task if caller.can("read") else records.without_content(task)
