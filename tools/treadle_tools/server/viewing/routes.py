"""Read routes that only the page needs. The app serves them behind the token, like the rest.

They are all under `/page/`, and change with the page: programs should use the other routes.
"""

import base64
from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

from treadle import TaskExecution, TaskNotFoundError, UnreadableLogError
from treadle_tools.server.tasks import lists
from treadle_tools.server.tasks.inputs import CallFilter
from treadle_tools.server.viewing import briefing, cards, moment, outcomes, timeline, transcript
from treadle_tools.server.viewing.values import Count
from treadle_tools.server.web.operations import Call, Operation
from treadle_tools.server.web.responses import download
from treadle_tools.server.wire import CountedListing, Listing

T = TypeVar("T")


class After(Struct, forbid_unknown_fields=True):
    after: Count = 0


class Search(moment.Place):
    q: Annotated[str, Meta(max_length=500)] = ""


class WhichAttachment(moment.Place):
    message: Count = 0
    index: Count = 0


class Which(Struct, forbid_unknown_fields=True):
    index: Count


class Tasks(Struct, forbid_unknown_fields=True):
    """Each is an id and a tenant."""

    tasks: Annotated[list[tuple[str, str | None]], Meta(max_length=50)] = []


async def _of_task(call: Call, look: Callable[[TaskExecution], T]) -> T:
    return await call.service.reader.look(call.address, look)


async def page_inbox(call: Call) -> Listing[cards.PageCard]:
    """For the page only: the calls that wait, with their arguments as exact text."""
    read = partial(lists.calls_with_rows, **call.query.keywords_for(call.caller))
    page = await call.service.reader.read(read)
    return lists.with_items(page, [cards.card(each, row.input) for each, row in page.items])


async def page_briefings(call: Call) -> list[briefing.PageBriefing | None]:
    """For the page only: each task's request and, for those who decide, its waiting calls' tools.

    A task that is gone or unreadable gives null, so that it holds up no other's card.
    """
    read = partial(briefing.of, with_tools=call.caller.can("decide") or call.caller.can("manage"))

    async def briefing_of(task_id: str, tenant: str | None) -> briefing.PageBriefing | None:
        try:
            caller = call.caller if tenant is None else call.caller.naming(tenant)
            return await call.service.reader.look(caller.address(task_id), read)
        except (TaskNotFoundError, UnreadableLogError):
            return None

    return [await briefing_of(*task) for task in call.body.tasks]


async def page_outcome(call: Call) -> outcomes.PageOutcome | None:
    """For the page only: what became of a call, or null while it waits. It changes nothing."""
    call_id, by = call.path["call_id"], call.caller.name
    return await _of_task(call, lambda task: outcomes.outcome(task, call_id, call.body, by))


async def page_timeline(call: Call) -> timeline.PageTimeline:
    """For the page only: a mark for each of the next events, and the lanes that they open."""
    task, head = await call.service.reader.position(call.address)
    if call.query.after >= head:  # as for most polls, which so cost the same for any log
        return timeline.empty(task, head)
    return await _of_task(call, lambda task: timeline.since(task, call.query.after))


async def page_moment(call: Call) -> moment.PageMoment:
    """For the page only: the execution just after one event, by default its last."""
    return await _of_task(call, lambda task: moment.of(task, call.query))


async def page_search(call: Call) -> transcript.PageMatches:
    """For the page only: the messages of a thread that hold a text."""

    def search(task: TaskExecution) -> transcript.PageMatches:
        _, thread = moment.locate(task, call.query)
        return transcript.search(thread, call.query.q)

    return await _of_task(call, search)


async def page_attachment(call: Call) -> Response:
    """For the page only: the bytes of a file in a message."""
    query = call.query

    def read(task: TaskExecution) -> Response:
        message = transcript.message_at(*moment.locate(task, query), query.message)
        for found in message.attachments[query.index : query.index + 1] if message else ():
            if found.data is not None:
                return download(base64.b64decode(found.data))
        raise HTTPException(404, f"Message {query.message} holds no file {query.index}.")

    return await _of_task(call, read)


async def page_artifact(call: Call) -> Response:
    """For the page only: the bytes of an artifact."""
    index = call.query.index

    def read(task: TaskExecution) -> Response:
        for found in task.artifacts[index : index + 1]:
            return download(found.data)
        raise HTTPException(404, f"The task has no artifact {index}.")

    return await _of_task(call, read)


_TASK = "/page/tasks/{task_id}"

_view = partial(Operation, "GET", needs="read")

OPERATIONS = [
    _view("/page/inbox", page_inbox, CountedListing[cards.PageCard], query=CallFilter),
    Operation(
        "POST",
        "/page/briefings",
        page_briefings,
        list[briefing.PageBriefing | None],
        body=Tasks,
        needs="read",
    ),
    Operation(
        "POST",
        f"{_TASK}/calls/{{call_id}}",
        page_outcome,
        outcomes.PageOutcome | None,
        body=outcomes.PageWait,
        needs="read",
    ),
    _view(f"{_TASK}/timeline", page_timeline, timeline.PageTimeline, query=After),
    _view(f"{_TASK}/moment", page_moment, moment.PageMoment, query=moment.Position),
    _view(f"{_TASK}/search", page_search, transcript.PageMatches, query=Search),
    _view(f"{_TASK}/attachment", page_attachment, query=WhichAttachment),
    _view(f"{_TASK}/artifact", page_artifact, query=Which),
]
