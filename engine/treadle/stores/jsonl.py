"""An execution as JSON Lines: one event a line."""

from __future__ import annotations

import codecs
import io
import json
import os
from collections.abc import Iterator
from typing import IO

import attrs
import msgspec

from treadle.errors import UnreadableLogError
from treadle.execution import fold
from treadle.execution.changing.replica import Replica
from treadle.execution.data.values import MAX_LINE_BYTES
from treadle.execution.formats import codec
from treadle.execution.state import State
from treadle.execution.task_execution import TaskExecution, replica_of

# No decoder yields a lone surrogate, so one can stand for bytes that are not text. Raising at
# once would lose the line's number, and a torn line may well end inside a character.
_NOT_TEXT = "\ud800"
_MARK = "treadle.mark"
codecs.register_error(_MARK, lambda error: (_NOT_TEXT, getattr(error, "end", 0)))

_PADDING = " \t\n\ufeff\x00"  # a crash can leave the end of a file as NULs
_NOT_AN_EVENT = {
    ("[",): "This is a JSON array: `jq -c '.[]'` puts each of its items on a line.",
    ("```", "~~~"): "This is a Markdown fence: remove it.",
    ("#", "//", "/*"): "This is a comment: remove it.",
}


@attrs.frozen
class LogFile:
    """What a file held. `torn_line` is the number of a last line that was cut off and left out."""

    execution: TaskExecution
    torn_line: int | None = None


def to_jsonl(execution: TaskExecution) -> str:
    """The execution's log, one event a line."""
    return "".join(f"{codec.to_line(event)}\n" for event in replica_of(execution).state.events)


def read_jsonl(source: str | os.PathLike[str] | bytes) -> LogFile:
    """Read what `to_jsonl` wrote, from a file's path or from its bytes.

    Raises `UnreadableLogError`, naming the line. The execution is not yet in any store, so
    saving it imports it.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return _read(io.BytesIO(source), "the log")
    if not isinstance(source, str | os.PathLike):
        raise UnreadableLogError(f"Expected a path or bytes, not {type(source).__name__}.")
    name = repr(os.fspath(source)[:300])
    try:
        with open(source, "rb") as file:
            return _read(file, name)
    except (OSError, ValueError) as error:
        is_log = isinstance(source, str) and source.startswith('{"')
        hint = " A string is taken as a path: give a log's text as bytes." if is_log else ""
        problem = getattr(error, "strerror", None) or error
        raise UnreadableLogError(f"Cannot read {name}: {problem}.{hint}") from None


def _read(file: IO[bytes], name: str) -> LogFile:
    state: State | None = None
    lines = _lines(file)
    for number, line in lines:
        try:
            state = _fold(state, line)
        except UnreadableLogError as error:
            if state and _is_cut_off(line) and next(lines, None) is None:
                return LogFile(TaskExecution(Replica(state)), number)
            task_id = state.created.id if state else None
            raise UnreadableLogError(
                f"Cannot read line {number} of {name}. {error}", task_id
            ) from None
    if state is None:
        raise UnreadableLogError(f"There are no events in {name}.")
    return LogFile(TaskExecution(Replica(state)))


def _lines(file: IO[bytes]) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. None is read far past the bound."""
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    encoding = json.detect_encoding(buffered.peek(4)[:4])
    with io.TextIOWrapper(buffered, encoding, _MARK) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES + 1), ""), 1):
            if len(line) > MAX_LINE_BYTES and not line.endswith("\n"):
                yield number, line
            elif content := line.rstrip(_NOT_TEXT).strip(_PADDING):
                yield number, content


def _fold(state: State | None, line: str) -> State:
    if not line.isascii() and _NOT_TEXT in line:
        raise UnreadableLogError("It is not UTF-8 or UTF-16 text. Export the log again.")
    for start, problem in _NOT_AN_EVENT.items():
        if line.startswith(start):
            raise UnreadableLogError(f"An exported log has one JSON event a line. {problem}")
    if state is None and (line == "{" or not line.startswith("{")):
        raise UnreadableLogError("This is not an exported log, which has one JSON event a line.")
    event = codec.from_line(line)
    if state is None:
        return fold.replay([event])
    fold.extend(state, [event])
    return state


def _is_cut_off(line: str) -> bool:
    """Whether the line is the start of a JSON object, as against one that is whole but wrong."""
    if len(line) > MAX_LINE_BYTES or not line.startswith("{"):
        return False
    try:
        msgspec.json.decode(line)
    except msgspec.DecodeError as error:
        return not line.endswith("}") or "truncated" in str(error)
    except (UnicodeError, RecursionError):
        pass
    return False
