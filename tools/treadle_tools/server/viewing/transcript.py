"""A window of one thread's messages, cut to a size that a slider can fetch at every step."""

from collections.abc import Iterable, Iterator, Sequence

import attrs
from msgspec import Struct

from treadle import MAIN_THREAD_ID, Event, Message, TaskExecution, Thread
from treadle import events as ev
from treadle_tools.server.viewing import markdown
from treadle_tools.server.viewing.markdown import Nodes
from treadle_tools.server.viewing.values import as_json_line
from treadle_tools.server.viewing.words import tool_names

WINDOW = 30
LONGEST = 2000
LONGEST_ANSWER = 20_000
MOST_MATCHES = 10_000
_LET_THROUGH = (("answer", "pass"), ("answer", "replace"))


class PageRequest(Struct):
    call_id: str | None
    name: str
    arguments: str
    is_cut: bool


class PageCitation(Struct):
    url: str | None
    title: str | None
    quote: str | None


class PageAttachment(Struct):
    """One with a `url` has no bytes here."""

    name: str | None
    media_type: str
    url: str | None


class PageMessage(Struct):
    """`tool` names the call that it is the result of. A check has not passed `withheld` text.

    `is_cut` is about its text, and `has_more` about any of its parts.
    """

    index: int
    role: str
    text: str
    markdown: Nodes | None
    tool: str | None
    is_error: bool
    is_cut: bool
    has_more: bool
    withheld: bool
    requests: list[PageRequest]
    attachments: list[PageAttachment]
    citations: list[PageCitation]


class PageTranscript(Struct):
    """`unread` are the first of the messages that wait for the thread, which come after `total`."""

    thread_id: str
    is_workflow: bool
    total: int
    window: int
    messages: list[PageMessage]
    unread: list[PageMessage]
    total_unread: int


class PageMatches(Struct):
    """The first of the `total` messages that hold a text."""

    indexes: list[int]
    total: int


class Reading:
    """What only a thread's events can say of its messages."""

    def __init__(self, events: Iterable[Event] = (), messages: Sequence[Message] = ()) -> None:
        events = list(events)  # once, since a thread copies each event that is read from it
        self.is_workflow = any(type(event) is ev.WorkflowStarted for event in events)
        self._tools, self._withheld = tool_names(events), withheld_ids(events)
        self._failure = next((e.error for e in events[-1:] if type(e) is ev.ThreadFailed), None)
        self._last_call_ids = _last_call_ids(messages) if self._failure else set()

    def shown(self, index: int, message: Message, most: int | None = LONGEST) -> PageMessage:
        text, tool = self._text(message), self._tools.get(message.call_id)
        is_withheld = bool(message.text) and message.id in self._withheld
        sources = [] if is_withheld else citations_of(message)

        def is_cut(part: str | None) -> bool:
            return most is not None and len(part or "") > most

        requests = [
            PageRequest(each.id, each.name, arguments[:most], is_cut(arguments))
            for each, arguments in zip(message.tool_calls, _arguments(message), strict=True)
        ]
        # A tool's result is data, in which a `*` or a `#` means nothing. A delegate's is prose.
        is_prose = message.role != "tool" or (tool == "ask_agent" and not message.is_error)
        return PageMessage(
            index=index,
            role=message.role,
            text=text[:most],
            markdown=markdown.parse(text[:most]) if is_prose else None,
            tool=tool,
            is_error=message.is_error,
            is_cut=is_cut(text),
            has_more=is_cut(text)
            or any(each.is_cut for each in requests)
            or any(is_cut(each.quote) for each in sources),
            withheld=is_withheld,
            requests=requests,
            attachments=[PageAttachment(a.name, a.media_type, a.url) for a in message.attachments],
            citations=[PageCitation(c.url, c.title, c.quote and c.quote[:most]) for c in sources],
        )

    def parts(self, message: Message) -> Iterator[str]:
        """The texts that a search looks through."""
        yield self._text(message)
        yield self._tools.get(message.call_id, "")
        yield from (each.name for each in message.tool_calls)
        yield from _arguments(message)
        yield from (each.name or "" for each in message.attachments)

    def _text(self, message: Message) -> str:
        if message.id in self._withheld:
            return ""
        # The call that ends a thread is settled as cancelled, like any other that was open.
        is_last = message.call_id in self._last_call_ids
        if is_last and self._tools.get(message.call_id) == "report_failure":
            return self._failure or ""
        return message.text


