"""The queries and bodies that requests may have. A2A's decisions have the same fields."""

from typing import Annotated, Any

import attrs
import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from treadle import Attachment, HaltReason, Limits, TaskExecutionError
from treadle_tools.server.principal import Permission
from treadle_tools.server.tasks.access import Caller
from treadle_tools.server.wire import CallKind, Id, LiftableHalt, TaskState, Text

Words = Annotated[str, Meta(description="Words that must all be in a user's text, an id or a call")]
Pairs = Annotated[str, Meta(description='A JSON object, such as {"team": "eu"}')]
Milliseconds = Annotated[int, Meta(ge=0, le=2**53, description="Since 1970")]

_TO_DECIDE: dict[CallKind, Permission] = {
    "approval": "decide",
    "doubt": "manage",
    "question": "submit",
}


class Paging(Struct, forbid_unknown_fields=True):
    cursor: Annotated[str, Meta(pattern="^[0-9]{1,18}$")] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class MetadataFilter(Paging):
    """`metadata` is a JSON object, all of whose pairs a task's own must have."""

    metadata: Pairs | None = None

    def as_keywords(self) -> dict[str, Any]:
        return {**given(self), "metadata": _pairs_in(self.metadata)}


class Search(Paging):
    """What narrows the lists of tasks and of waiting calls, and a bulk resume."""

    q: Words | None = None
    session_id: Id | None = None
    state: TaskState | None = None
    agent_id: Id | None = None
    tool: Id | None = None
    kind: CallKind | None = None
    since_ms: Milliseconds | None = None
    until_ms: Milliseconds | None = None
    mine: Annotated[bool, Meta(description="Only what the caller can decide now")] = False

    def keywords_for(self, caller: Caller) -> dict[str, Any]:
        """For the functions of `lists`. A `kind` that is empty matches nothing."""
        keywords = {"tenant": caller.tenant, **given(self)}
        for name in ("since", "until"):
            if (ms := keywords.pop(f"{name}_ms")) is not None:
                keywords[name] = ms / 1000
        if keywords.pop("mine"):
            keywords["decidable_by"] = caller.name, caller.principal.roles
            kinds = [kind for kind, needs in _TO_DECIDE.items() if caller.can(needs)]
            keywords["kind"] = [kind for kind in kinds if self.kind in (None, kind)]
        return keywords


class CallFilter(Search):
    metadata: Pairs | None = None
    halt_reason: HaltReason | None = None
    total: Annotated[bool, Meta(description="Also count all the pages")] = False

    def keywords_for(self, caller: Caller) -> dict[str, Any]:
        return {**super().keywords_for(caller), "metadata": _pairs_in(self.metadata)}


class TaskFilter(CallFilter):
    rehearsal_of: Id | None = None


def _pairs_in(metadata: str | None) -> dict[str, Any]:
    try:
        return msgspec.json.decode(metadata or "{}", type=dict[str, Any])
    except (ValueError, RecursionError):
        raise TaskExecutionError(
            'metadata must be a JSON object, such as {"team": "eu"}.'
        ) from None


class RecordForm(Struct):
    """With `artifact_data` false, the record names each file and leaves its data out."""

    artifact_data: bool = True


class CreationForm(RecordForm):
    """`deltas` says that a reader of deltas is about to come, so the first reply streams too."""

    deltas: bool = False


class StreamForm(Struct):
    """With `deltas`, text, reasoning and tools' progress come too, as they are made."""

    deltas: bool = False


class DecisionForm(RecordForm):
    """With `record` false the answer is 204, which costs the same however many calls wait."""

    record: bool = True


class BulkResume(Search, kw_only=True):
    """`halted` is the reason to lift. Send `next_cursor` as `cursor` until it is null.

    The other fields narrow it as they do a list of tasks.
    """

    halted: LiftableHalt
    metadata: dict[str, Any] | None = None

    def keywords_for(self, caller: Caller) -> dict[str, Any]:
        if self.q or self.tool or self.metadata:
            caller.require("read")  # what matches would tell them what the tasks hold
        keywords = super().keywords_for(caller)
        return {**keywords, "tenant": caller.only_tenant if self.session_id else caller.tenant}


class NoFields(Struct, forbid_unknown_fields=True):
    """No body is needed. A field is refused, since its sender means something else."""


class Approval(Struct, forbid_unknown_fields=True):
    """`arguments` replaces the call's own, and must fit the tool's schema.

    `remember` also approves the agent's later calls of the tool, unless a policy says who may.
    """

    arguments: dict[str, Any] | None = None
    remember: bool = False


class Forgetting(Struct, forbid_unknown_fields=True):
    """`tool` is the name of the tool whose calls need approval again."""

    tool: Id


class Rejection(Struct, forbid_unknown_fields=True):
    """The model is told `reason`. `withdraw` also takes back an approval that is unused."""

    reason: str | None = None
    withdraw: bool = False


class Answer(Struct, forbid_unknown_fields=True):
    text: Text


class Resolution(Struct, forbid_unknown_fields=True):
    """Exactly one of: the call's `result`, the `error` that it failed with, and `retry`."""

    result: Any | UnsetType = UNSET
    error: str | None = None
    retry: bool = False


class Signal(Struct, forbid_unknown_fields=True):
    """`value` is what the wait gives. A signal with the same `key` again changes nothing."""

    value: Any = None
    key: Id | None = None


class NewMessage(Struct, forbid_unknown_fields=True):
    """Text, attachments or both. A message with the same `key` again changes nothing.

    `interrupt` also cuts off model calls, and ends the calls that wait or have not started.
    """

    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    interrupt: bool = False
    key: Id | None = None


class Forking(Struct, forbid_unknown_fields=True):
    """`at` is the last event to keep. With a `task_id` for the fork, it is safe to send again."""

    at: Annotated[int, Meta(ge=1)]
    task_id: Id | None = None


def _limit_field(name: str) -> tuple[str, Any, Any]:
    least = int(name == "max_concurrency")
    number = Annotated[float, Meta(ge=0)] if name == "max_cost" else Annotated[int, Meta(ge=least)]
    return name, number | None | UnsetType, UNSET


LimitChanges = msgspec.defstruct(
    "LimitChanges",
    [_limit_field(field.name) for field in attrs.fields(Limits)],
    forbid_unknown_fields=True,
)


def given(body: Struct) -> dict[str, Any]:
    """Its fields, as keyword arguments."""
    return {k: v for k, v in msgspec.structs.asdict(body).items() if v is not UNSET}
