"""What a front end is told of a task, in no protocol's words.

A `thread` is the id of a delegate's thread, or None for the main one. All ids are unique in a
chat, and the same in every stream, which is how a client that returns can go on.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import attrs

from treadle import OpenCall

TextKind = Literal["text", "reasoning"]
Outcome = Literal["succeeded", "failed", "rejected"]

REASONING_SUFFIX = "-reasoning"  # after a reply's id, it makes the id of its reasoning


@attrs.define
class Seen:
    """What the client has already: texts and calls' arguments by id, and the calls with results."""

    texts: dict[str, str] = attrs.Factory(dict)
    arguments: dict[str, Any] = attrs.Factory(dict)
    results: set[str] = attrs.Factory(set)


@attrs.define
class ToolCall:
    """A call, under the id that it first had. `reply` is the id of the reply that made it."""

    id: str
    name: str
    arguments: Any
    thread: str | None
    reply: str


@attrs.frozen
class UserSpoke:
    """A message from a front end steered the task. What follows belongs to the turn `turn`."""

    turn: str


@attrs.frozen
class Piece:
    """The next piece of a reply's text or reasoning."""

    kind: TextKind
    id: str
    thread: str | None
    agent: str | None
    text: str


@attrs.frozen
class PiecesEnded:
    """No more of this text or reasoning comes for now."""

    kind: TextKind
    id: str
    thread: str | None


@attrs.frozen
class TextWithdrawn:
    """The text with this id came from an attempt that failed or was cut off."""

    id: str
    thread: str | None


@attrs.frozen
class CallMade:
    """A call to show. It comes again if its arguments change."""

    call: ToolCall


@attrs.frozen
class CallProgressed:
    """A running tool gave `data` to `ctx.emit`."""

    call: ToolCall
    data: Any


@attrs.frozen
class CallEnded:
    """Unless it `succeeded`, `result` is a sentence that says what happened."""

    call: ToolCall
    outcome: Outcome
    result: Any


@attrs.frozen
class Delegate:
    """A sub-thread has begun or ended. `text` is its answer, or why there is none."""

    thread: str
    agent: str
    call: ToolCall
    status: Literal["working", "completed", "failed"] = "working"
    text: str = ""


@attrs.frozen
class State:
    """The whole of `ctx.state`, sent whenever it has changed."""

    values: dict[str, Any]


@attrs.frozen
class Need:
    """A call that waits for the client. One of kind `wait` is of a tool that the browser runs."""

    call: ToolCall
    waiting: OpenCall


@attrs.frozen
class Waiting:
    """Nothing more happens until the client has met these needs."""

    needs: list[Need]


@attrs.frozen
class Completed:
    """`output` is a typed answer. `cause` is `length` or `refusal` if the answer is not whole."""

    output: Any
    cause: str | None


@attrs.frozen
class Cancelled:
    """The task was ended for good."""

    detail: str


@attrs.frozen
class Halted:
    """It stopped for a reason that a chat's user cannot mend."""

    reason: str
    detail: str


Ending: TypeAlias = Waiting | Completed | Cancelled | Halted
Update: TypeAlias = (
    UserSpoke
    | Piece
    | PiecesEnded
    | TextWithdrawn
    | CallMade
    | CallProgressed
    | CallEnded
    | Delegate
    | State
    | Ending
)
