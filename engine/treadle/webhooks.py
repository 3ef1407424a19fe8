"""Posts notices to a URL, signed as Standard Webhooks.

A URL can be a credential, as a chat's is. So nothing here shows more of it than the host.
"""

from __future__ import annotations

import base64
import hmac
import json
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from ssl import SSLContext
from typing import TYPE_CHECKING, Any
from urllib.request import getproxies, proxy_bypass

import anyio
import attrs

from treadle.errors import DefinitionError, TreadleError, missing_extra
from treadle.execution.notices import Notice

if TYPE_CHECKING:
    import httpx2

MAX_PAYLOAD_BYTES = 20_000
TIMEOUT_SECONDS = 15
_UNBOUNDED = ("arguments", "metadata", "detail", "halt_detail", "policy", "approved_by")


class WebhookError(TreadleError):
    """A webhook did not take a notice."""


class Webhook:
    """A receiver of notices that posts each as JSON. Only an answer of 2xx counts as delivered.

    Args:
        url: No redirect from it is followed. A user and password in it are sent as basic auth.
        secret: The signing key, as `whsec_` and then base64. With `None`, nothing is signed.
        page: The URL of a server of this store. Each payload then has a `link` into its page.
        payload: Makes the JSON in place of Treadle's own, or gives `None` to skip a notice.
    """

    def __init__(
        self,
        url: str,
        secret: str | bytes | None,
        *,
        page: str | None = None,
        payload: Callable[[Notice], object] | None = None,
    ) -> None:
        self._url = _web_address(url, "A webhook's URL")
        self._key = None if secret is None else _key_of(secret)
        if page is not None and ((its := _web_address(page, "page")).fragment or its.userinfo):
            raise DefinitionError("page is sent in every link, so leave out its token or password.")
        self._payload = payload or (lambda notice: payload_of(notice, page))

    def __repr__(self) -> str:
        """Tells apart two webhooks on one host, and gives away neither."""
        digest = hmac.digest(b"", self._url.raw_path, "sha256").hex()[:4]
        return f"webhook {self._url.netloc.decode()} ({digest})"

    async def __call__(self, notice: Notice) -> None:
        import httpx2

        if (payload := self._payload(notice)) is None:
            return
        problem = f"gave no answer in {TIMEOUT_SECONDS} s"
        with anyio.move_on_after(TIMEOUT_SECONDS):
            try:
                status = await self._post(notice.id, _encoded(payload))
            except httpx2.ConnectError as error:
                problem = f"cannot be reached: {str(error).rstrip('.')}"
            except httpx2.TransportError as error:  # its words may quote what the server echoed
                problem = f"broke off with a {type(error).__name__}"
            else:
                if 200 <= status < 300:
                    return
                advice = ", and no redirect is followed" if 300 <= status < 400 else ""
                problem = f"answered {status}{advice}"
        raise WebhookError(f"The webhook {problem}.")

    async def _post(self, id: str, body: bytes) -> int:
        """Gives the status, and reads no further. A client would log the URL, so it uses none."""
        import httpx2

        url = self._url
        request = httpx2.Request("POST", url, headers=self._headers(id, body), content=body)
        if url.userinfo:
            request = next(httpx2.BasicAuth(url.username, url.password).auth_flow(request))
        proxy = None if proxy_bypass(url.host) else getproxies().get(url.scheme)
        async with httpx2.AsyncHTTPTransport(verify=_certificates(), proxy=proxy) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
        return response.status_code

    def _headers(self, id: str, body: bytes) -> dict[str, str]:
        """Receivers refuse an old signature, so each attempt has its own."""
        now = str(int(time.time()))
        headers = {
            "content-type": "application/json",
            "user-agent": "Treadle",
            "webhook-id": id,
            "webhook-timestamp": now,
        }
        if self._key:
            signature = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers


def payload_of(notice: Notice, page: str | None) -> dict[str, Any]:
    """Past the bound, its largest values are left out whole: half an argument could mislead."""
    summary, call = notice.summary, notice.call
    of_summary = ("session_id", "metadata", "halt_reason", "halt_detail")
    of_call = ("id", "name", "arguments", "agent_id", "detail", "deadline", "approved_by")
    omitted: list[str] = []
    payload: dict[str, Any] = {
        "id": notice.id,
        "kind": notice.kind,
        "execution_id": notice.execution_id,
        "tenant": notice.tenant,
        "seq": notice.seq,
        "timestamp": summary and _as_text(call.since if call else summary.updated_at),
        **{name: summary and getattr(summary, name) for name in of_summary},
        "call": call
        and {name: getattr(call, name) for name in of_call} | {"policy": attrs.asdict(call.policy)},
        "link": page and notice.link(page),
        "omitted": omitted,
    }
    parts = (payload, payload["call"] or {})
    values = [(part, name) for part in parts for name in _UNBOUNDED if name in part]
    values.sort(key=lambda each: len(_encoded(each[0][each[1]])))
    while values and len(_encoded(payload)) > MAX_PAYLOAD_BYTES:
        part, name = values.pop()
        part[name] = None
        omitted.append(name)
    return payload


def _as_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _encoded(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


@cache
def _certificates() -> SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


def _web_address(text: str, what: str) -> httpx2.URL:
    try:
        import httpx2
    except ModuleNotFoundError:
        raise missing_extra("A webhook", "webhooks") from None
    with suppress(httpx2.InvalidURL, AttributeError, ValueError):
        url = httpx2.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 1 << 16:
            return url
    raise DefinitionError(
        f"{what} must be like https://HOST/PATH, with any @, / or # in a password percent-encoded."
    )


def _key_of(secret: str | bytes) -> bytes:
    key = secret if isinstance(secret, bytes) else b""
    if isinstance(secret, str):
        text = secret.strip().removeprefix("whsec_").rstrip("=")
        with suppress(ValueError):
            key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    if not key:
        raise DefinitionError(
            "A webhook's secret must be whsec_ and then base64. To make one, run: "
            "echo whsec_$(openssl rand -base64 32)"
        )
    return key
