"""Requests and whole logs hold the operator's instructions, so they need `manage` beside `read`."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

from treadle import TaskExecution, to_jsonl
from treadle_tools.server import wire
from treadle_tools.server.tasks import records
from treadle_tools.server.viewing.trials import comparison, requests
from treadle_tools.server.viewing.values import Count
from treadle_tools.server.web.operations import Call, Operation
from treadle_tools.server.web.responses import download

T = TypeVar("T")

MOST_REHEARSALS = 10


class AtEvent(Struct, forbid_unknown_fields=True):
    at: Annotated[int, Meta(ge=1, le=2**53)]


class FromRow(Struct, forbid_unknown_fields=True):
    start: Count | None = None


class PageRelatives(Struct):
    """`rehearsals` are the newest ones."""

    origin: comparison.PageOrigin | None
    rehearsals: list[wire.TaskSummary]
    has_more: bool


async def _as_manager(call: Call, look: Callable[[TaskExecution], T]) -> T:
    execution = await call.service.engine.load(call.address)
    call.caller.require("read")
    return await call.service.reader.look_at(execution, look)


async def page_request(call: Call) -> requests.PageSent | None:
    """For the page only: what a model call was sent, or null if the log lacks that."""

    def read(execution: TaskExecution) -> requests.PageSent | None:
        request = execution.request_at(call.query.at)
        return requests.of(request) if request else None

    return await _as_manager(call, read)


async def page_log(call: Call) -> Response:
    """For the page only: the log up to an event, as JSON Lines."""
    return await _as_manager(call, lambda task: download(to_jsonl(task.at(call.query.at))))


async def page_relatives(call: Call) -> PageRelatives:
    """For the page only: what a task is a fork or a rehearsal of, and its own rehearsals."""
    origin = await call.service.reader.look(call.address, comparison.origin_of)
    page = await call.service.engine.list(
        rehearsal_of=call.path["task_id"], tenant=call.caller.only_tenant, limit=MOST_REHEARSALS
    )
    return PageRelatives(origin, list(map(records.summary_of, page)), bool(page.next_cursor))


async def page_comparison(call: Call) -> comparison.PageComparison:
    """For the page only: a fork or a rehearsal beside its original."""
    engine, reader = call.service.engine, call.service.reader
    trial = await engine.load(call.address)
    if (origin := await reader.look_at(trial, comparison.origin_of)) is None:
        raise HTTPException(404, f"Task {trial.id!r} is neither a fork nor a rehearsal.")
    original = await engine.load(call.caller.address(origin.task_id))
    events = len(trial.events) + len(original.events)
    return await reader.work(
        events, lambda: comparison.of(trial, origin, original, call.query.start)
    )


_TASK = "/page/tasks/{task_id}"
_Sent, _Compared = requests.PageSent | None, comparison.PageComparison

OPERATIONS = [
    Operation("GET", f"{_TASK}/request", page_request, _Sent, AtEvent, needs="manage"),
    Operation("GET", f"{_TASK}/log", page_log, query=AtEvent, needs="manage"),
    Operation("GET", f"{_TASK}/relatives", page_relatives, PageRelatives, needs="read"),
    Operation("GET", f"{_TASK}/comparison", page_comparison, _Compared, FromRow, needs="read"),
]
