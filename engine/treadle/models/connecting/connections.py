"""One pool of HTTP connections for each SDK and event loop, closed when that loop ends.

A connection works only in the loop that opened it, while a model may serve many loops. The
pool belongs to the loop rather than to the model, so a model made for one call (with a tenant's
key, say) still finds a warm connection, and no model has to be closed.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssl import SSLContext

_Key = tuple[Any, ModuleType]

_pools: dict[_Key, tuple[Any, AsyncGenerator[None, None]]] = {}

pool_options: Callable[[], dict[str, Any]] = dict
"""Gives further arguments for each new pool. `treadle serve --speedups` replaces it."""


async def http_client(sdk: ModuleType) -> Any:
    """The running loop's HTTP client for this SDK."""
    from anyio.lowlevel import current_token

    key = (current_token().native_token, sdk)
    if key not in _pools:
        _forget_closed_loops()
        make = getattr(sdk, "DefaultAsyncHttpxClient", _plain_client)  # Google's SDK has none
        client = make(cookies=_no_cookies(), verify=tls_context(), **pool_options())
        keeper = _keep(key, client)
        _pools[key] = (client, keeper)
        await anext(keeper)
    return _pools[key][0]


@cache
def tls_context() -> SSLContext:
    """The default TLS context, which is slow to make and not tied to a loop."""
    import httpx2

    return httpx2.create_ssl_context()


def _plain_client(**options: Any) -> object:
    """A client with as many connections as those of OpenAI's and Anthropic's SDKs."""
    import httpx2

    limits = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
    return httpx2.AsyncClient(limits=limits, **options)


async def _keep(key: _Key, client: Any) -> AsyncGenerator[None, None]:
    # Both asyncio and trio close unfinished generators as their last act. They share no other
    # hook for the end of a loop.
    from anyio import CancelScope

    try:
        yield
    finally:
        _pools.pop(key, None)
        with CancelScope(shield=True):
            await client.aclose()


def _forget_closed_loops() -> None:
    """A loop that is closed by hand never closes its generators."""
    for key in list(_pools):
        if hasattr(key[0], "is_closed") and key[0].is_closed():
            _pools.pop(key, None)


def _no_cookies() -> object:
    """What a server sets for one key must not be sent along with another."""
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    return CookieJar(DefaultCookiePolicy(allowed_domains=()))
