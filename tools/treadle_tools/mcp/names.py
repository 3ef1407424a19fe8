"""Names for a server's tools. Servers use dots, slashes and any script, and providers do not."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Iterable

_LONGEST = 64


def usable_names(names: Iterable[str], prefix: str) -> dict[str, str]:
    """A distinct name that providers take, by the server's name of each tool.

    Stored approvals know a tool by this name, so a checksum is added only where one is needed.
    """
    plain = {name: re.sub(r"[^a-zA-Z0-9_-]", "_", prefix + name) for name in names}
    uses = Counter(plain.values())

    def usable(name: str, spelling: str) -> str:
        is_distinct = uses[spelling] == 1 or spelling == prefix + name
        if is_distinct and len(spelling) <= _LONGEST:
            return spelling
        checksum = f"_{zlib.crc32((prefix + name).encode()):08x}"
        return spelling[: _LONGEST - len(checksum)] + checksum

    return {name: usable(name, spelling) for name, spelling in plain.items()}
