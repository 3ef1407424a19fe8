"""Sorts what providers report into the kinds of `ModelError`."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from treadle.errors import FailureKind, ModelError
from treadle.execution.data.values import Json
from treadle.models.rates import RateLimitError

_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|prompt is too long|input is too long"
    r"|maximum (context|prompt|model) length|input token count.{0,40}exceeds"
    r"|exceed.{0,40}context (size|window|length|limit)|context (size|length).{0,20}exceeded"
)
# Not the word "quota" alone: Gemini uses it for limits that pass within a minute.
_NO_CREDIT = r"insufficient_quota|billing_(error|hard_limit|not_active)|credit balance is too low"
_BAD_KEY = r"invalid_api_key|authentication_error|permission_error|api key not valid"
_BAD_REQUEST = r"invalid|not_found|too_large|policy|image_|_image"
# Groq answers 400 when it is the model that wrote something unusable.
_BAD_GENERATION = r"tool_use_failed|output_parse_failed|json_validate_failed"
TEXT_ONLY = (
    r"not support (images\b|image input|vision|multi.?modal input)|that support image input"
    r"|image_url is only supported by|image input is not supported|not an? multi.?modal model"
    r"|unknown variant .image_url|missing data required for image input|text-only.{0,20}image"
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d{1,9}(?:\.\d+)?) ?(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?)(?![a-z])"


def failure(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> ModelError:
    """The error for a failed response, or for an error inside a response that began well."""
    headers = headers if headers and status != 200 else {}
    layers = _layers(body)
    message = ": ".join(dict.fromkeys(map(_message, layers)))
    if status == 200:
        codes = (layer.get(name) for layer in layers for name in ("code", "status_code"))
        status = next((code for code in codes if type(code) is int and 400 <= code < 600), 200)
    names = (layer.get(name) for layer in layers for name in ("type", "code", "status"))
    labels = " ".join(dict.fromkeys(name for name in names if isinstance(name, str) and name))
    kind = _kind(status, labels.lower(), message[:2000].lower())
    kind = _as_advised(kind, headers.get("x-should-retry"))
    wait = _retry_after(headers)
    if wait is None:
        wait = _wait_in_body(layers, message[:2000])
    if status in (404, 405):
        message = f"{message.rstrip('. ')}. Check the model's name and the base URL"
    elif kind == "transient" and wait and wait >= 1:
        message = f"{message.rstrip('. ')}. The server asks for a wait of {wait:.0f} s"
    heading = " ".join(filter(None, ["" if status == 200 else f"HTTP {status}", labels]))
    message = f"{heading}: {message}" if heading else message
    if kind == "transient" and (status == 429 or "rate_limit" in labels):  # a stream has no status
        return RateLimitError(message, retry_after=wait)
    return ModelError(message, kind, retry_after=wait)


def _layers(body: Json) -> list[dict[str, Json]]:
    """An error's fields, and those of the provider's own error if a gateway has wrapped it."""
    if isinstance(body, list) and body:  # Gemini
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    fields = body if isinstance(body, dict) else {"message": body}
    metadata = fields.get("metadata")
    cause = metadata.get("raw") if isinstance(metadata, dict) else None
    if isinstance(cause, str):
        with suppress(ValueError, RecursionError):
            cause = json.loads(cause)
    return [fields, *_layers(cause)] if cause else [fields]


def _message(fields: dict[str, Json]) -> str:
    said = fields.get("message") or fields.get("detail")
    message = str(said or (fields if any(fields.values()) else "no reason given"))
    if re.match(r"(?i)\s*<(!doctype|html)", message):  # a proxy's page
        title = re.search(r"(?i)<title>([^<]+)", message)
        return title[1].strip() if title else "a web page"
    return message


def cut_short() -> ModelError:
    """The error for a stream that ended without its last event."""
    return ModelError("the stream ended before the reply did", "transient")


def _kind(status: int, labels: str, message: str) -> FailureKind:
    words = f"{labels} {message}"
    if status == 402 or re.search(_NO_CREDIT, words):
        return "other"
    if status in (401, 403) or re.search(_BAD_KEY, words):
        return "auth"
    if status != 429 and re.search(_OVERFLOW, words):
        return "context_overflow"
    if re.search(TEXT_ONLY, message):  # llama.cpp and Ollama say so with a 500
        return "invalid_request"
    if status in (408, 409, 429) or status >= 500 or re.search(_BAD_GENERATION, labels):
        return "transient"
    if status == 200 and not re.search(_BAD_REQUEST, labels):
        return "transient"  # the request was accepted, so the fault is the server's
    return "invalid_request"


def _as_advised(kind: FailureKind, should_retry: str | None) -> FailureKind:
    """The server knows best whether to try again: a monthly spending limit is a 429, too."""
    if should_retry == "true" and kind != "context_overflow":
        return "transient"
    return "other" if should_retry == "false" and kind == "transient" else kind


def _wait_in_body(layers: list[dict[str, Json]], message: str) -> float | None:
    """Google's `retryDelay`, or else a wait that is given in words, such as "in 1m2.5s"."""
    details = [layer["details"] for layer in layers if isinstance(layer.get("details"), list)]
    waits = [each.get("retryDelay") for some in details for each in some if isinstance(each, dict)]
    if said := re.search(rf"try (?:again )?(?:in|after) ((?:{_DURATION} ?)+)", message.lower()):
        waits.append(said[1])
    for wait in waits:
        if parts := re.findall(_DURATION, str(wait)):
            return sum(float(n) * _SECONDS.get(unit, _SECONDS[unit[0]]) for n, unit in parts)
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(0.0, seconds)
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
