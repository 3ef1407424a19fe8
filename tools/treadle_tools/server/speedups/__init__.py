"""`treadle serve --speedups`: compiled libraries for the event loop, and for HTTP in and out.

They differ from the usual ones in ways that an app can notice, so they are asked for.
"""

import asyncio
from typing import Any
from urllib.request import getproxies

import anyio
import uvloop  # noqa: F401 - uvicorn imports it too late for a clear error

from treadle.models.connecting import connections
from treadle_tools.server.speedups.incoming import BoundedProtocol
from treadle_tools.server.speedups.outgoing import AiohttpTransport

UVICORN_OPTIONS: dict[str, Any] = {"loop": "uvloop", "http": BoundedProtocol}


def carry_model_requests() -> None:
    """From now on, in the whole process."""
    connections.pool_options = pool_options


def pool_options() -> dict[str, Any]:
    """aiohttp would pass a proxy by, and cannot serve a tool that runs trio."""
    is_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    if getproxies().keys() & {"http", "https", "all"} or not is_asyncio:
        return {}
    return {"transport": AiohttpTransport(connections.tls_context())}
