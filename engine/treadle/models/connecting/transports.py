"""Carries one request through an official SDK, and says what the SDK's errors mean.

The adapters speak plain JSON, and use the SDKs below their typed layer: that layer takes time for
every message, drops the fields that it does not know, and compatible servers do not keep to it.
"""

from __future__ import annotations

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import aclosing
from importlib import import_module
from typing import Any, ClassVar

import msgspec

from treadle.errors import DefinitionError, ModelError, describe
from treadle.execution.data.values import Json
from treadle.models.connecting.clients import MakeClient
from treadle.models.connecting.connections import http_client, tls_context
from treadle.models.connecting.endpoints import Endpoint
from treadle.models.connecting.failures import failure

_CONNECT_TIMEOUT = 10


class Transport(ABC):
    """One model's way to its server: a client that the user gave, or one for each event loop."""

    sdk_name: ClassVar[str]

    def __init__(self, endpoint: Endpoint, make: MakeClient | None, given: Any = None) -> None:
        self.endpoint = endpoint
        self._sdk = self.import_sdk()
        self._make, self._given = make, given
        self._latest: tuple[object, Any] = None, None
        tls_context()  # or the first request would make it, on the event loop

    @classmethod
    def import_sdk(cls) -> Any:
        return import_module(cls.sdk_name)

    @classmethod
    @abstractmethod
    def endpoint_of(cls, client: Any, headers: Mapping[str, str]) -> Endpoint:
        """Where a client leads. Raises `DefinitionError` if it is not one of this SDK's."""

    @abstractmethod
    async def post(
        self, path: str, content: bytes, stream: bool, on_event: Callable[[Json], None]
    ) -> bytes | None:
        """Return the response's body, or pass on its events and return None."""

    @abstractmethod
    def _sdk_failure(self, error: Exception) -> ModelError | None: ...

    def failure_of(self, error: Exception) -> ModelError | None:
        """What an error of `post` means, or None if it has nothing to do with the provider."""
        if isinstance(error, ModelError):
            return error
        return self._sdk_failure(error) or _common_failure(error)

    async def _client(self) -> Any:
        if self._make is None:
            return self._given
        pool = await http_client(self._sdk)
        used_pool, client = self._latest
        if used_pool is not pool:
            client = self._make(http_client=pool)
            self._latest = pool, client
        return client


class OpenAITransport(Transport):
    """Posts through the client of OpenAI's SDK, below its typed methods."""

    sdk_name = "openai"
    _client_class = "AsyncOpenAI"

    @classmethod
    def endpoint_of(cls, client: Any, headers: Mapping[str, str]) -> Endpoint:
        packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
        is_async = inspect.iscoroutinefunction(getattr(client, "post", None))
        if not (is_async and cls.sdk_name in packages):
            raise _wrong_client(client, f"an async client like {cls.sdk_name}.{cls._client_class}")
        return Endpoint(str(client.base_url), str(getattr(client, "api_key", "") or ""), headers)

    async def post(
        self, path: str, content: bytes, stream: bool, on_event: Callable[[Json], None]
    ) -> bytes | None:
        client = await self._client()
        # The engine logs every attempt, so it makes them. The adapter times the server's silence.
        options = {"max_retries": 0, "headers": dict(self.endpoint.headers)}
        if self._make:
            options["timeout"] = self._sdk.Timeout(None, connect=_CONNECT_TIMEOUT)
        # The clouds' clients move fields from the body to the path, so they cannot take bytes.
        is_plain = type(client) is getattr(self._sdk, self._client_class)
        payload = {"content": content} if is_plain else {"body": msgspec.json.decode(content)}
        events = await client.post(
            path,
            **payload,
            options=options,
            cast_to=object,
            stream=True,
            stream_cls=self._sdk.AsyncStream[object],
        )
        async with events:
            _refuse_a_page(events.response.headers)
            if not _is_stream(events.response.headers, stream):
                return bytes(await events.response.aread())
            while (event := await anext(events, events)) is not events:
                on_event(event)
        return None

    def _sdk_failure(self, error: Exception) -> ModelError | None:
        if isinstance(error, self._sdk.APIStatusError):
            return failure(error.body, error.status_code, error.response.headers)
        if isinstance(error, self._sdk.APITimeoutError):
            return timed_out()
        if isinstance(error, self._sdk.APIConnectionError):
            return _connection_failed(error)
        return failure(error.body) if isinstance(error, self._sdk.APIError) else None


