"""Takes what a front end posts to the right task of its chat, which is a session.

A client posts the whole chat each time, and may post it twice. Its last message is taken once:
it either begins a task whose id is made from the message's, or steers one under a key made so.
"""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import attrs

from treadle import (
    MAIN_THREAD_ID,
    Attachment,
    Event,
    ExecutionSummary,
    HaltReason,
    OpenCall,
    Page,
    TaskConflictError,
    TaskCreationError,
    TaskExecution,
    TaskNotFoundError,
    ToolSpec,
)
from treadle import events as ev
from treadle_tools.server import wire
from treadle_tools.server.frontends.updates import Seen
from treadle_tools.server.tasks import states
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.tasks.deciding import Decider, Decision
from treadle_tools.server.tasks.service import Service

_RECENT_TASKS = 8  # of a chat, in which a message that is sent again is looked for
_KEY_PREFIX = "chat:"
_LOGGED_PREFIX = "treadle:"  # of the id of a user's message that the server has given out
_NAMESPACE = uuid.UUID("5f0c1f0e-6a43-4b0b-9c55-0d1c7e3a9b21")


@attrs.frozen
class UserMessage:
    """A message as either protocol posts it. The client chose its `id`."""

    id: str
    text: str
    attachments: Sequence[Attachment]

    @property
    def input(self) -> list[str | Attachment]:
        return [self.text, *self.attachments]


@attrs.frozen
class Post:
    """One request. `message` is the user's last, unless the agent has replied to it since.

    `earlier_ids` are the ids of the user's other messages. `decisions` and `results` go by a
    call's id. Of the results, only those that the task waits for from the browser are taken.
    """

    chat_id: str
    caller: Caller
    message: UserMessage | None
    earlier_ids: Sequence[str]
    decisions: Mapping[str, Decision]
    results: Mapping[str, Any]
    tools: Sequence[ToolSpec]
    agent_id: str | None
    interrupt: bool

    def id_for(self, message_id: str) -> str:
        """The id of the task that this message begins, if it begins one."""
        return str(uuid.uuid5(_NAMESPACE, repr((self.chat_id, message_id))))

    def key_for(self, message_id: str) -> str:
        """The key under which this message steers a task, if it steers one."""
        return _KEY_PREFIX + self.id_for(message_id)


def is_from_front_end(event: Event) -> bool:
    return isinstance(event, ev.MessageSent) and (event.key or "").startswith(_KEY_PREFIX)


def logged_messages(execution: TaskExecution) -> list[UserMessage]:
    """The task's input and each message from a front end, with any text that a check put instead.

    The log has only a digest of the id that the client chose, so each has an id of the server's.
    """
    found: dict[int, UserMessage] = {}
    unread: deque[int] = deque()
    last_read = 1

    def add(seq: int, text: str, attachments: Sequence[Attachment]) -> None:
        found[seq] = UserMessage(f"{_LOGGED_PREFIX}{execution.id}-{seq}", text, attachments)

    for event in execution.events:
        match event:
            case ev.ExecutionCreated():
                add(event.seq, event.input.text, event.input.attachments)
            case ev.MessageSent():
                unread.append(event.seq)
                if is_from_front_end(event):
                    add(event.seq, event.message.text, event.message.attachments)
            case ev.MessageRead():
                last_read = unread.popleft()
            case ev.FollowUpAdded():
                last_read = event.seq
            case ev.ChecksDecided(stage="input", action="replace") if last_read in found:
                if event.thread_id == MAIN_THREAD_ID:
                    add(last_read, event.value, found[last_read].attachments)
    return list(found.values())


def waiting_for_client(execution: TaskExecution) -> list[OpenCall]:
    """Approvals, questions, and calls of tools that run in the browser."""
    approvals = execution.tool_calls_with_pending_approvals
    return [*approvals, *execution.pending_questions, *_browser_calls(execution)]


def _browser_calls(execution: TaskExecution) -> list[OpenCall]:
    created = execution.events[0]
    assert isinstance(created, ev.ExecutionCreated)
    names = {tool.name for tool in created.client_tools}
    return [c for c in execution.waits if c.name in names and c.thread_id == MAIN_THREAD_ID]


async def recent_tasks(
    service: Service,
    caller: Caller,
    chat_id: str,
    limit: int = _RECENT_TASKS,
    cursor: str | None = None,
) -> Page[ExecutionSummary]:
    """Newest first."""
    if not chat_id.isprintable() or not chat_id.strip():
        raise TaskCreationError("The id of a chat or thread must be printable, and not blank.")
    tenant = caller.only_tenant
    return await service.engine.list(session_id=chat_id, tenant=tenant, limit=limit, cursor=cursor)


def current(tasks: Sequence[ExecutionSummary]) -> ExecutionSummary | None:
    """The task whose turn it is, or else the last."""
    unfinished = (task for task in reversed(tasks) if not states.state_of(task).is_final)
    return next(unfinished, tasks[0] if tasks else None)


