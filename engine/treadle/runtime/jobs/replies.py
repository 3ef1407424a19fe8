"""Makes whatever a model returned fit for the log, or refuses it."""

from __future__ import annotations

from typing import get_args

import attrs
import msgspec

from treadle.errors import ModelError
from treadle.execution.data.values import (
    MAX_CALLS_PER_REPLY,
    MAX_VALUE_BYTES,
    Json,
    UnstorableError,
    check_size,
    clean_text,
    excerpt,
    normalise,
)
from treadle.execution.formats import codec
from treadle.execution.messages import CITATION, Citation, ProviderBlock, StopReason, ToolRequest
from treadle.execution.requests import Reply
from treadle.execution.usage import COUNTS, Usage, is_plain
from treadle.runtime.plan.step import Replied

_STOP_REASONS = get_args(StopReason)
_UNKNOWN = Usage(None, None)
_decode = msgspec.json.Decoder().decode


def accept(model_name: str, reply: Reply) -> Replied:
    """Raises `ModelError` for what is no reply."""
    if not isinstance(reply, Reply) or reply.stop_reason not in _STOP_REASONS:
        raise ModelError(f"generate must return a Reply, and gave {repr(reply)[:200]}.")
    if len(reply.tool_calls) > MAX_CALLS_PER_REPLY:
        raise ModelError(
            f"The reply has {len(reply.tool_calls)} tool calls, and at most "
            f"{MAX_CALLS_PER_REPLY} are allowed."
        )
    try:
        text = normalise(str(reply.text)) if reply.text else ""
        calls = list(map(_call, reply.tool_calls))
        blocks = tuple(map(_block, reply.blocks)) if reply.blocks else ()
        if reply.citations:
            blocks += tuple(map(_citation, reply.citations))
        if len(calls) + len(blocks) > 1:
            check_size((calls, blocks))
    except UnstorableError as error:
        raise ModelError(f"The reply {error}.") from None
    usage = reply.usage if reply.usage and _is_sound(reply.usage) else _UNKNOWN
    return Replied(model_name, text, calls, reply.stop_reason, blocks, usage)


def _is_sound(usage: Usage) -> bool:
    """Whether the log could read these counts back."""
    if type(usage) is not Usage or not (type(usage.input) is type(usage.output) is int):
        return False
    if is_plain(usage):
        return 0 <= usage.input < 1 << 62 and 0 <= usage.output < 1 << 62
    counts = [getattr(usage, name) for name in COUNTS]
    costs = [usage.estimated_cost, 0.0 if usage.cost is None else usage.cost]
    return all(map(codec.is_count, counts)) and all(map(codec.is_number, costs))


def _block(block: ProviderBlock) -> ProviderBlock:
    return ProviderBlock(normalise(str(block.provider)), normalise(block.data))


def _citation(citation: Citation) -> ProviderBlock:
    fields = attrs.asdict(citation, filter=lambda _, value: value is not None)
    return ProviderBlock(CITATION, normalise(fields))


def _call(request: ToolRequest) -> tuple[str, Json, str | None]:
    provider_id = None if request.id is None else normalise(str(request.id))
    return normalise(str(request.name)), _parsed(request.arguments), provider_id


def _parsed(arguments: object) -> Json:
    """An object, or else text: the call then gets an error result, and the reply stands."""
    raw = arguments if isinstance(arguments, str) else None
    try:
        if raw is not None and len(raw) <= MAX_VALUE_BYTES:
            arguments = _decode(clean_text(raw)) if raw.strip() else {}
        plain = normalise(arguments)
    except (msgspec.DecodeError, RecursionError):
        plain = None
    except UnstorableError as error:
        return f"[left out: the value {error}]"
    if type(plain) is dict:
        return plain
    return excerpt(
        clean_text(raw) if raw is not None else msgspec.json.encode(plain).decode(), 1 << 20
    )
