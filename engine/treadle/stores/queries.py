"""Filters and pages for the lists that a store serves."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar, overload

import attrs

from treadle.errors import TaskExecutionError
from treadle.execution.data.addresses import NO_TENANT, Address, checked_tenant, is_name
from treadle.execution.data.values import UnstorableError, normalise
from treadle.execution.status import HaltReason, Status
from treadle.stores.searching.search import Search, checked_approver, checked_name, checked_words

T = TypeVar("T")

MAX_PAGE = 1000


class _Filters(TypedDict, total=False):
    status: str | Iterable[str] | None
    halt_reason: str | Iterable[str] | None
    session_id: str | None
    metadata: Mapping[str, object] | None
    tenant: str | None


class SearchFilters(TypedDict, total=False):
    q: str | None
    agent_id: str | None
    tool: str | None
    since: float | None
    until: float | None
    decidable_by: tuple[str | None, Iterable[str]] | None


class CallCountFilters(_Filters, SearchFilters, total=False):
    kind: str | Iterable[str] | None


class CountFilters(CallCountFilters, total=False):
    rehearsal_of: str | None
    due_by: float | None
    first_of_session: bool


class CallFilters(_Filters, SearchFilters, total=False):
    cursor: str | None
    limit: int


class ScanFilters(CountFilters, total=False):
    oldest_first: bool


class ListFilters(ScanFilters, CallFilters, total=False):
    pass


@attrs.frozen
class Query:
    """A checked filter. Rows have a number that only grows, and `after` is the last one seen.

    An execution matches `labels` if it has every one: see `labels_of`. A `tenant` of `None`
    matches every tenant's tasks, and `NO_TENANT` those that have none.
    """

    statuses: tuple[str, ...] = ()
    halt_reasons: tuple[str, ...] = ()
    session_id: str | None = None
    labels: tuple[bytes, ...] = ()
    due_by: float | None = None
    after: int | None = None
    limit: int = 100
    oldest_first: bool = False
    first_of_session: bool = False
    tenant: str | None = None
    _search: Search | None = attrs.field(default=None, kw_only=True, repr=False, alias="_search")


class WakeUp(NamedTuple):
    """An execution that waits for a driver.

    `status` tells why: it is `pending`, it is `halted` and its time has come, or it still says
    `running` and its driver has died. A tenant's `id` and `session_id` are each an `Address`.
    """

    id: str
    status: Status
    session_id: str | None


@attrs.frozen(eq=False)
class Page(Sequence[T], Generic[T]):
    """One page of a list. Pass `next_cursor` as `cursor` for the next; `None` ends the list."""

    items: list[T]
    next_cursor: str | None = None

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        return self.items[index]

    def __len__(self) -> int:
        return len(self.items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Page | list) and self.items == list(other)


def labels_of(metadata: Mapping[str, object]) -> tuple[bytes, ...]:
    """A digest of each key with its value, which lets any metadata be indexed."""
    import hashlib

    return tuple(
        hashlib.sha256(json.dumps(item, sort_keys=True).encode()).digest()[:16]
        for item in metadata.items()
    )


def is_id(id: object) -> bool:
    return isinstance(id, Address) or is_name(id)


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def checked_time(value: object, what: str = "due_by") -> float | None:
    if value is None or (isinstance(value, int | float) and abs(value) < 1e18):
        return value
    raise TaskExecutionError(f"{what} must be seconds since 1970, not {repr(value)[:80]}.")


def choices(value: Any, of: Iterable[str], what: str) -> tuple[str, ...]:
    values = () if value is None else tuple(value) if _is_several(value) else (value,)
    allowed = [str(each) for each in of]
    for each in values:
        if each not in allowed:
            hint = " Give that as halt_reason." if each in tuple(HaltReason) else ""
            raise TaskExecutionError(f"{what} is one of {', '.join(allowed)}, not {each!r}.{hint}")
    return tuple(map(str, values))


def bad_cursor(cursor: object) -> TaskExecutionError:
    return TaskExecutionError(f"cursor must be a page's next_cursor, not {repr(cursor)[:80]}.")


def checked_query(
    *,
    status: str | Iterable[str] | None = None,
    halt_reason: str | Iterable[str] | None = None,
    session_id: str | None = None,
    metadata: Mapping[str, object] | None = None,
    cursor: str | None = None,
    limit: int = 1,
    tenant: str | None = None,
) -> Query:
    if tenant not in (None, NO_TENANT):
        tenant = checked_tenant(tenant)
    elif tenant is None and isinstance(session_id, Address):
        tenant, session_id = session_id.tenant, session_id.id
    if type(limit) is not int or not 1 <= limit <= MAX_PAGE:
        raise TaskExecutionError(f"limit must be from 1 to {MAX_PAGE}, not {limit!r}.")
    if cursor is not None and not (
        isinstance(cursor, str) and cursor.isascii() and cursor.isdigit() and len(cursor) < 19
    ):
        raise bad_cursor(cursor)
    if session_id is not None and not is_name(session_id):
        raise TaskExecutionError(f"session_id {repr(session_id)[:80]} is no valid id.")
    try:
        labels = labels_of(normalise(metadata or {}))
    except (UnstorableError, AttributeError):
        raise TaskExecutionError("metadata must be a dict of JSON values.") from None
    return Query(
        statuses=choices(status, Status, "status"),
        halt_reasons=choices(halt_reason, HaltReason, "halt_reason"),
        session_id=session_id,
        labels=labels,
        after=None if cursor is None else int(cursor),
        limit=limit + 1,  # one more tells whether the list goes on
        tenant=tenant,
    )


def checked_search(filters: SearchFilters, **checked: Any) -> Search | None:
    """`None` if it leaves nothing out."""
    if unknown := filters.keys() - SearchFilters.__annotations__.keys():
        raise TypeError(f"There is no filter {min(unknown)!r}.")
    search = Search(
        words=checked_words(filters.get("q")),
        agent_id=checked_name(filters.get("agent_id"), "agent_id"),
        tool=checked_name(filters.get("tool"), "tool"),
        since=checked_time(filters.get("since"), "since"),
        until=checked_time(filters.get("until"), "until"),
        approver=checked_approver(filters.get("decidable_by")),
        **checked,
    )
    return None if search == Search() else search


def every_row(
    select: Callable[[Query], Sequence[tuple[int, T]]], query: Query
) -> Iterator[tuple[int, T]]:
    """Every page of the query. Its search is left out, since a store may not know of searches."""
    query = attrs.evolve(query, limit=MAX_PAGE, _search=None)
    while rows := select(query):
        yield from rows
        query = attrs.evolve(query, after=rows[-1][0])


def page_of(rows: Sequence[tuple[object, T]], limit: int) -> Page[T]:
    cursor = str(rows[limit - 1][0]) if len(rows) > limit else None
    return Page([item for _, item in rows[:limit]], cursor)
