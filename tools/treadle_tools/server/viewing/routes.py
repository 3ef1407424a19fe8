"""Read routes that only the page needs. The app serves them behind the token, like the rest.

They are all under `/page/`, and change with the page: programs should use the other routes.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

from treadle import MAIN_THREAD_ID, TaskExecution
from treadle_tools.server.tasks import lists
from treadle_tools.server.tasks.inputs import CallFilter
from treadle_tools.server.viewing import briefing, cards, moment, outcomes, timeline
from treadle_tools.server.web.operations import Call, Operation, download
from treadle_tools.server.wire import CountedListing, Listing

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0, le=2**53)]


class After(Struct, forbid_unknown_fields=True):
    after: Count = 0


class Position(Struct, forbid_unknown_fields=True):
    """`skip` leaves out that many of the thread's last messages; `whole` names one not to cut."""

    at: Count | None = None
    thread: str = MAIN_THREAD_ID
    skip: Count = 0
    whole: Count | None = None


class Which(Struct, forbid_unknown_fields=True):
    index: Count


async def _of_task(call: Call, look: Callable[[TaskExecution], T]) -> T:
    return await call.service.reader.look(call.address, look)


async def page_inbox(call: Call) -> Listing[cards.PageCard]:
    """For the page only: the calls that wait, with their arguments as exact text."""
    read = partial(lists.calls_with_rows, **call.query.keywords_for(call.caller))
    page = await call.service.reader.read(read)
    return lists.with_items(page, [cards.card(each, row.input) for each, row in page.items])


async def page_briefing(call: Call) -> briefing.PageBriefing:
    """For the page only: a task's request and, for those who decide, its waiting calls' tools."""
    with_tools = call.caller.can("decide") or call.caller.can("manage")
    return await _of_task(call, lambda task: briefing.of(task, with_tools))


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
    query = call.query
    return await _of_task(
        call, lambda task: moment.of(task, query.at, query.thread, query.skip, query.whole)
    )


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
    _view(f"{_TASK}/briefing", page_briefing, briefing.PageBriefing),
    Operation(
        "POST",
        f"{_TASK}/calls/{{call_id}}",
        page_outcome,
        outcomes.PageOutcome | None,
        body=outcomes.PageWait,
        needs="read",
    ),
    _view(f"{_TASK}/timeline", page_timeline, timeline.PageTimeline, query=After),
    _view(f"{_TASK}/moment", page_moment, moment.PageMoment, query=Position),
    _view(f"{_TASK}/artifact", page_artifact, query=Which),
]