async def take(service: Service, post: Post) -> str:
    """Record what is new in the post, and give the address of the task that answers it."""
    # Listed first, so that whatever a copy of this request has done by now is found below.
    tasks = await recent_tasks(service, post.caller, post.chat_id)
    task = current(tasks)
    if task is None:
        if post.decisions:
            raise TaskConflictError(f"The chat {post.chat_id!r} has no task, so no call waits.")
        if post.message is None:
            raise TaskCreationError("A new chat needs messages that end with one from the user.")
        return await _deliver(service, tasks, post, post.message)
    # The message goes first, or a decision might let the task end before the message arrives.
    address = await _deliver(service, tasks, post, post.message) if post.message else task.address
    if address == task.address:
        await _decide(service, task, post)
    return address


async def missed_task(service: Service, post: Post, address: str, seen: Seen) -> str | None:
    """The task before this one, if it has ended while the client still shows a call as open."""

    def has_open_call(execution: TaskExecution) -> bool:
        return any(getattr(event, "call_id", None) in open_calls for event in execution.events)

    open_calls = seen.arguments.keys() - seen.results
    tasks = await recent_tasks(service, post.caller, post.chat_id) if open_calls else []
    before = next((older for task, older in pairwise(tasks) if task.address == address), None)
    if before is None or not states.state_of(before).is_final:
        return None
    return before.address if await service.reader.look(before.address, has_open_call) else None


async def _decide(service: Service, task: ExecutionSummary, post: Post) -> None:
    """Record all of the post's decisions and browser results or, if one is refused, none."""

    def decide(decider: Decider) -> None:
        try:
            for decision in post.decisions.values():
                decision(decider)
        except TaskNotFoundError as error:  # a 404 would say that the route is wrong
            raise TaskConflictError(str(error), task.id) from None
        for call in _browser_calls(decider.task):
            if call.id in post.results:
                decider.give_result(call, post.results[call.id])

    if post.decisions or (post.results and not states.state_of(task).is_final):
        await service.decide(post.caller, task.address, decide)


async def _deliver(
    service: Service, tasks: Sequence[ExecutionSummary], post: Post, message: UserMessage
) -> str:
    if message.id.startswith(_LOGGED_PREFIX):
        return await _task_that_logged(service, tasks, message)
    id = post.id_for(message.id)
    address = post.caller.address(id)
    if not await service.exists(address):
        if steered := await _steered_before(service, tasks, post, message):
            return steered
        task = current(tasks)
        if task and await _steer(service, task, post, message):
            return task.address
    elif not post.caller.can("submit"):  # an approver's client, too, posts the whole chat
        return address
    definition = wire.TaskDefinition(
        message.text, id, post.chat_id, post.agent_id, history="conversation"
    )
    try:
        await service.submit(post.caller, definition, message.attachments, client_tools=post.tools)
    except TaskConflictError as error:
        if isinstance(error, TaskCreationError):  # the task exists, with another input
            raise _edited(message) from None
        raise
    return address


async def _task_that_logged(
    service: Service, tasks: Sequence[ExecutionSummary], message: UserMessage
) -> str:
    """A reloaded client posts a message back under the server's id, and it must not run again."""
    task_id = message.id.removeprefix(_LOGGED_PREFIX).rpartition("-")[0]
    if task := next((task for task in tasks if task.id == task_id), None):
        logged = await service.reader.look(task.address, logged_messages)
        if any((each.id, each.text) == (message.id, message.text) for each in logged):
            return task.address
    raise TaskConflictError(
        f"The id {message.id!r} is one of the server's, and no recent message of this chat has "
        "that id and text. Send it as a new message, with a new id."
    )


async def _steered_before(
    service: Service, tasks: Sequence[ExecutionSummary], post: Post, message: UserMessage
) -> str | None:
    """The address of the task that this message has steered already, if any.

    The search goes back only to a task that an earlier message began.
    """
    key = post.key_for(message.id)
    earlier = set(map(post.id_for, post.earlier_ids[-_RECENT_TASKS:]))

    def sent_in(execution: TaskExecution) -> ev.MessageSent | None:
        sent = (event for event in execution.events if isinstance(event, ev.MessageSent))
        return next((event for event in sent if event.key == key), None)

    for task in tasks:
        if sent := await service.reader.look(task.address, sent_in):
            if sent.message.text != message.text:
                raise _edited(message)
            return task.address
        if task.id in earlier:
            break
    return None


async def _steer(
    service: Service, task: ExecutionSummary, post: Post, message: UserMessage
) -> bool:
    """False if the task has ended."""
    if states.state_of(task).is_final:
        return False
    interrupt = post.interrupt or await service.reader.look(
        task.address, partial(_is_left_hanging, post)
    )
    key = post.key_for(message.id)
    try:
        send = partial(Decider.send, input=message.input, interrupt=interrupt, key=key)
        await service.decide(post.caller, task.address, send)
    except TaskConflictError:
        if await service.reader.look(task.address, states.final_seq) is None:
            raise
        return False
    return True


def _is_left_hanging(post: Post, execution: TaskExecution) -> bool:
    """Whether the task waits only for answers or browser's results, and the post lacks some.

    A user who types instead of answering has moved on, and would otherwise never be heard.
    """
    is_idle = execution.halt_reason in (HaltReason.INPUT_REQUIRED, HaltReason.WAITING)
    unmet = {call.id for call in waiting_for_client(execution)} - {*post.decisions, *post.results}
    return is_idle and bool(unmet)


def _edited(message: UserMessage) -> TaskConflictError:
    return TaskConflictError(
        f"The message {message.id!r} was sent before, with other content. What an agent has read "
        "cannot be edited: send it as a new message, with a new id."
    )
