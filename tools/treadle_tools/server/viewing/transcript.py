"""A window of one thread's messages, cut to a size that a slider can fetch at every step."""

import json
from collections.abc import Sequence

from msgspec import Struct

from treadle import Message, Thread
from treadle import events as ev
from treadle_tools.server.viewing.words import tool_names

WINDOW = 30
LONGEST = 2000
_LET_THROUGH = (("answer", "pass"), ("answer", "replace"))


class PageRequest(Struct):
    call_id: str | None
    name: str
    arguments: str


class PageCitation(Struct):
    url: str | None
    title: str | None
    quote: str | None


class PageMessage(Struct):
    """`tool` names the call that it is the result of. A check has not passed `withheld` text."""

    index: int
    role: str
    text: str
    tool: str | None
    is_error: bool
    is_cut: bool
    withheld: bool
    requests: list[PageRequest]
    attachments: list[str]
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


def of(thread: Thread, skip: int, whole: int | None, unread: Sequence[Message]) -> PageTranscript:
    total = len(thread.messages)
    end = max(total - skip, min(total, WINDOW))
    tools, withheld = tool_names(thread.events), withheld_ids(thread)

    def shown(index: int, message: Message) -> PageMessage:
        return _shown(index, message, tools, withheld, None if index == whole else LONGEST)

    messages = [shown(index, thread.messages[index]) for index in range(max(0, end - WINDOW), end)]
    waiting = [shown(index, message) for index, message in enumerate(unread[:WINDOW], total)]
    is_workflow = any(type(event) is ev.WorkflowStarted for event in thread.events)
    return PageTranscript(thread.id, is_workflow, total, WINDOW, messages, waiting, len(unread))


def withheld_ids(thread: Thread) -> set[str]:
    """The ids of the replies whose text an answer check has not let through."""
    ids: list[str] = []
    for event in thread.events:
        if isinstance(event, ev.GenerationCompleted | ev.WorkflowReturned) and event.held:
            ids.append(f"m{event.seq}")
        elif type(event) is ev.ChecksDecided and (event.stage, event.action) in _LET_THROUGH:
            del ids[-1:]
    return set(ids)


def _shown(
    index: int, message: Message, tools: dict[str | None, str], withheld: set[str], most: int | None
) -> PageMessage:
    is_withheld = bool(message.text) and message.id in withheld
    text = "" if is_withheld else message.text
    requests = [
        (each, json.dumps(each.arguments, ensure_ascii=False)) for each in message.tool_calls
    ]
    sources = [] if is_withheld else citations_of(message)
    quotes = (each.quote or "" for each in sources)
    longest = max(map(len, [text, *(arguments for _, arguments in requests), *quotes]))
    return PageMessage(
        index=index,
        role=message.role,
        text=text[:most],
        tool=tools.get(message.call_id),
        is_error=message.is_error,
        is_cut=most is not None and longest > most,
        withheld=is_withheld,
        requests=[
            PageRequest(each.id, each.name, arguments[:most]) for each, arguments in requests
        ],
        attachments=[each.name or each.media_type for each in message.attachments],
        citations=[PageCitation(c.url, c.title, c.quote and c.quote[:most]) for c in sources],
    )


def citations_of(message: Message) -> list[PageCitation]:
    sources = ((_text(c.url), _text(c.title), _text(c.quote)) for c in message.citations)
    return [PageCitation(*each) for each in dict.fromkeys(sources)]


def _text(value: object) -> str | None:
    """An imported log may hold anything in a citation."""
    return value if isinstance(value, str) else None
