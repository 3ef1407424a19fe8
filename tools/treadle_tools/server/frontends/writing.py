"""What the writers of both protocols have in common."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import msgspec

from treadle import Approval, OpenCall
from treadle_tools.server.frontends import updates as up
from treadle_tools.server.tasks import records

Item = dict[str, Any]
Items = Iterator[Item]


class Writer(Protocol):
    """Writes updates in one protocol. It may end the stream early, by setting `has_ended`.

    `trailer` is what the protocol sends after its last item.
    """

    seen: up.Seen
    has_ended: bool
    trailer: bytes

    def begin(self) -> Items: ...

    def write(self, update: up.Update) -> Items: ...


def item(type: str, **fields: Any) -> Item:
    """Both protocols' clients refuse a null where a field is optional."""
    return {"type": type, **without_nulls(**fields)}


def without_nulls(**fields: Any) -> Item:
    return {name: value for name, value in fields.items() if value is not None}


def approval_terms(call: OpenCall) -> Item | None:
    """Who may approve a call, and who has. None if anybody may, and no reason is given."""
    if call.kind != "approval" or call.policy == Approval():
        return None
    return {"policy": records.policy_of(call), "approvedBy": call.approved_by}


def text_of(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
