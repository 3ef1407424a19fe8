"""`TaskDialer`: a typed client for the HTTP API."""

from __future__ import annotations

import builtins
import time
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import anyio
import attrs
import httpx2
import msgspec

from treadle import Attachment, TreadleError
from treadle_tools.server import wire
from treadle_tools.server.principal import Principal
from treadle_tools.server.wire import AgentTaskRecord, Listing, TaskDefinition, TaskState

T = TypeVar("T")

_UNSET: Any = object()
_BUSY = (TaskState.SUBMITTED, TaskState.WORKING)
_NO_DATA = {"artifact_data": "false"}
_DELTAS = {"deltas": "true"}
_RETRY_SECONDS = 0.25
_SILENCE_SECONDS = 60  # the server pings an idle stream more often than this


class Search(TypedDict, total=False):
    """The filters that the lists of tasks and of waiting calls share with a bulk resume."""

    q: str | None
    agent_id: str | None
    tool: str | None
    since_ms: int | None
    until_ms: int | None
    mine: bool


class DialError(TreadleError):
    """A call failed. `status` is the HTTP status, or `None` if no answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class TaskDialer:
    """Calls the server at `url`, which includes any prefix that it is mounted under.

    A stream that breaks goes on where it was, if the server is back within `patience` seconds.
    `client` replaces the dialer's own connections, and stays yours to close. Without
    `artifact_data`, records name each file and leave its data out, for `artifact` to get.
    `tenant=` says whose tasks are meant, for a token that has no tenant of its own.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        timeout: float = 30,
        patience: float = 30,
        client: httpx2.AsyncClient | None = None,
        artifact_data: bool = True,
    ) -> None:
        self._url, self._timeout, self._patience = url.rstrip("/"), timeout, patience
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._form = {} if artifact_data else _NO_DATA
        self._owns_client = client is None
        # Each stream holds a connection, so a bounded pool would make other calls wait for ever.
        self._client = client or httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None))

    async def aclose(self) -> None:
        if self._owns_client:
            await self._client.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def create(
        self, task: TaskDefinition | str, *, deltas: bool = False, tenant: str | None = None
    ) -> AgentTaskRecord:
        """Hand in a task. With a `task_id` of your own, it is safe to send again.

        `deltas` says that you will stream them, so that the first reply too comes in pieces.
        """
        task = TaskDefinition(task) if isinstance(task, str) else task
        if task.task_id is None:
            task = attrs.evolve(task, task_id=str(uuid.uuid4()))
        # An older server refuses a field that it does not know, so those not in use are left out.
        body = attrs.asdict(task, recurse=False, filter=lambda field, v: v != field.default)
        query = {**self._form, **(_DELTAS if deltas else {}), "tenant": tenant}
        return await self._call("POST", ["tasks"], AgentTaskRecord, body, query)

    async def send(
        self,
        task_id: str,
        text: str = "",
        *,
        attachments: Sequence[Attachment] = (),
        interrupt: bool = False,
        key: str | None = None,
        tenant: str | None = None,
    ) -> AgentTaskRecord:
        """Give a message to a task that is not final. With a `key`, it is safe to send again."""
        return await self._post_to_task(
            task_id,
            "messages",
            text=text,
            attachments=attachments,
            interrupt=interrupt,
            key=key,
            tenant=tenant,
        )

    async def get(self, task_id: str, *, tenant: str | None = None) -> AgentTaskRecord:
        return await self._record(task_id, self._form, tenant)

    async def artifact(self, task_id: str, artifact_id: str, *, tenant: str | None = None) -> bytes:
        """The bytes of one of a record's artifacts. Text comes as UTF-8."""
        path = ["tasks", task_id, "artifacts", artifact_id]
        return (await self._request("GET", path, query={"tenant": tenant})).content

    async def result(self, task_id: str, *, tenant: str | None = None) -> wire.TaskResult:
        """The result so far: `data.state` says whether it is final."""
        path = ["tasks", task_id, "result"]
        return await self._call("GET", path, wire.TaskResult, query={"tenant": tenant})

    async def wait(self, task_id: str, *, tenant: str | None = None) -> AgentTaskRecord:
        """The record, once the task is final or waits on a person. Its polls carry no files.

        A task that waits for a signal or a time is `working`, so this goes on through that.
        """
        pause = 0.02
        while True:
            record = await self._record(task_id, _NO_DATA, tenant)
            lacks_data = not self._form and any(a.encoding == "omitted" for a in record.artifacts)
            if lacks_data and record.state not in _BUSY:
                record = await self.get(task_id, tenant=tenant)  # it may have been resumed since
            if record.state not in _BUSY:
                return record
            await anyio.sleep(pause)
            pause = min(pause * 1.5, 1)

    async def list(
        self,
        *,
        session_id: str | None = None,
        state: TaskState | str | None = None,
        cursor: str | None = None,
        limit: int = 100,
        metadata: Mapping[str, object] | None = None,
        tenant: str | None = None,
        kind: wire.CallKind | None = None,
        halt_reason: str | None = None,
        rehearsal_of: str | None = None,
        **search: Unpack[Search],
    ) -> Listing[wire.TaskSummary]:
        """One page of tasks, newest first. Every word of `q` must be in its input, id or calls."""
        query = {"session_id": session_id, "state": state, "cursor": cursor, "limit": limit}
        query |= {"metadata": _as_json(metadata), "tenant": tenant}
        query |= {"kind": kind, "halt_reason": halt_reason, "rehearsal_of": rehearsal_of}
        query |= _search_query(search)
        return await self._call("GET", ["tasks"], Listing[wire.TaskSummary], query=query)

    async def count(self, **filters: Any) -> int:
        """How many tasks `list` has with these filters, through all its pages."""
        return await self._total("tasks", filters)

    async def approvals(
        self,
        *,
        session_id: str | None = None,
        kind: wire.CallKind | None = None,
        cursor: str | None = None,
        limit: int = 100,
        metadata: Mapping[str, object] | None = None,
        tenant: str | None = None,
        halt_reason: str | None = None,
        **search: Unpack[Search],
    ) -> Listing[wire.WaitingCall]:
        """One page of the calls that wait on a person, oldest first."""
        query = {"session_id": session_id, "kind": kind, "cursor": cursor, "limit": limit}
        query |= {"metadata": _as_json(metadata), "tenant": tenant, "halt_reason": halt_reason}
        query |= _search_query(search)
        return await self._call("GET", ["approvals"], Listing[wire.WaitingCall], query=query)

    async def count_approvals(self, **filters: Any) -> int:
        """How many calls `approvals` has with these filters, through all its pages."""
        return await self._total("approvals", filters)

    async def _total(self, path: str, filters: Mapping[str, Any]) -> int:
        query = {**_search_query(filters), "metadata": _as_json(filters.get("metadata"))}
        query |= {"limit": 1, "total": "true"}
        return (await self._call("GET", [path], wire.CountedListing[Any], query=query)).total or 0

    async def approve(
        self,
        task_id: str,
        call_id: str,
        arguments: Mapping[str, object] | None = None,
        *,
        remember: bool = False,
        tenant: str | None = None,
    ) -> AgentTaskRecord:
        """If its policy needs more approvers, the call is still among the record's `waiting`."""
        given = {"remember": True} if remember else {}  # an older server refuses the field
        path = task_id, "calls", call_id, "approve"
        return await self._post_to_task(*path, tenant=tenant, arguments=arguments, **given)

    async def forget(
        self, task_id: str, tool_name: str, *, tenant: str | None = None
    ) -> AgentTaskRecord:
        """End the remembered approvals of a tool, in this task's whole conversation."""
        return await self._post_to_task(task_id, "forget", tenant=tenant, tool=tool_name)

    async def reject(
        self, task_id: str, call_id: str, reason: str | None = None, *, tenant: str | None = None
    ) -> AgentTaskRecord:
        return await self._post_to_task(
            task_id, "calls", call_id, "reject", reason=reason, tenant=tenant
        )

    async def answer(
        self, task_id: str, call_id: str, text: str, *, tenant: str | None = None
    ) -> AgentTaskRecord:
        return await self._post_to_task(
            task_id, "calls", call_id, "answer", text=text, tenant=tenant
        )

    async def resolve(
        self,
        task_id: str,
        call_id: str,
        result: object = _UNSET,
        *,
        error: str | None = None,
        retry: bool = False,
        tenant: str | None = None,
    ) -> AgentTaskRecord:
        """Settle a call in doubt: it gave `result`, it failed with `error`, or run it again."""
        given = {} if result is _UNSET else {"result": result}
        path = task_id, "calls", call_id, "resolve"
        return await self._post_to_task(*path, error=error, retry=retry, tenant=tenant, **given)

    async def signal(
        self,
        task_id: str,
        name: str,
        value: object = None,
        *,
        key: str | None = None,
        tenant: str | None = None,
    ) -> AgentTaskRecord:
        """Send `value` to a wait for `name`. With a `key`, it is safe to send again."""
        return await self._post_to_task(
            task_id, "signals", name, value=value, key=key, tenant=tenant
        )

    async def set_limits(
        self, task_id: str, *, tenant: str | None = None, **changes: float | None
    ) -> AgentTaskRecord:
        return await self._post_to_task(task_id, "limits", tenant=tenant, **changes)

    async def resume(self, task_id: str, *, tenant: str | None = None) -> AgentTaskRecord:
        return await self._post_to_task(task_id, "resume", tenant=tenant)

    async def resume_all(
        self,
        halted: wire.LiftableHalt,
        *,
        session_id: str | None = None,
        tenant: str | None = None,
        metadata: Mapping[str, object] | None = None,
        kind: wire.CallKind | None = None,
        **search: Unpack[Search],
    ) -> builtins.list[wire.TaskSummary]:
        """Lift every halt that has this reason, and give the tasks that had it."""
        filters = {"session_id": session_id, "metadata": metadata, "kind": kind, **search}
        lifted, body = [], {name: value for name, value in filters.items() if value is not None}
        body["halted"] = halted
        while True:
            page = await self._call(
                "POST", ["resume"], Listing[wire.TaskSummary], body, {"tenant": tenant}
            )
            lifted += page.items
            if page.next_cursor is None:
                return lifted
            body["cursor"] = page.next_cursor

    async def cancel(self, task_id: str, *, tenant: str | None = None) -> AgentTaskRecord:
        return await self._post_to_task(task_id, "cancel", tenant=tenant)

    async def fork(
        self, task_id: str, at: int, *, fork_id: str | None = None, tenant: str | None = None
    ) -> AgentTaskRecord:
        """A paused copy up to event `at`. With a `fork_id`, it is safe to send again."""
        return await self._post_to_task(task_id, "fork", at=at, task_id=fork_id, tenant=tenant)

    async def me(self) -> Principal:
        """Who the server takes this caller for."""
        return await self._call("GET", ["me"], Principal)

    async def stream(
        self, task_id: str, after: int = 0, *, deltas: bool = False, tenant: str | None = None
    ) -> AsyncGenerator[wire.TaskStream, None]:
        """Each event after the index `after`, once, through halts and up to the last.

        With `deltas`, text, reasoning and tools' progress come between them, as they are made.
        """
        deadline, query = None, {**(_DELTAS if deltas else {}), "tenant": tenant}
        while True:
            try:
                async with aclosing(self._listen(task_id, after, query)) as items:
                    async for item in items:
                        deadline = None
                        if isinstance(item, wire.TaskStream):
                            after = item.index
                            yield item
                        if item is True or (item and item.is_last):
                            return
            except DialError as error:
                deadline = deadline or time.monotonic() + self._patience
                if error.status not in (None, 429, 502, 503, 504) or time.monotonic() > deadline:
                    raise
            await anyio.sleep(_RETRY_SECONDS)

    async def _listen(
        self, task_id: str, after: int, query: Mapping[str, Any]
    ) -> AsyncGenerator[wire.TaskStream | bool, None]:
        """The items of one connection.

        A bool comes first, once the server has answered: whether the stream had ended already.
        """
        url = self._url_of(["tasks", task_id, "stream"])
        headers = {**self._headers, "Last-Event-ID": str(after)}
        timeout = httpx2.Timeout(self._timeout, read=_SILENCE_SECONDS)
        try:
            async with self._client.sse(
                url,
                params=_params(query),
                headers=headers,
                timeout=timeout,
                max_event_size=None,
            ) as source:
                if not source.response.is_success:
                    await source.response.aread()
                    raise _refusal(source.response)
                yield source.response.status_code == 204
                async for event in source:
                    if event.data:
                        yield _decoded(event.data, wire.TaskStream, source.response)
        except httpx2.TransportError as error:
            raise self._unreachable(error) from error

    async def _record(
        self, task_id: str, form: Mapping[str, str], tenant: str | None
    ) -> AgentTaskRecord:
        return await self._call(
            "GET", ["tasks", task_id], AgentTaskRecord, query={**form, "tenant": tenant}
        )

    async def _post_to_task(
        self, *path: str, tenant: str | None, **body: object
    ) -> AgentTaskRecord:
        query = {**self._form, "tenant": tenant}
        return await self._call("POST", ["tasks", *path], AgentTaskRecord, body, query)

    async def _call(
        self,
        method: str,
        path: Sequence[str],
        kind: type[T],
        body: object = None,
        query: Mapping[str, Any] | None = None,
    ) -> T:
        response = await self._request(method, path, body, query)
        return _decoded(response.content, kind, response)

    async def _request(
        self,
        method: str,
        path: Sequence[str],
        body: object = None,
        query: Mapping[str, Any] | None = None,
    ) -> httpx2.Response:
        try:
            response = await self._client.request(
                method,
                self._url_of(path),
                content=None if body is None else msgspec.json.encode(body),
                params=_params(query or {}),
                headers=self._headers,
                timeout=self._timeout,
            )
        except httpx2.TransportError as error:
            raise self._unreachable(error) from error
        if not response.is_success:
            raise _refusal(response)
        return response

    def _url_of(self, path: Sequence[str]) -> str:
        # A bare "." or ".." would be resolved, and the request sent to another route.
        parts = ("%2E" * len(p) if p in (".", "..") else quote(p, safe="") for p in path)
        return "/".join([self._url, *parts])

    def _unreachable(self, error: Exception) -> DialError:
        return DialError(f"No answer from {self._url}: {str(error) or type(error).__name__}.")


def _params(query: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in query.items() if value is not None}


def _search_query(filters: Mapping[str, Any]) -> dict[str, Any]:
    return {**filters, "mine": "true" if filters.get("mine") else None}


def _as_json(metadata: Mapping[str, object] | None) -> str | None:
    return msgspec.json.encode(dict(metadata)).decode() if metadata else None


def _refusal(response: httpx2.Response) -> DialError:
    try:
        detail = msgspec.json.decode(response.content, type=wire.Problem).detail
    except ValueError:
        detail = response.reason_phrase
    return DialError(f"The server answered {response.status_code}: {detail}", response.status_code)


def _decoded(content: bytes | str, kind: type[T], response: httpx2.Response) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except ValueError as error:
        message = f"The server's answer is no {kind.__name__}: {error}."
        raise DialError(message, response.status_code) from None
