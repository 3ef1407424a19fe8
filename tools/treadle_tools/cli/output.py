"""Printing. What comes from a model, a tool or a log goes through `safe`, and is never markup."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from treadle.stores import Address

if TYPE_CHECKING:
    from treadle import Attachment, ComparedCall, GateChange

# Controls, which start escapes; bidi marks, which reorder a line; and what hides text from the
# person who approves it. Joiners stay, because emoji and several scripts need them.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    "\ud800-\udfff\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def safe(text: object) -> str:
    """The text, with what a terminal would act on spelt out as in JSON."""
    return _UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def brief(value: object, most: int = 100) -> str:
    """The start of a value, safe and on one line."""
    whole = as_text(value)
    start = " ".join(safe(whole[: most * 4]).split())
    return start if len(start) <= most and len(whole) <= most * 4 else f"{start[: most - 1]}…"


def console(file: TextIO | None = None) -> Console:
    """A console that reads no markup, on standard output by default."""
    return Console(file=file or sys.stdout, markup=False, emoji=False, highlight=False)


def write(lines: Iterable[Text], file: TextIO | None = None) -> None:
    """Print lines that are already safe. They are not wrapped, so that they can be copied."""
    console(file).print(Text("\n").join(lines), soft_wrap=True)


def say(text: object = "", style: str = "", file: TextIO | None = None) -> None:
    """Print any text, safely, on standard output."""
    file = file or sys.stdout
    if style and file.isatty():
        write([Text(safe(text), style)], file)
    else:
        print(safe(text), file=file, flush=True)


def say_indented(text: str, style: str = "") -> None:
    """Print text indented, so that none of its lines can pass for one of the command's own."""
    say("\n".join(f"  {line}" for line in safe(text).split("\n")), style)


def warn(text: object, style: str = "yellow") -> None:
    """Print any text, safely, on standard error."""
    say(text, style, sys.stderr)


def print_json(value: object) -> None:
    """Print one JSON document. It is ASCII, so that it is safe on a terminal too."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> None:
    """Print aligned columns, the first `left` to the left. No cell is cut: ids get copied."""
    cells = [[" ".join(safe(cell).splitlines()) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [c + gaps[n] if n < left else gaps[n] + c for n, c in enumerate(row)]
        say("  ".join(padded).rstrip(), "" if number else "dim")


def moment(seconds: float) -> str:
    """A time, in the local zone."""
    try:
        return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M:%S")
    except (OverflowError, OSError, ValueError):  # a log may hold any number
        return str(seconds)


def awaited(signal: str | None, deadline: float | None) -> str:
    """What a wait is for, to follow the word "waits"."""
    parts = [f"for the signal {brief(signal, 256)}"] if signal else []
    return " ".join(parts if deadline is None else [*parts, f"until {moment(deadline)}"])


def files_in(attachments: Iterable[Attachment]) -> str:
    """The files' names in brackets, to follow the text that they came with."""
    return "".join(f" [{brief(each.name or each.media_type)}]" for each in attachments)


def call_text(call: ComparedCall | GateChange) -> str:
    return f"{brief(call.name)}({brief(call.arguments, 200)})"


def id_and_tenant(address: str) -> tuple[str, str | None]:
    return (address.id, address.tenant) if isinstance(address, Address) else (address, None)


def named(address: str) -> str:
    """An execution's id, with its tenant if it has one."""
    id, tenant = id_and_tenant(address)
    return id if tenant is None else f"{id} (tenant {tenant})"


def id_json(address: str) -> dict[str, str | None]:
    return dict(zip(("id", "tenant"), id_and_tenant(address), strict=True))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float | None) -> str:
    return "no price" if cost is None else f"${cost:,.{6 if 0 < cost < 0.001 else 4}f}"
