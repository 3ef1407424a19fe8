"""A2A's methods, done by the service.

The SDK's own handler keeps a second copy of each task, and runs it inside the request. This one
keeps nothing, so any replica can answer for any task, also after a restart.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager
from itertools import islice
from typing import Any, NoReturn

import attrs
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from treadle import (
    Store,
    StoreError,
    TaskConflictError,
    TaskExecution,
    TaskNotFoundError,
    TreadleError,
    UnreadableLogError,
)
from treadle.events import GenerationCompleted, StepsBegan
from treadle_tools.server import records, wire
from treadle_tools.server.a2a import decisions, shapes
from treadle_tools.server.operations import words_for
from treadle_tools.server.service import OverloadedError, Service

Update = pb.Task | pb.TaskStatusUpdateEvent | pb.TaskArtifactUpdateEvent

MOST_COUNTED = 10_000  # a list's total_size stops here, so that a large store stays quick
_STATES = {number: state for state, number in shapes.STATES.items()}
_BUSY = (pb.TASK_STATE_SUBMITTED, pb.TASK_STATE_WORKING)


@attrs.define
class Visit:
    """One HTTP request. `held` is let go when its response has ended, however it ends."""

    caller: str | None
    held: AsyncExitStack
    is_overloaded: bool = False


def _visit(context: ServerCallContext) -> Visit:
    visit: Visit = context.state["visit"]
    return visit


class Handler(RequestHandler):
    """With `hybrid`, an answer that took no tool call is sent as a message, not as a task."""

    def __init__(self, service: Service, hybrid: bool) -> None:
        self._service, self._hybrid = service, hybrid

    @contextmanager
    def _translated(
        self,
        context: ServerCallContext,
        conflict: type[errors.A2AError] = errors.UnsupportedOperationError,
    ) -> Iterator[None]:
        try:
            yield
        except TreadleError as error:
            _visit(context).is_overloaded = isinstance(error, OverloadedError)
            words = words_for(error, self._service)
            if isinstance(error, OverloadedError | StoreError | UnreadableLogError):
                raise errors.InternalError(words) from None
            if isinstance(error, TaskNotFoundError):
                raise errors.TaskNotFoundError(words) from None
            kind = conflict if isinstance(error, TaskConflictError) else errors.InvalidParamsError
            raise kind(words) from None

    async def _task(self, id: str) -> pb.Task:
        return await self._service.reader.look(id, shapes.task_of)

    async def _shaped(self, execution: TaskExecution) -> pb.Task:
        return await self._service.reader.look_at(execution, shapes.task_of)

    @validate_request_params
    async def on_get_task(self, params: pb.GetTaskRequest, context: ServerCallContext) -> pb.Task:
        validate_history_length(params)
        with self._translated(context):
            return apply_history_length(await self._task(params.id), params)

    @validate_request_params
    async def on_cancel_task(
        self, params: pb.CancelTaskRequest, context: ServerCallContext
    ) -> pb.Task:
        with self._translated(context, errors.TaskNotCancelableError):
            await self._service.decide(params.id, lambda execution: execution.cancel())
            return await self._task(params.id)

    @validate_request_params
    async def on_list_tasks(
        self, params: pb.ListTasksRequest, context: ServerCallContext
    ) -> pb.ListTasksResponse:
        validate_history_length(params)
        size = params.page_size if params.HasField("page_size") else 50
        validate_page_size(size)
        if params.status and params.status not in _STATES:
            raise errors.InvalidParamsError("status is no task state.")
        state, session_id = _STATES.get(params.status), params.context_id or None
        since = params.status_timestamp_after.ToMilliseconds()

        def count(store: Store) -> int:
            rows = store.scan(session_id=session_id, **records.filter_for(state))
            tasks = map(records.summary_of, islice(rows, MOST_COUNTED))
            return sum(state in (None, t.state) and t.updated_at_ms >= since for t in tasks)

        with self._translated(context):
            page = await self._service.tasks(
                state=state,
                session_id=session_id,
                since_ms=since,
                cursor=params.page_token or None,
                limit=size,
            )
            return pb.ListTasksResponse(
                tasks=[
                    apply_history_length(await self._task(row.task_id), params)
                    for row in page.items
                ],
                next_page_token=page.next_cursor or "",
                page_size=size,
                total_size=await self._service.reader.read(count),
            )

    @validate_request_params
    async def on_message_send(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> pb.Task | pb.Message:
        waits = not params.configuration.return_immediately
        with self._translated(context):
            if waits:
                _visit(context).held.enter_context(self._service.stream_slot())
            id = await self._accept(params, context)
            if waits:
                async for _ in self._updates(id, context, through_halts=False):
                    pass
            task = await self._task(id)
            if waits and self._hybrid and await self._only_answered(task):
                task.history[-1].ClearField("task_id")
                return task.history[-1]
            return apply_history_length(task, params.configuration)

    async def _only_answered(self, task: pb.Task) -> bool:
        events = (await self._service.engine.load(task.id)).events
        replies = (e for e in events if isinstance(e, GenerationCompleted) and e.purpose == "turn")
        is_done = task.status.state == pb.TASK_STATE_COMPLETED
        took_steps = any(isinstance(event, StepsBegan) for event in events)
        return is_done and not took_steps and not any(reply.tool_calls for reply in replies)

    @validate_request_params
    async def on_message_send_stream(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update, None]:
        with self._translated(context):
            _visit(context).held.enter_context(self._service.stream_slot())
            id = await self._accept(params, context)
            async for update in self._updates(id, context, through_halts=False):
                is_task = isinstance(update, pb.Task)
                yield apply_history_length(update, params.configuration) if is_task else update  # type: ignore[arg-type]

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: pb.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update, None]:
        with self._translated(context):
            _visit(context).held.enter_context(self._service.stream_slot())
            _require_unfinished(await self._service.record(params.id))
            async for update in self._updates(params.id, context, through_halts=True):
                yield update

    async def _accept(self, params: pb.SendMessageRequest, context: ServerCallContext) -> str:
        """Store the new task or the decisions that the message holds, and give the task's id."""
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        message, by = params.message, _visit(context).caller
        if not message.task_id:
            task, attachments = shapes.definition_of(params, self._service.is_workflow)
            record, _ = await self._service.submit(task, attachments)
            return record.task_id
        record = await self._service.record(message.task_id)
        if message.context_id not in ("", record.context_id or record.task_id):
            raise errors.InvalidParamsError("contextId is not that of the task.")
        _require_unfinished(record)
        await self._service.decide(record.task_id, lambda e: decisions.decide(e, message, by))
        return record.task_id

    async def _updates(
        self, id: str, context: ServerCallContext, *, through_halts: bool
    ) -> AsyncGenerator[Update, None]:
        """The task, and then what changes in it."""
        # The SDK leaves a stream that its reader has left to the garbage collector.
        versions = await _visit(context).held.enter_async_context(aclosing(self._service.watch(id)))
        before = None
        async for execution in versions:
            task = await self._shaped(execution)
            for update in _changes(before, task):
                yield update
            before, state = task, task.status.state
            if _STATES[state].is_final or not (through_halts or state in _BUSY):
                return

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card.")


def _require_unfinished(record: wire.AgentTaskRecord) -> None:
    if record.state.is_final:
        raise errors.UnsupportedOperationError(
            f"Task {record.task_id!r} has ended ({record.state}). Send a new one in its context."
        )


def _changes(before: pb.Task | None, task: pb.Task) -> Iterator[Update]:
    ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
    if before is None:
        yield task
        if task.status.state in _BUSY:
            return
    else:
        for artifact in task.artifacts[len(before.artifacts) :]:
            yield pb.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
    if before is None or before.status != task.status:
        yield pb.TaskStatusUpdateEvent(status=task.status, **ids)
