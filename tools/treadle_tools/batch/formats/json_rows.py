"""Rows from a JSON array, one object or JSON Lines. A broken row costs only itself."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Generator
from typing import Any

from treadle_tools.batch.errors import BatchError, brief
from treadle_tools.batch.formats.reading import Rows
from treadle_tools.batch.names import key_of

_GAP = re.compile(r"(?:[\s,]++|(?://|#).*+)*+")  # between rows, comments too
_WRAPPERS = ("tasks", "data", "rows", "items", "records", "examples", "cases")
_MOST_BROKEN = 1000  # in one stretch of text: at each, the parser counts lines from the top


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        twice = next(name for name in fields if names.count(name) > 1)
        raise ValueError(f"the field {brief(twice)} is given twice")
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_object).raw_decode
_decode_loosely = json.JSONDecoder().raw_decode


class _Cursor:
    """A place in a text, which only moves forward and knows its line."""

    def __init__(self, text: str, line: int = 1) -> None:
        self.text, self.at, self.line = text, 0, line

    def move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def peek(self) -> str:
        """The first character of the next value, or nothing at the end."""
        self.move(_GAP.match(self.text, self.at).end())  # type: ignore[union-attr]
        return self.text[self.at : self.at + 1]

    def take(self) -> dict[str, Any] | str:
        """The row here, or what is wrong with it. Stays in place if its end is unknown."""
        try:
            value, end = _decode(self.text, self.at)
        except json.JSONDecodeError as error:
            below = self.text.count("\n", self.at, error.pos)
            where = f"line {self.line + below}, " if below else ""
            return (
                f"not valid JSON ({error.msg.removesuffix(' at')} at {where}column {error.colno})"
            )
        except RecursionError:
            return "it is nested too deeply"
        except ValueError as error:
            self._pass_over()
            return str(error)
        self.move(end)
        return value if type(value) is dict else f"a row must be a JSON object, not {brief(value)}"

    def _pass_over(self) -> None:
        try:
            self.move(_decode_loosely(self.text, self.at)[1])
        except (ValueError, RecursionError):
            return


def json_rows(text: str, names: Collection[str]) -> Rows:
    cursor = _Cursor(text)
    if cursor.peek() == "{" and (start := _wrapped_array(cursor, names)):
        cursor.move(start)
        yield from _array(cursor)
        return
    while cursor.peek() == "[" and _holds_rows(text, cursor.at):
        if not (yield from _array(cursor)):
            return
    yield from _sequence(cursor)


def _holds_rows(text: str, at: int) -> bool:
    """An array that begins with no object and fills one line may be a bad row of JSON Lines."""
    first = _GAP.match(text, at + 1).end()  # type: ignore[union-attr]
    return text[first : first + 1] in "{]" or "\n" in text[at:first]


def _wrapped_array(cursor: _Cursor, names: Collection[str]) -> int | None:
    """Where the list begins, if the file is one object such as `{"tasks": [...]}`."""
    try:
        value, end = _decode_loosely(cursor.text, cursor.at)
    except (ValueError, RecursionError):
        return None
    if _GAP.fullmatch(cursor.text, end) is None:
        return None
    lists = [
        name
        for name, each in value.items()
        if key_of(name) in _WRAPPERS and type(each) is list and each and type(each[0]) is dict
    ]
    if len(lists) != 1 or {*map(key_of, value)} & {*map(key_of, names)}:
        return None
    for found in re.finditer(rf'"{re.escape(lists[0])}"\s*:\s*(?=\[)', cursor.text):
        if _decode_loosely(cursor.text, found.end())[0] == value[lists[0]]:
            return found.end()
    return None


def _array(cursor: _Cursor) -> Generator[tuple[int, dict[str, Any] | str], None, bool]:
    """The rows of an array. Returns whether its end was found."""
    text, broken = cursor.text, 0
    cursor.move(cursor.at + 1)
    while (first := cursor.peek()) != "]":
        if not first:
            yield cursor.line, "the file ends before the array does, so rows may be missing"
            return False
        line, start = cursor.line, cursor.at
        row = cursor.take()
        if cursor.at == start:
            broken += 1
            following = _next_element(text, start)
            if following is None and text.count("{", start) > 1 and not _begins_line(text, start):
                raise BatchError(f"Line {line} is {row}, and the rows after it cannot be found.")
            if broken > _MOST_BROKEN:
                raise BatchError(f"Over {_MOST_BROKEN} rows are broken. Line {line} is {row}.")
            if following is None:
                yield line, row
                return False
            cursor.move(following)
        yield line, row
    cursor.move(cursor.at + 1)
    return True


def _indent(text: str, at: int) -> str:
    return text[text.rfind("\n", 0, at) + 1 : at]


def _begins_line(text: str, at: int) -> bool:
    """Whether the row at `at` has lines of its own, so that no other hides in them."""
    return not _indent(text, at).strip() and not re.compile(r"\}\s*,\s*\{").search(text, at)


def _next_element(text: str, start: int) -> int | None:
    """The next row that is laid out as the one at `start` is."""
    indent = _indent(text, start)
    if indent.strip():
        return None
    first = r"\{" if text.startswith("{\n", start) else r"[^\s\]}]"
    found = re.compile(rf"\n{indent}{first}").search(text, start)
    return found.start() if found else None


def _sequence(whole: _Cursor) -> Rows:
    """Objects one after another, each on a line or on many.

    The text is cut before each line that begins with `{`, so that a row which was cut off cannot
    swallow the next, and an error costs no more than its own lines.
    """
    text = whole.text
    first = _Cursor(text, whole.line)
    first.at = whole.at
    if isinstance(row := first.take(), dict):  # one object may be laid out in any way
        yield whole.line, row
        whole = first
    at, line = whole.at, whole.line
    while at < len(text):
        piece = text[at : text.find("\n{", at) + 1 or None]
        try:
            value, end = _decode(piece)
        except (ValueError, RecursionError):
            value, end = None, 0
        if type(value) is dict and piece[end:] == "\n":  # by far the usual case
            yield line, value
        else:
            yield from _piece(_Cursor(piece, line))
        at, line = at + len(piece), line + piece.count("\n")


def _piece(cursor: _Cursor) -> Rows:
    text, broken = cursor.text, 0
    while cursor.peek():
        line, start = cursor.line, cursor.at
        row = cursor.take()
        broken += isinstance(row, str)
        if broken > _MOST_BROKEN:
            raise BatchError(
                f"Over {_MOST_BROKEN} rows are broken. Line {line}: {row}. JSON Lines has one "
                "JSON object on each line."
            )
        yield line, row
        if isinstance(row, str) and cursor.line == line:
            end = text.find("\n", start)
            if end < 0 or text[start:end].strip() == "{":  # the rest is this row's own lines
                return
            cursor.move(end)
