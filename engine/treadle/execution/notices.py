"""What people outside the process are told about an execution."""

from __future__ import annotations

from typing import Literal

import attrs

from treadle.execution.data.addresses import Address
from treadle.execution.snapshots import ExecutionSummary, OpenCall

NoticeKind = Literal["approval", "question", "doubt", "halted", "finished"]


@attrs.frozen
class Notice:
    """Says that a call waits for a person, or that an execution has halted or finished.

    It can come twice, with the same `id`, and late or out of order. `call`, for the first three
    kinds, and `summary` are as they were when the log had `seq` events.
    """

    id: str
    kind: NoticeKind
    execution_id: str
    tenant: str | None = None
    call: OpenCall | None = None
    summary: ExecutionSummary | None = None
    seq: int = 0

    @property
    def address(self) -> str:
        """Its execution's id and tenant in one, which any method that takes an id takes too."""
        return Address.of(self.execution_id, self.tenant)

    def link(self, page: str) -> str:
        """Where the server at the URL `page` shows the execution, with its call's card."""
        from urllib.parse import urlencode

        place = {"id": self.execution_id, "tenant": self.tenant, "call": self.call and self.call.id}
        query = urlencode({name: value for name, value in place.items() if value})
        return f"{page.rstrip('/')}/#/execution?{query}"
