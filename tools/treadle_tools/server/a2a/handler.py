"""A2A's methods, done by the service.

The SDK's own handler keeps a second copy of each task, and runs it inside the request. This one
keeps nothing, so any replica can answer for any task, also after a restart.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import attrs
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from treadle import (
    NotAllowedError,
    StoreError,
    TaskConflictError,
    TaskNotFoundError,
    TreadleError,
    UnreadableLogError,
)
from treadle.events import GenerationCompleted, StepsBegan
from treadle_tools.server.a2a import listing, messages, parts, shapes, updates
from treadle_tools.server.a2a.updates import Update
from treadle_tools.server.principal import Permission
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.tasks.bounds import OverloadedError
from treadle_tools.server.tasks.deciding import Decider
from treadle_tools.server.tasks.service import Service
from treadle_tools.server.web.responses import words_for


@attrs.define
class RequestState:
    """One HTTP request. `held` is let go when its response has ended, however it ends.

    A2A has no error for a full server or a missing permission, and leaves those to HTTP's `status`.
    """

    caller: Caller
    held: AsyncExitStack
    status: int | None = None


def _state_of(context: ServerCallContext) -> RequestState:
    state: RequestState = context.state["request"]
    return state


class Handler(RequestHandler):
    """With `hybrid`, an answer that took no tool call is sent as a message, not as a task."""

    def __init__(self, service: Service, hybrid: bool) -> None:
        self._service, self._hybrid = service, hybrid

    @contextmanager
    def _admitted(
        self,
        context: ServerCallContext,
        needs: Permission | None,
        conflict: type[errors.A2AError] = errors.UnsupportedOperationError,
    ) -> Iterator[Caller]:
        """Gives the caller, in the tenant that the request names, and raises errors as A2A's."""
        state = _state_of(context)
        try:
            caller = state.caller.naming(context.tenant) if context.tenant else state.caller
            if needs:
                caller.require(needs)
            yield caller
        except NotAllowedError as error:
            state.status = 403
            raise errors.InvalidRequestError(str(error)) from None
        except TreadleError as error:
            state.status = 429 if isinstance(error, OverloadedError) else None
            words = words_for(error, self._service)
            if isinstance(error, OverloadedError | StoreError | UnreadableLogError):
                raise errors.InternalError(words) from None
            if isinstance(error, TaskNotFoundError):
                raise errors.TaskNotFoundError(words) from None
            kind = conflict if isinstance(error, TaskConflictError) else errors.InvalidParamsError
            raise kind(words) from None

    def _count_as_stream(self, context: ServerCallContext, caller: Caller) -> None:
        _state_of(context).held.enter_context(self._service.bounds.stream(caller))

    async def _task(self, caller: Caller, address: str) -> pb.Task:
        task_of = partial(shapes.task_of, with_content=caller.can("read"))
        return await self._service.reader.look(address, task_of)

    @validate_request_params
    async def on_get_task(self, params: pb.GetTaskRequest, context: ServerCallContext) -> pb.Task:
        validate_history_length(params)
        with self._admitted(context, "read") as caller:
            return apply_history_length(await self._task(caller, caller.address(params.id)), params)

    @validate_request_params
    async def on_cancel_task(
        self, params: pb.CancelTaskRequest, context: ServerCallContext
    ) -> pb.Task:
        with self._admitted(context, "submit", errors.TaskNotCancelableError) as caller:
            address = caller.address(params.id)
            await self._service.decide(caller, address, Decider.cancel)
            return await self._task(caller, address)

    @validate_request_params
    async def on_list_tasks(
        self, params: pb.ListTasksRequest, context: ServerCallContext
    ) -> pb.ListTasksResponse:
        validate_history_length(params)
        size = params.page_size if params.HasField("page_size") else 50
        validate_page_size(size)
        with self._admitted(context, "read") as caller:
            wanted, read = listing.Filter.of(params, caller.tenant), self._service.reader.read
            page = await read(lambda store: wanted.page(store, params.page_token or None, size))
            tasks = []
            for address in page.items:
                with suppress(TaskNotFoundError, UnreadableLogError):  # the list goes on without it
                    tasks.append(apply_history_length(await self._task(caller, address), params))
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
        with self._admitted(context, None) as caller:  # `_accept` checks the permission
            if waits:
                self._count_as_stream(context, caller)
            address = await self._accept(params, caller)
            if waits:
                async for _ in self._updates(address, context, text=False):
                    pass
            task = await self._task(caller, address)
            if waits and self._hybrid and task.history and await self._only_answered(address, task):
                task.history[-1].ClearField("task_id")
                return task.history[-1]
            return apply_history_length(task, params.configuration)

    async def _only_answered(self, address: str, task: pb.Task) -> bool:
        events = (await self._service.engine.load(address)).events
        replies = (e for e in events if isinstance(e, GenerationCompleted) and e.purpose == "turn")
        is_done = task.status.state == pb.TASK_STATE_COMPLETED
        took_steps = any(isinstance(event, StepsBegan) for event in events)
        return is_done and not took_steps and not any(reply.tool_calls for reply in replies)

    @validate_request_params
    async def on_message_send_stream(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update, None]:
        with self._admitted(context, "read") as caller:
            self._count_as_stream(context, caller)
            address = await self._accept(params, caller, streams=True)
            async for update in self._updates(address, context):
                is_task = isinstance(update, pb.Task)
                yield apply_history_length(update, params.configuration) if is_task else update  # type: ignore[arg-type]

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: pb.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update, None]:
        with self._admitted(context, "read") as caller:
            self._count_as_stream(context, caller)
            address = caller.address(params.id)
            await self._service.reader.look(address, messages.require_unfinished)
            async for update in self._updates(address, context, through_halts=True):
                yield update

    async def _accept(
        self, params: pb.SendMessageRequest, caller: Caller, streams: bool = False
    ) -> str:
        """Store what the message says, unless it has come before, and give its task's address."""
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        message, key = params.message, messages.key_of(params, caller.name)
        if not messages.has_decisions(message):
            caller.require("submit")
        address = caller.address(message.task_id or key)
        if streams:  # said beforehand, so that even the first model call is asked to stream
            self._service.engine.follow(address, deltas=True)

        def deliver(decider: Decider) -> None:
            if message.context_id not in ("", decider.task.session_id or decider.task.id):
                raise errors.InvalidParamsError("contextId is not that of the task.")
            messages.deliver(decider, message, key)

        if message.task_id:
            await self._service.decide(caller, address, deliver)
        else:
            await self._begin(params, caller, key)
        return address

    async def _begin(self, params: pb.SendMessageRequest, caller: Caller, id: str) -> None:
        """The message's key is the task's id, so the store lets only one of its copies in."""
        service = self._service
        try:
            await service.submit(caller, *parts.definition_of(params, id, service.is_workflow))
        except TaskConflictError:  # a copy with other metadata may have come first
            if not await service.exists(caller.address(id)):
                raise

    def _updates(
        self,
        address: str,
        context: ServerCallContext,
        *,
        through_halts: bool = False,
        text: bool = True,
    ) -> AsyncGenerator[Update, None]:
        stream = updates.follow(self._service, address, through_halts=through_halts, text=text)
        # The SDK leaves a stream that its reader has left to the garbage collector.
        _state_of(context).held.push_async_callback(stream.aclose)
        return stream

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card.")
