"""The file that --output names."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

from cyclopts import Parameter

from treadle_tools.cli.errors import CommandError
from treadle_tools.cli.process import on_stop

OutputOption = Annotated[
    Path | None,
    Parameter(alias="-o", metavar="FILE", help="A new file to write, instead of standard output."),
]


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Create a file that does not exist yet. A failure removes it, so no half of one is left."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("xb")
    except FileExistsError:
        raise CommandError(f"{path} exists, and was kept. Name a new file.") from None
    try:
        with file, on_stop(signal.default_int_handler):
            yield file
    except BaseException:
        path.unlink()
        raise
