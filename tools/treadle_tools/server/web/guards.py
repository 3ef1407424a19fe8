"""Who may call, and how much they may send.

Only the Authorization header proves who calls. A browser never adds that by itself, and the
server allows no other origin to, so another site cannot act through a user's browser.
"""

from __future__ import annotations

import hmac
import os
import re
from collections.abc import Mapping, Sequence

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from treadle import DefinitionError

_TOKEN = re.compile(r"[!-~]+")
TokenSpec = str | Mapping[str, str] | Sequence[str] | None


def _pairs(given: TokenSpec) -> list[tuple[str | None, str]]:
    if isinstance(given, str):
        return [(None, given)]
    if isinstance(given, Mapping):
        return list(given.items())
    if given is None:
        given = [entry for entry in os.environ.get("TREADLE_TOKEN", "").split(",") if entry]
    parts = (entry.strip().rpartition(":") for entry in given)
    return [(name or None, secret) for name, _, secret in parts]


class Tokens:
    """The bearer tokens that are accepted, each with its holder's name or `None`."""

    def __init__(self, given: TokenSpec) -> None:
        pairs = _pairs(given)
        if not pairs:
            raise DefinitionError(
                "The server needs a bearer token. Pass token='...', or set TREADLE_TOKEN."
            )
        for name, secret in pairs:
            if not (isinstance(secret, str) and _TOKEN.fullmatch(secret)):
                whose = f"The token of {name!r}" if name else "A token"
                raise DefinitionError(f"{whose} must be ASCII text, not empty and with no spaces.")
        self._names = {secret.encode(): name for name, secret in pairs}
        if len(self._names) < len(set(pairs)):
            raise DefinitionError("Two names have the same token. Give each its own.")

    def holder(self, request: Request) -> str | None:
        """The name behind the request's token. Raises 401."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            for secret, name in self._names.items():
                if hmac.compare_digest(secret, given.strip().encode()):
                    return name
        raise HTTPException(
            401,
            "Send the server's token in the header 'Authorization: Bearer TOKEN'.",
            {"WWW-Authenticate": "Bearer"},
        )


async def bounded_body(request: Request, most: int) -> bytes:
    """The request's body. Raises 413 without reading past `most` bytes."""
    too_large = HTTPException(413, f"The body is larger than {most} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > most):
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut off.") from None
    return bytes(body)