def of(
    execution: TaskExecution, thread: Thread, start: int | None, count: int, whole: int | None
) -> PageTranscript:
    """At most `count` messages from `start` or, if there is none there, the last `WINDOW`."""
    reading = Reading(thread.events, thread.messages)
    total, unread = len(thread.messages), _unread(execution, thread)
    if start is None or start >= total:
        start = max(0, total - WINDOW)

    def shown(first: int, messages: Sequence[Message]) -> list[PageMessage]:
        numbered = enumerate(messages, first)
        return [reading.shown(n, each, None if n == whole else LONGEST) for n, each in numbered]

    return PageTranscript(
        thread_id=thread.id,
        is_workflow=reading.is_workflow,
        total=total,
        window=WINDOW,
        messages=shown(start, thread.messages[start : start + count]),
        unread=shown(total, unread[:WINDOW]),
        total_unread=len(unread),
    )


def answer(execution: TaskExecution, is_whole: bool) -> PageMessage | None:
    if execution.result is None:
        return None
    last = execution.threads[MAIN_THREAD_ID].messages[-1]
    # An answer may also be the argument of a call, such as the one that closes a board.
    is_reply = (last.role, last.text) == ("assistant", execution.result)
    message = Message("assistant", execution.result)
    message = attrs.evolve(message, blocks=last.blocks) if is_reply else message
    return Reading().shown(0, message, None if is_whole else LONGEST_ANSWER)


def search(thread: Thread, text: str) -> PageMatches:
    """In any letter case, and in the parts of messages that are cut from view too."""
    reading, wanted = Reading(thread.events, thread.messages), text.casefold()
    found = [
        index
        for index, message in enumerate(thread.messages)
        if wanted and any(wanted in part.casefold() for part in reading.parts(message))
    ]
    return PageMatches(found[:MOST_MATCHES], len(found))


def message_at(execution: TaskExecution, thread: Thread, index: int) -> Message | None:
    """The message that a transcript shows under this index."""
    total = len(thread.messages)
    if index < total:
        return thread.messages[index]
    return next(iter(_unread(execution, thread)[index - total :]), None)


def _unread(execution: TaskExecution, thread: Thread) -> list[Message]:
    return execution.unread if thread.id == MAIN_THREAD_ID else []


def own_messages(thread: Thread) -> Sequence[Message]:
    """Without those of earlier tasks, whose ids its own may repeat."""
    earlier = 0
    for event in thread.events:
        if isinstance(event, ev.ExecutionCreated):
            earlier += len(event.history)
        elif isinstance(event, ev.HistoryAdded):
            earlier += len(event.messages)
    return thread.messages[earlier:]


def withheld_ids(events: Iterable[Event]) -> set[str]:
    """The ids of the replies whose text an answer check has not let through."""
    ids: list[str] = []
    for event in events:
        if isinstance(event, ev.GenerationCompleted | ev.WorkflowReturned) and event.held:
            ids.append(f"m{event.seq}")
        elif type(event) is ev.ChecksDecided and (event.stage, event.action) in _LET_THROUGH:
            del ids[-1:]
    return set(ids)


def _last_call_ids(messages: Sequence[Message]) -> set[str | None]:
    replies = (each for each in reversed(messages) if each.role == "assistant")
    return {call.id for call in next(replies, Message("assistant")).tool_calls}


def _arguments(message: Message) -> list[str]:
    return [as_json_line(each.arguments) for each in message.tool_calls]


def citations_of(message: Message) -> list[PageCitation]:
    sources = ((_text(c.url), _text(c.title), _text(c.quote)) for c in message.citations)
    return [PageCitation(*each) for each in dict.fromkeys(sources)]


def _text(value: object) -> str | None:
    """An imported log may hold anything in a citation."""
    return value if isinstance(value, str) else None
