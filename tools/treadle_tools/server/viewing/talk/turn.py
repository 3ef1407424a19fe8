"""One task as a turn of a conversation: what its main thread said and did, without its history."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from treadle import MAIN_THREAD_ID, Message, TaskExecution, Thread, ToolRequest
from treadle import events as ev
from treadle_tools.server import wire
from treadle_tools.server.tasks import records
from treadle_tools.server.viewing import cards, markdown, transcript
from treadle_tools.server.viewing.markdown import Nodes
from treadle_tools.server.viewing.values import LONGEST_TEXT, LONGEST_VALUE, as_json_line, cut

MOST_MESSAGES = 100

_GENERATION = (ev.GenerationStarted, ev.GenerationCompleted, ev.GenerationFailed, ev.GenerationLost)


class PageTurnCall(Struct):
    """`result` is null until every call of the reply has one."""

    name: str
    arguments: str
    result: str | None
    is_error: bool


class PageTurnMessage(Struct):
    """A `note` is something that the engine, and no person, told the model."""

    index: int
    role: Literal["user", "agent", "note"]
    agent_id: str | None
    text: str
    markdown: Nodes | None
    withheld: bool
    is_unread: bool
    attachments: list[str]
    citations: list[transcript.PageCitation]
    calls: list[PageTurnCall]


class PageTurn(Struct):
    """`generating` has the `seq` of each model call that is under way, whose text may stream."""

    head: int
    task: wire.TaskSummary
    halt_detail: str | None
    is_workflow: bool
    left_out: int
    messages: list[PageTurnMessage]
    generating: list[int]
    waiting: list[cards.PageCard]
    waits: list[wire.TaskWait]
    artifacts: int


def of(execution: TaskExecution) -> PageTurn:
    threads, created = execution.threads, execution.events[0]
    assert isinstance(created, ev.ExecutionCreated)
    messages = _messages(threads[MAIN_THREAD_ID], execution.unread)
    return PageTurn(
        head=len(execution.events),
        task=records.summary_of(execution.summary),
        halt_detail=execution.halt_detail,
        is_workflow=created.is_workflow or created.takes_arguments,
        left_out=max(0, len(messages) - MOST_MESSAGES),
        messages=messages[-MOST_MESSAGES:],
        generating=list(filter(None, map(_generating, threads.values()))),
        waiting=cards.waiting(execution),
        waits=records.waits_in(execution),
        artifacts=len(execution.artifacts),
    )


def _generating(thread: Thread) -> int | None:
    events = reversed(thread.events) if thread.status == "open" else ()
    last = next((event for event in events if isinstance(event, _GENERATION)), None)
    return last.seq if isinstance(last, ev.GenerationStarted) else None


class _Origins:
    """Where a thread's messages came from, which only its events say."""

    def __init__(self, thread: Thread) -> None:
        self.typed: set[str] = set()
        self.speakers: dict[str | None, str | None] = {}
        speaker = thread.agent_id
        for event in thread.events:
            match event:
                case ev.ExecutionCreated():
                    self.typed.add(event.input.text)
                case ev.MessageSent():
                    self.typed.add(event.message.text)
                case ev.FollowUpAdded():
                    self.typed.add(event.text)
                case ev.ChecksDecided(stage="input", action="replace"):
                    self.typed.add(event.value)
                case ev.GenerationStarted():
                    speaker = event.agent_id
                case ev.GenerationCompleted() | ev.StepsBegan() | ev.WorkflowReturned():
                    self.speakers[f"m{event.seq}"] = speaker

    def role_of(self, message: Message) -> Literal["user", "agent", "note"]:
        if message.role == "assistant":
            return "agent"
        return "user" if message.text in self.typed else "note"


def _messages(thread: Thread, unread: Sequence[Message]) -> list[PageTurnMessage]:
    origins, withheld = _Origins(thread), transcript.withheld_ids(thread.events)
    own = transcript.own_messages(thread)
    results = {each.call_id: each for each in own if each.role == "tool"}
    read = [each for each in own if each.role != "tool"]

    def shown(index: int, message: Message) -> PageTurnMessage:
        is_withheld = bool(message.text) and message.id in withheld
        text = "" if is_withheld else cut(message.text, LONGEST_TEXT)
        return PageTurnMessage(
            index=index,
            role=origins.role_of(message),
            agent_id=origins.speakers.get(message.id),
            text=text,
            markdown=markdown.parse(text) if message.role == "assistant" else None,
            withheld=is_withheld,
            is_unread=index >= len(read),
            attachments=[each.name or each.media_type for each in message.attachments],
            citations=[] if is_withheld else transcript.citations_of(message),
            calls=[_call(each, results.get(each.id)) for each in message.tool_calls],
        )

    return [shown(index, message) for index, message in enumerate([*read, *unread])]


def _call(request: ToolRequest, result: Message | None) -> PageTurnCall:
    arguments = cut(as_json_line(request.arguments), LONGEST_VALUE)
    if result is None:
        return PageTurnCall(request.name, arguments, None, False)
    return PageTurnCall(request.name, arguments, cut(result.text, LONGEST_VALUE), result.is_error)
