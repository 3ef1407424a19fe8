"""An operation is declared once, and gives both its route and its OpenAPI entry."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

import attrs
import msgspec
from starlette.requests import Request

from treadle_tools.server.principal import Permission
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.tasks.service import Service


@attrs.frozen
class Call:
    """A request that has passed the guards."""

    service: Service
    request: Request
    path: Mapping[str, str]
    query: Any
    body: Any
    caller: Caller

    @property
    def address(self) -> str:
        """Of the task that the path names."""
        return self.caller.address(self.path["task_id"])


@attrs.frozen
class Operation:
    """The handler's name and docstring are the operation's id and description.

    It returns a value of the type `returns`, or a response. `query` and `body` are the classes
    that it finds on its `Call`, and `statuses` its answers besides the usual refusals. A `foreign`
    one belongs to somebody else's protocol, so fields that its body's class lacks are ignored.
    `needs` has no default, so that no route can be added without saying who may call it.
    """

    method: str
    path: str
    handler: Callable[[Call], Awaitable[Any]]
    returns: Any = None
    query: type[msgspec.Struct] | None = None
    body: type | None = None
    statuses: Mapping[int, str] = {200: "OK"}
    needs: Permission | Literal["sign-in", "nothing"] = attrs.field(kw_only=True)
    streams: bool = False
    foreign: bool = False
