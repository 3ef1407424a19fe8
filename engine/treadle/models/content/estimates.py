"""Estimates of token counts. Counting never waits for a vocabulary and never downloads one.

If tiktoken's cache holds `o200k_base`, the first count starts a thread that loads it. Until
then, and without it, a rule of thumb counts.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from treadle.execution.data.deferred import held
from treadle.execution.data.files import size_of
from treadle.execution.data.values import to_text
from treadle.execution.messages import Attachment, Message
from treadle.execution.requests import Request, ToolSpec
from treadle.models.content.media import kind_of

USUAL_OUTPUT = 1024  # tokens that a reply is counted for while nothing says how long it will be

_SAMPLES = 16
_SAMPLE_LENGTH = 512
_FRAMING = 4  # the role and the marks around a message, a call or a tool
_IMAGE = 1_000  # providers scale images down, to some 250 to 1,600 tokens
_PDF_PAGE = 1_500  # a page is read both as text and as an image
_PDF_PAGE_BYTES = 100_000
_RECORDING_BYTES = 500  # a second of MP3 is some 16 kB, and Gemini counts it as 32 tokens


def _rule_of_thumb(text: str) -> int:
    # About four ASCII characters make a token; other scripts take more for each character.
    if text.isascii():
        return (len(text) + 3) // 4
    further_bytes = len(text.encode(errors="replace")) - len(text)
    return (len(text) + further_bytes + 3) // 4


class _Counter:
    """The best way to count that is ready now."""

    def __init__(self) -> None:
        self.count: Callable[[str], int] = self._first_count
        self.loader = threading.Thread(target=self.load, name="treadle-vocabulary", daemon=True)
        self._first = threading.Lock()

    def _first_count(self, text: str) -> int:
        if self._first.acquire(blocking=False):
            self.count = _rule_of_thumb
            with suppress(RuntimeError):  # the process is at its limit of threads, or is exiting
                self.loader.start()
        return _rule_of_thumb(text)

    def load(self) -> None:
        from treadle.models.content.vocabulary import is_cached

        # tiktoken downloads, with no time-out, if the file is missing or fails its hash.
        if not is_cached():
            return
        try:
            import tiktoken

            encode = tiktoken.get_encoding("o200k_base").encode_ordinary
        except Exception:  # noqa: BLE001 - an estimate is not worth failing for
            return
        self.count = lambda text: len(encode(text))


_counter = _Counter()


def count_text(text: str) -> int:
    """About how many tokens `text` holds. Long text is sampled, so the time is bounded."""
    count = _counter.count
    if len(text) <= _SAMPLES * _SAMPLE_LENGTH:
        return count(text)
    starts = (len(text) * n // _SAMPLES for n in range(_SAMPLES))
    sampled = sum(count(text[start : start + _SAMPLE_LENGTH]) for start in starts)
    return sampled * len(text) // (_SAMPLES * _SAMPLE_LENGTH)


def count_message(message: Message) -> int:
    """About how many tokens a message takes, with its tool calls and attachments."""
    total = _FRAMING + count_text(message.text)
    for call in message.tool_calls:
        total += _FRAMING + count_text(call.name + to_text(call.arguments))
    for attachment in message.attachments:
        total += count_attachment(attachment)
    return total


def count_tools(specs: Iterable[ToolSpec]) -> int:
    """About how many tokens the definitions of these tools take."""
    return sum(
        _FRAMING + count_text(f"{spec.name} {spec.description} {to_text(spec.parameters)}")
        for spec in specs
    )


def count_request(request: Request) -> int:
    """About how many input tokens a request takes."""
    messages = sum(map(count_message, request.messages))
    return count_text(request.instructions) + count_tools(request.tools) + messages


def count_attachment(attachment: Attachment) -> int:
    size = -(-size_of(held(attachment, "data") or "", binary=True) // 3) * 3  # as base64 pads it
    kind = kind_of(attachment)
    if kind == "image":
        return _IMAGE
    if kind == "pdf":
        return _PDF_PAGE * (1 + size // _PDF_PAGE_BYTES)
    return _FRAMING + size // (_RECORDING_BYTES if kind == "recording" else 4)


def fetch_vocabulary(timeout: float = 60) -> Path:
    """Download tiktoken's vocabulary (3.6 MB) into its cache, for closer estimates.

    Returns the file's path. Does nothing if the file is there and whole. Blocks for about
    `timeout` seconds at most. Set TIKTOKEN_CACHE_DIR to keep the file in a lasting place.
    """
    from treadle.models.content.vocabulary import fetch

    path = fetch(timeout)
    _counter.load()
    return path
