"""Settings of the whole process, for one that does nothing but serve.

They are the application's to choose, so `treadle serve` sets them and `create_app` does not.
"""

import asyncio
import gc
import sys
from importlib.util import find_spec
from urllib.request import getproxies

import anyio

from treadle.models.connecting import connections

_SWITCH_SECONDS = 0.0005
_COLLECTOR_THRESHOLDS = 5_000, 1, 100


def tune_process() -> None:
    """Keep the event loop's waits short. Call it once, when the app has been built."""
    # A small task lets go of the GIL for each query and each use of a socket, some hundreds of
    # times. Beside a thread that reads a long log, it would wait Python's usual 5 ms each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    connections.make_transport = transport_for_models
    # A collection stops every thread, and finds little: it walks imported code and the turns under
    # way, which go by themselves. So young ones are kept short, and full ones rare.
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)
    gc.collect()
    gc.freeze()


def transport_for_models() -> object:
    """aiohttp's, except through a proxy, which it would pass by, and for a tool that runs trio."""
    is_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    if getproxies().keys() & {"http", "https", "all"} or not (is_asyncio and find_spec("aiohttp")):
        return None
    from treadle_tools.server.outgoing import AiohttpTransport

    return AiohttpTransport(connections.tls_context())
