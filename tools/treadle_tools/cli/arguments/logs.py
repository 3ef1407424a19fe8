"""FILE_OR_ID: a log in a file, or in the store."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from cyclopts import Parameter

from treadle import StoreError, TaskExecution, TaskNotFoundError, read_jsonl
from treadle_tools.cli.arguments.options import MAY_BE_A_DASH
from treadle_tools.cli.arguments.stores import choose_store
from treadle_tools.cli.errors import CommandError
from treadle_tools.cli.output import brief, warn

LogArgument = Annotated[
    str,
    MAY_BE_A_DASH,
    Parameter(
        name="FILE_OR_ID",
        help="An exported log, - for standard input, or an execution's id.",
    ),
]


def is_log_file(source: str) -> bool:
    return source == "-" or (os.path.exists(source) and not os.path.isdir(source))


def read_log(source: str, tenant: str | None) -> TaskExecution:
    """A log names its own tenant, so `tenant` can only confirm it."""
    file = read_jsonl(sys.stdin.buffer.read() if source == "-" else source)
    name = "standard input" if source == "-" else source
    if tenant not in (None, own := file.execution.tenant):
        whose = "no tenant" if own is None else f"tenant {own!r}"
        raise CommandError(f"The log in {name} belongs to {whose}, and cannot move to {tenant!r}.")
    if file.torn_line is not None:
        warn(f"Line {file.torn_line} of {name} is cut off, and was left out. The rest is whole.")
    return file.execution


def find_log(source: str, tenant: str | None, store: str | None) -> TaskExecution:
    """The log in the file of this name or, if there is none, in the store."""
    if is_log_file(source):
        return read_log(source, tenant)
    with as_id(source), choose_store(store) as opened:
        return opened.load(source, tenant=tenant)


@contextmanager
def as_id(source: str) -> Iterator[None]:
    """A failed look-up of FILE_OR_ID says that it was no file either."""
    try:
        yield
    except (TaskNotFoundError, StoreError) as error:
        raise type(error)(f"There is no file {brief(source, 300)!r}. {error}") from None
