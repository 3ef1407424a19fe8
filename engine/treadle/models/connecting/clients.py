"""Makes the SDKs' clients. Each row of the provider table names one of these functions.

A function may block, to find credentials. It returns another, which quickly makes a client around
one event loop's connections. A cloud's SDK finds its own URL and key, so it takes no endpoint.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from treadle.models.connecting.connections import tls_context
from treadle.models.connecting.endpoints import Endpoint, from_environment

MakeClient = Callable[..., Any]  # takes `http_client`

# Beside Treadle's spans, the SDK's would count each call twice.
_NO_SPANS: dict[str, Any] = {"open_telemetry": False}


def openai(endpoint: Endpoint) -> MakeClient:
    from openai import AsyncOpenAI

    return partial(AsyncOpenAI, **_address(endpoint))


def compatible(endpoint: Endpoint) -> MakeClient:
    """OpenAI's client, less what it takes from the environment for OpenAI's eyes alone."""

    def make(http_client: Any) -> Any:
        client = openai(endpoint)(http_client=http_client)
        client.organization = client.project = None
        client._custom_headers = {}  # OPENAI_CUSTOM_HEADERS, which no argument turns off
        return client

    return make


def anthropic(endpoint: Endpoint) -> MakeClient:
    from anthropic import AsyncAnthropic

    return partial(AsyncAnthropic, **_address(endpoint), **_NO_SPANS)


def gemini(endpoint: Endpoint) -> MakeClient:
    # The SDK's default, v1, lacks the preview models and the "latest" names.
    version = None if from_environment("GOOGLE_GENAI_API_VERSION") else "v1beta"
    return partial(_google, url=endpoint.url, version=version, vertexai=False, api_key=endpoint.key)


def claude_on_mantle() -> MakeClient:
    from anthropic import AsyncAnthropicBedrockMantle

    return partial(AsyncAnthropicBedrockMantle, **_NO_SPANS)


def claude_on_bedrock() -> MakeClient:
    from anthropic import AsyncAnthropicBedrock

    return partial(AsyncAnthropicBedrock, **_NO_SPANS)


def openai_on_mantle() -> MakeClient:
    from openai import AsyncOpenAI, providers

    return partial(AsyncOpenAI, provider=providers.bedrock())


def openai_on_bedrock() -> MakeClient:
    from openai import AsyncOpenAI, providers

    return partial(AsyncOpenAI, provider=providers.bedrock(endpoint="runtime"))


def claude_on_vertex() -> MakeClient:
    from anthropic import AsyncAnthropicVertex

    credentials, project = _google_account("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
    region = from_environment("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION") or "global"
    account: dict[str, Any] = {"credentials": credentials, "project_id": project, "region": region}
    return partial(AsyncAnthropicVertex, **account, **_NO_SPANS)


def gemini_on_vertex() -> MakeClient:
    key = from_environment("GOOGLE_API_KEY")
    if key and not from_environment("GOOGLE_CLOUD_PROJECT"):  # Vertex's express mode
        return partial(_google, vertexai=True, api_key=key)
    credentials, project = _google_account("GOOGLE_CLOUD_PROJECT")
    location = from_environment("GOOGLE_CLOUD_LOCATION") or "global"
    account: dict[str, Any] = {"credentials": credentials, "project": project, "location": location}
    return partial(_google, vertexai=True, **account)


def _address(endpoint: Endpoint) -> dict[str, Any]:
    url, _, query = endpoint.url.partition("?")  # the SDKs would put the path after the query
    parameters = dict(parse_qsl(query, keep_blank_values=True))
    return {"base_url": url, "default_query": parameters, "api_key": endpoint.key}


def _google(
    http_client: Any, url: str | None = None, version: str | None = None, **account: Any
) -> Any:
    from google.genai import Client, types

    # Without a TLS context for each of its transports, the SDK makes them, which is slow.
    tls = tls_context()
    options = types.HttpOptions(
        base_url=url,
        api_version=version,
        httpx_async_client=http_client,
        client_args={"verify": tls},
        async_client_args={"verify": tls, "ssl": tls},
    )
    return Client(http_options=options, **account)


def _google_account(*project_variables: str) -> tuple[Any, str]:
    """The application default credentials, and the project to use them in."""
    import google.auth

    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    credentials, own_project = google.auth.default(scopes=scopes)
    project = from_environment(*project_variables) or own_project
    if not project:
        raise ValueError("No project is named. Set GOOGLE_CLOUD_PROJECT")
    return credentials, project
