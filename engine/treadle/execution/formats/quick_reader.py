"""Reads the four events of an ordinary turn straight from JSON text, at a third of the cost.

It takes only lines that the codec would take, and gives the same events. Anything else, right
or wrong, it leaves to the codec, which alone says what is wrong.
"""

from __future__ import annotations

from typing import Annotated, Any

import msgspec

from treadle.execution import events as ev
from treadle.execution.data.encoded import packed
from treadle.execution.data.values import MAX_VALUE_BYTES
from treadle.execution.messages import ToolRequest
from treadle.execution.usage import Usage

_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_Number = Annotated[float, msgspec.Meta(ge=0, lt=1e19)]
_Scalar = str | Annotated[int, msgspec.Meta(gt=-(1 << 62), lt=1 << 62)] | float | bool | None
_Flat = dict[str, _Scalar]
_LONGEST = MAX_VALUE_BYTES // 8  # written again, no value in such a line grows past the bound


def _nested(levels: int) -> Any:
    """The type of JSON up to this depth. msgspec checks it as it parses, so no walk is needed."""
    inner = _nested(levels - 1) if levels > 1 else _Scalar
    return _Scalar | list[inner] | dict[str, inner]  # type: ignore[valid-type]


_Result: Any = _nested(6)  # each further level doubles the time to build the decoder


class _Strict(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    pass


class _Usage(_Strict):
    input: _Count = 0
    output: _Count = 0
    cached: _Count = 0
    cache_write: _Count = 0
    reasoning: _Count = 0
    cost: _Number | None = None


class _Request(_Strict):
    name: str
    id: str
    arguments: _Flat = msgspec.field(default_factory=dict)
    provider_id: str | None = None


class _Line(_Strict, kw_only=True, tag_field="type", tag=True):
    """The line of one event. Each subclass has its event's name, which msgspec takes as its tag."""

    seq: _Count
    time: _Number
    thread_id: str
    parent_thread_id: str | None = None

    def event(self) -> ev.Event:
        raise NotImplementedError


class GenerationStarted(_Line):
    agent_id: str
    model: str
    instructions: str
    messages: str

    def event(self) -> ev.Event:
        return ev.GenerationStarted(
            self.seq, self.time, self.thread_id, self.parent_thread_id,
            self.agent_id, self.model, self.instructions, self.messages,
        )  # fmt: skip


class GenerationCompleted(_Line):
    model: str
    usage: _Usage
    text: str = ""
    tool_calls: tuple[_Request, ...] = ()

    def event(self) -> ev.Event:
        u = self.usage
        usage = Usage(
            u.input,
            u.output,
            cached=u.cached,
            cache_write=u.cache_write,
            reasoning=u.reasoning,
            cost=u.cost,
        )
        calls = [ToolRequest(c.name, c.arguments, c.id, c.provider_id) for c in self.tool_calls]
        return ev.GenerationCompleted(
            self.seq, self.time, self.thread_id, self.parent_thread_id,
            self.model, usage, self.text, tuple(calls),
        )  # fmt: skip


class CallStarted(_Line):
    call_id: str

    def event(self) -> ev.Event:
        return ev.CallStarted(
            self.seq, self.time, self.thread_id, self.parent_thread_id, self.call_id
        )


class CallCompleted(_Line):
    call_id: str
    result: _Result = None
    held: bool = False

    def event(self) -> ev.Event:
        # The line's own text will not do. Another program may have spaced or escaped it anew, and
        # the model must be shown the same text as before.
        return ev.CallCompleted(
            self.seq, self.time, self.thread_id, self.parent_thread_id,
            self.call_id, packed(self.result), self.held,
        )  # fmt: skip


_decode: Any = msgspec.json.Decoder(
    GenerationStarted | GenerationCompleted | CallStarted | CallCompleted
).decode


def read(line: str | bytes) -> ev.Event | None:
    if len(line) > _LONGEST:
        return None
    try:
        parsed: _Line = _decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return parsed.event()
