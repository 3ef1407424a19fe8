"""Who calls, and how much they may send. Every route with data passes through a `Guard`."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import anyio.to_thread
import attrs
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from treadle_tools.server.principal import Principal
from treadle_tools.server.tasks.access import Caller

Authenticate: TypeAlias = Callable[[Request], Principal | Awaitable[Principal | None] | None]


@attrs.frozen
class Guard:
    _authenticate: Authenticate
    _max_body: int

    async def caller(self, request: Request) -> Caller:
        """Who calls, and in which tenant. Raises 401, or 404 if they name another's."""
        if (principal := await self._principal(request)) is None:
            raise HTTPException(
                401,
                "Send a valid token in the header 'Authorization: Bearer TOKEN'.",
                {"WWW-Authenticate": "Bearer"},
            )
        if _may_be_forged(request):
            raise HTTPException(403, "Another site's page must send an Authorization header.")
        caller = Caller(principal, principal.tenant)
        if len(named := request.query_params.getlist("tenant")) > 1:
            raise HTTPException(422, "The query is wrong: 'tenant' is given twice.")
        return caller.naming(named[0]) if named else caller

    async def _principal(self, request: Request) -> Principal | None:
        if inspect.iscoroutinefunction(self._authenticate):
            found: object = self._authenticate(request)
        else:  # it may ask a database, or fetch a signing key
            found = await anyio.to_thread.run_sync(self._authenticate, request)
        if inspect.isawaitable(found):
            found = await found
        if found is None or isinstance(found, Principal):
            return found
        raise TypeError(f"authenticate must give a Principal or None, not {type(found).__name__}.")

    async def body(self, request: Request) -> bytes:
        """Raises 413 without reading past the bound."""
        most = self._max_body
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


def _may_be_forged(request: Request) -> bool:
    """Whether another site had a browser send this, with a cookie that may have signed it in."""
    headers = request.headers
    is_foreign = headers.get("sec-fetch-site") == "cross-site" and "cookie" in headers
    return is_foreign and "authorization" not in headers and request.method not in ("GET", "HEAD")