class AnthropicTransport(OpenAITransport):
    """Anthropic's SDK is built as OpenAI's is, so only the names differ."""

    sdk_name = "anthropic"
    _client_class = "AsyncAnthropic"


class GoogleTransport(Transport):
    """Google's SDK has no public call for plain JSON, so this uses the client beneath it."""

    sdk_name = "google.genai"

    @classmethod
    def endpoint_of(cls, client: Any, headers: Mapping[str, str]) -> Endpoint:
        api: Any = getattr(client, "_api_client", None)
        if not hasattr(api, "vertexai"):
            raise _wrong_client(client, "a google.genai.Client")
        return Endpoint(api._http_options.base_url, api.api_key or "", headers)

    async def post(
        self, path: str, content: bytes, stream: bool, on_event: Callable[[Json], None]
    ) -> bytes | None:
        from anyio import to_thread

        api = (await self._client())._api_client
        if api.vertexai and path.startswith("models/"):
            path = f"publishers/google/{path}"
        if api.project and api.vertexai and not (api.api_key or _is_valid(api._credentials)):
            # The SDK's own way to renew a token works only on asyncio.
            await to_thread.run_sync(api._access_token, abandon_on_cancel=True)
        options = {"headers": dict(self.endpoint.headers), "retry_options": {"attempts": 1}}
        request = api._build_request("post", path, msgspec.json.decode(content), options)
        if stream:
            request.url += "&alt=sse" if "?" in request.url else "?alt=sse"
        response = await api._async_request(request, options, stream=stream)
        if not stream:
            _refuse_a_page(response.headers)
            return str(response.response_stream[0]).encode()
        async with aclosing(response._aiter_response_stream()) as texts:
            async for text in texts:
                _refuse_a_page(response.headers)
                if not text.startswith(":"):  # the SDK passes comments on as if they were data
                    on_event(json.loads(text))
        return None

    def _sdk_failure(self, error: Exception) -> ModelError | None:
        if not isinstance(error, self._sdk.errors.APIError):
            return None
        body = error.details
        if isinstance(body, dict) and body.keys() == {"message", "status"}:
            body = body["message"]  # the SDK's wrapping of a body that was not JSON
        return failure(body, error.code, getattr(error.response, "headers", None))


def timed_out() -> ModelError:
    return ModelError("it did not answer in time", "transient")


def _is_valid(credentials: Any) -> bool:
    return bool(credentials and credentials.valid)


def _is_stream(headers: Mapping[str, str], asked: bool) -> bool:
    """The content type says whether a server streams, because some ignore what was asked."""
    content_type = headers.get("content-type", "")
    return "event-stream" in content_type or (asked and "json" not in content_type)


def _refuse_a_page(headers: Mapping[str, str]) -> None:
    if "html" in headers.get("content-type", ""):
        raise ModelError("it sent a web page, not a reply. Check the base URL")


def _common_failure(error: Exception) -> ModelError | None:
    """Goes by names, because a user's client may be built on any of several HTTP libraries."""
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(error).__mro__}
    if kinds & {"httpx2.TimeoutException", "httpx.TimeoutException"}:
        return timed_out()
    if kinds & {"httpx2.RequestError", "httpx.RequestError", "aiohttp.ClientError"}:
        return _connection_failed(error)
    if "google.TransportError" in kinds:
        return _connection_failed(error)
    if kinds & {"google.GoogleAuthError", "botocore.BotoCoreError"}:
        return ModelError(describe(error), "auth")
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return ModelError("its reply is cut short, or is not JSON", "transient")
    return None


def _connection_failed(error: Exception) -> ModelError:
    return ModelError(f"the connection failed ({describe(error.__cause__ or error)})", "transient")


def _wrong_client(client: object, wanted: str) -> DefinitionError:
    return DefinitionError(f"client= must be {wanted}, and is of type {type(client).__name__}.")
