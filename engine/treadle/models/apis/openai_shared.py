"""What OpenAI's two APIs have in common."""

from __future__ import annotations

import re

from treadle.execution.data.values import Json
from treadle.execution.usage import Usage
from treadle.models.adapting.attempts import Attempt, tokens
from treadle.models.content.parts import Parts

_TAKES_NO_SCHEMA = r"gpt-3|gpt-4($|-)|gpt-4o-2024-05|chatgpt|o1-(mini|preview)"
# Where Mistral, DeepSeek and Moonshot count cached tokens.
_CACHED = ("num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")


def output_format(attempt: Attempt) -> Json:
    """The schema that the server is to enforce, if any, in the terms of both APIs."""
    capable = attempt.host == "openai" and not re.match(_TAKES_NO_SCHEMA, attempt.model)
    schema = attempt.native_schema(capable)
    return schema and {"name": "output", "schema": schema, "strict": True}


def read_usage(usage: Json, input_name: str, output_name: str) -> Usage | None:
    """The usage, from an object that has these names for its two main counts."""
    read, written = tokens(usage, input_name), tokens(usage, output_name)
    if not read and not written:  # servers that do not count send zeros
        return None
    if read is not None and written is not None:
        # Gemini and xAI count reasoning in the total alone.
        written = max(written, (tokens(usage, "total_tokens") or 0) - read)
    cached = [tokens(usage, f"{input_name}_details", "cached_tokens")]
    cached += [tokens(usage, name) for name in _CACHED]
    return Usage(
        read,
        written,
        cached=next(filter(None, cached), 0),
        cache_write=tokens(usage, f"{input_name}_details", "cache_write_tokens"),
        reasoning=tokens(usage, f"{output_name}_details", "reasoning_tokens"),
        cost=_charge(usage),
    )


def cite(parts: Parts, annotations: Json, offset: int) -> None:
    """Add the sources among the annotations of the text that begins at `offset`."""
    for annotation in annotations or ():
        if str(annotation.get("type")).endswith("_citation"):
            source = annotation.get("url_citation") or annotation
            ends = (source.get(name) for name in ("start_index", "end_index"))
            start, end = (offset + n if type(n) is int else None for n in ends)
            title = source.get("title") or source.get("filename")
            parts.cite(source.get("url"), title, source.get("content"), start, end)


def _charge(usage: Json) -> float | None:
    """What OpenRouter says a call cost. With the user's own key, the provider bills apart."""
    details = usage.get("cost_details")
    if not isinstance(details, dict):
        return None
    upstream = details.get("upstream_inference_cost") if usage.get("is_byok") else 0
    amounts: list[Json] = [usage.get("cost"), upstream]
    is_sane = all(type(amount) in (int, float) and 0 <= amount < 1e9 for amount in amounts)
    return float(sum(amounts)) if is_sane else None
