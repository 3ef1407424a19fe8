"""A2A's methods, done by the service.

The SDK's own handler keeps a second copy of each task, and runs it inside the request. This one
keeps nothing, so any replica can answer for any task, also after a restart.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, NoReturn

import attrs
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from treadle import (
    StoreError,
    TaskConflictError,
    TaskExecution,
    TaskNotFoundError,
    TreadleError,
    UnreadableLogError,
)
from treadle.events import GenerationCompleted, StepsBegan
from treadle_tools.server.a2a import listing, messages, shapes, updates
from treadle_tools.server.a2a.updates import Update
from treadle_tools.server.tasks.service import OverloadedError, Service
from treadle_tools.server.web.operations import words_for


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
        wanted, read = listing.Filter.of(params), self._service.reader.read
        with self._translated(context):
            page = await read(lambda store: wanted.page(store, params.page_token or None, size))
            tasks = []
            for id in page.items:
                with suppress(TaskNotFoundError, UnreadableLogError):  # the list goes on without it
                    tasks.append(apply_history_length(await self._task(id), params))
            # One may have changed since its row was read.
            tasks.sort(key=lambda task: task.status.timestamp.ToMilliseconds(), reverse=True)
            return pb.ListTasksResponse(
                tasks=tasks,
                next_page_token=page.next_cursor or "",
                page_size=size,
                total_size=await read(wanted.count),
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
                async for _ in self._updates(id, context, text=False):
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
            id = await self._accept(params, context, streams=True)
            async for update in self._updates(id, context):
                is_task = isinstance(update, pb.Task)
                yield apply_history_length(update, params.configuration) if is_task else update  # type: ignore[arg-type]

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: pb.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update, None]:
        with self._translated(context):
            _visit(context).held.enter_context(self._service.stream_slot())
            await self._service.reader.look(params.id, messages.require_unfinished)
            async for update in self._updates(params.id, context, through_halts=True):
                yield update

    async def _accept(
        self, params: pb.SendMessageRequest, context: ServerCallContext, streams: bool = False
    ) -> str:
        """Store what the message says, unless it has come before, and give its task's id."""
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        message, by = params.message, _visit(context).caller
        key = messages.key_of(params, by)
        if streams:  # said beforehand, so that even the first model call is asked to stream
            self._service.engine.follow(message.task_id or key, deltas=True)
        if not message.task_id:
            await self._begin(params, key)
            return key

        def deliver(execution: TaskExecution) -> None:
            if message.context_id not in ("", execution.session_id or execution.id):
                raise errors.InvalidParamsError("contextId is not that of the task.")
            messages.deliver(execution, message, key, by)

        await self._service.decide(message.task_id, deliver)
        return message.task_id

    async def _begin(self, params: pb.SendMessageRequest, id: str) -> None:
        """The message's key is the task's id, so the store lets only one of its copies in."""
        try:
            await self._service.submit(*shapes.definition_of(params, id, self._service.is_workflow))
        except TaskConflictError:  # a copy with other metadata may have come first
            if not await self._service.reader.read(lambda store: store.find(id)):
                raise

    def _updates(
        self, id: str, context: ServerCallContext, *, through_halts: bool = False, text: bool = True
    ) -> AsyncGenerator[Update, None]:
        stream = updates.follow(self._service, id, through_halts=through_halts, text=text)
        # The SDK leaves a stream that its reader has left to the garbage collector.
        _visit(context).held.push_async_callback(stream.aclose)
        return stream

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card.")
