"""Carries the models' requests over aiohttp, beneath the providers' SDKs.

Their usual transport looks at every open connection for each request, and takes twice as long to
read a piece of text. The aiohttp client that two of them offer will not do: it keeps cookies from
one key for the next, and calls a dropped connection a time-out.
"""

from __future__ import annotations

import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import aiohttp
import httpx2
import yarl

# These are as the usual transport has them.
_MOST_CONNECTIONS = 1000
_KEEP_ALIVE_SECONDS = 5
_LONGEST_HEADER = 100 << 10
_MOST_HEADERS = 10_000
# So that a router does not drop the connection of a call that is silent for minutes.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}


class AiohttpTransport(httpx2.AsyncBaseTransport):
    """For one asyncio loop. httpx still follows redirects, and decodes what is compressed."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=tls,
                limit=_MOST_CONNECTIONS,
                keepalive_timeout=_KEEP_ALIVE_SECONDS,
                socket_factory=_probing_socket,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_field_size=_LONGEST_HEADER,
            max_headers=_MOST_HEADERS,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        seconds = request.extensions.get("timeout", {})
        with _as_httpx_errors():
            response = await self._session.request(
                request.method,
                # A cloud signs the path as it is, and httpx has made a header of any password.
                yarl.URL(str(request.url), encoded=True).with_user(None),
                headers=request.headers.multi_items(),
                data=await request.aread() or None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    sock_connect=seconds.get("connect"), sock_read=seconds.get("read")
                ),
            )
        return httpx2.Response(
            response.status, headers=response.raw_headers, stream=_Body(response)
        )

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            while chunk := await self._response.content.readany():
                yield chunk

    async def aclose(self) -> None:
        self._response.release()  # it hangs up unless all has been read


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name in _PROBES.keys() & vars(socket):  # each system has some of them
        made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _PROBES[name])
    return made


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise httpx2.TimeoutException(str(error)) from error
    except aiohttp.ClientResponseError as error:  # its text has the URL, and a status of its own
        raise httpx2.RemoteProtocolError(error.message) from None
    except aiohttp.ClientError as error:
        raise httpx2.NetworkError(str(error)) from error
