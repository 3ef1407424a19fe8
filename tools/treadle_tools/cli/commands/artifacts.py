"""`artifacts`: lists and saves the files that tools attached."""

from __future__ import annotations

import re
from itertools import count as counting
from pathlib import Path, PurePath
from typing import Annotated

from cyclopts import Parameter

from treadle_tools.cli.arguments.options import IdArgument, JsonOption, StoreOption, TenantOption
from treadle_tools.cli.arguments.stores import choose_store
from treadle_tools.cli.output import print_json, safe, say, table

_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # on Windows


def artifacts(
    id: IdArgument,
    /,
    *,
    to: Annotated[Path | None, Parameter(metavar="FOLDER")] = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """List or save artifacts.

    Args:
        to: Save them in this folder. No file is overwritten.
    """
    with choose_store(store) as opened:
        found = opened.load(id, tenant=tenant).artifacts
    rows = []
    for each in found:
        data = each.data.encode() if isinstance(each.data, str) else each.data
        row = {"name": each.name, "media_type": each.media_type, "bytes": len(data)}
        rows.append(row | {"path": str(_save(to, each.name, data))} if to else row)
    if json:
        print_json(rows)
    elif rows:
        table(list(rows[0]), [list(row.values()) for row in rows], left=4)
    else:
        say(f"{id} has no artifacts.")


def _file_name(name: str) -> PurePath:
    """A model may have chosen the name, so it cannot leave the folder or make a hidden file."""
    last = re.split(r"[/\\]", name)[-1]
    plain = re.sub(r'[<>:"|?*\\\t\n]', "_", safe(last)).strip(". ") or "artifact"
    plain = plain.encode()[-200:].decode(errors="ignore").lstrip(". ")
    return PurePath(f"_{plain}" if _DEVICES.match(plain) else plain)


def _save(folder: Path, name: str, data: bytes) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    wanted = _file_name(name)
    for number in counting(1):
        path = folder / (wanted if number == 1 else f"{wanted.stem}-{number}{wanted.suffix}")
        try:
            with path.open("xb") as file:
                file.write(data)
        except FileExistsError:
            if not path.is_file() or path.read_bytes() != data:
                continue
        break
    return path
