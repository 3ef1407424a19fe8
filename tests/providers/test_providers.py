"""The provider table, and clients that users bring. Every URL is the mock's, and every key fake."""

import base64
import importlib.metadata
import json
import struct
import zlib

import anthropic
import google.auth
import google.auth.credentials
import openai
import pytest
from google import genai

from tests.providers import wire
from tests.providers.asking import request
from tests.providers.mock import APIS, Answer, Raw
from treadle import DefinitionError, ModelError
from treadle.models import AnthropicMessages, Gemini, OpenAIChat
from treadle.models.connecting.endpoints import url_for
from treadle.models.connecting.providers import PROVIDERS, find_provider
from treadle.models.prices import find_price
from treadle.models.registry import resolve_model

pytestmark = pytest.mark.anyio

KEY = "fake-key-123456"
VERTEX = "projects/shop/locations/europe-west4/publishers"


class FakeCredentials(google.auth.credentials.Credentials):
    def refresh(self, request):
        self.token = KEY


@pytest.fixture
def clouds(provider, monkeypatch):
    for name in ("ANTHROPIC_BEDROCK", "ANTHROPIC_BEDROCK_MANTLE", "AWS_BEDROCK", "GOOGLE_VERTEX"):
        monkeypatch.setenv(f"{name}_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", provider.url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west4")
    monkeypatch.setattr(google.auth, "default", lambda **_: (FakeCredentials(), "shop"))


async def reached(provider, model, **fields):
    provider.script.append(Answer("Hi"))
    assert (await model.generate(request(**fields))).text == "Hi"
    return provider.paths[-1]


@pytest.mark.parametrize(
    ("prefix", "url", "key", "path"),
    [
        ("azure", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "/openai/v1"),
        ("ollama", "OLLAMA_HOST", "OLLAMA_API_KEY", "/v1"),
        ("openrouter", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", "/api/v1"),
        ("groq", "GROQ_BASE_URL", "GROQ_API_KEY", "/openai/v1"),
        ("mistral", "MISTRAL_BASE_URL", "MISTRAL_API_KEY", "/v1"),
        ("deepseek", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY", "/v1"),
        ("xai", "XAI_BASE_URL", "XAI_API_KEY", "/v1"),
    ],
)
async def test_a_provider_gets_its_own_key_and_none_of_openais(
    provider, monkeypatch, prefix, url, key, path
):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: for-openai\nX-Gate: for-openai")
    monkeypatch.setenv(url, provider.url + "/")
    monkeypatch.setenv(key, KEY)
    assert await reached(provider, resolve_model(f"{prefix}:m")) == f"{path}/chat/completions"
    assert provider.headers[0]["authorization"] == f"Bearer {KEY}"
    assert "for-openai" not in str(provider.headers[0])


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("bedrock:anthropic.claude-opus-4-8", "/v1/messages"),
        ("bedrock:eu.anthropic.claude-opus-4-8", "/model/eu.anthropic.claude-opus-4-8/invoke"),
        ("bedrock:openai.gpt-5.5", "/responses"),
        ("bedrock:openai.gpt-oss-120b-1:0", "/chat/completions"),
        ("bedrock:qwen.qwen3-32b", "/chat/completions"),
        ("vertex:claude-opus-4-8", f"/{VERTEX}/anthropic/models/claude-opus-4-8:rawPredict"),
        ("vertex:gemini-9", f"/v1beta1/{VERTEX}/google/models/gemini-9:generateContent"),
    ],
)
async def test_the_clouds(provider, clouds, model, path):
    assert await reached(provider, resolve_model(model)) == path
    assert KEY in str(provider.headers[0])


@pytest.mark.parametrize("name", ["anthropic.claude-x", "eu.anthropic.claude-x", "openai.gpt-x"])
async def test_bedrock_signs_with_aws_credentials(provider, clouds, monkeypatch, name):
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "FAKEID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    await reached(provider, resolve_model(f"bedrock:{name}"))
    assert provider.headers[0]["authorization"].startswith("AWS4-HMAC-SHA256 Credential=FAKEID/")


def amazon_frame(event):
    """An event in AWS's binary event stream encoding."""
    fields = {b":message-type": b"event", b":event-type": b"chunk"}
    headers = b"".join(
        struct.pack(">B", len(name)) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


async def test_bedrocks_runtime_streams_in_its_own_encoding(provider, clouds):
    events = wire.messages_events(wire.messages_body(Answer("Hi there"), ""))
    kind, pieces = "application/vnd.amazon.eventstream", []
    provider.script.append(Raw(b"".join(map(amazon_frame, events)), content_type=kind))
    model = resolve_model("bedrock:eu.anthropic.claude-opus-4-8")
    await model.generate(request(stream=True, on_text=pieces.append))
    assert pieces == ["Hi t", "here"]


async def test_googles_variable_sends_gemini_to_vertex(provider, clouds, monkeypatch):
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "True")
    path = await reached(provider, resolve_model("gemini:g"), stream=True)
    assert path == f"/v1beta1/{VERTEX}/google/models/g:streamGenerateContent?alt=sse"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("groq:m", "'groq:m' needs a key. Set GROQ_API_KEY"),
        ("azure:m", "Set AZURE_OPENAI_ENDPOINT"),
        ("gemini:m", "Set GOOGLE_API_KEY"),
        ("vertex:m", "'vertex:m' cannot be set up.*GOOGLE_CLOUD_PROJECT"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, model, message):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(google.auth, "default", lambda **_: (FakeCredentials(), None))
    with pytest.raises(DefinitionError, match=message):
        resolve_model(model).prepare()


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://localhost:11434/v1"),
        ("box", "http://box:11434/v1"),
        ("box:80", "http://box:80/v1"),
        ("https://box/ollama/v1", "https://box/ollama/v1"),
    ],
)
def test_the_forms_of_ollamas_host(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert url_for(find_provider("ollama", "m"), None) == url


def test_each_provider_has_its_own_prices():
    from genai_prices.data import providers

    assert {row.prices for row in PROVIDERS} - {each.id for each in providers} == {"ollama"}
    priced = ["azure:gpt-6-sol", "bedrock:anthropic.claude-sonnet-5-5", "vertex:claude-sonnet-5-5"]
    for model in map(resolve_model, [*priced, "gemini:gemini-3.5-flash", "ollama:gpt-6-sol"]):
        assert bool(find_price(model.name, model.provider)) == (model.provider != "ollama")


def plugin(name):
    return AnthropicMessages(name)


def test_a_package_keeps_a_prefix_that_is_also_ours(monkeypatch):
    entry = importlib.metadata.EntryPoint("groq", f"{__name__}:plugin", "treadle.models")
    entries = importlib.metadata.EntryPoints([entry])
    monkeypatch.setattr(importlib.metadata, "entry_points", entries.select)
    assert type(resolve_model("groq:m")) is AnthropicMessages


async def test_a_base_url_keeps_its_query(provider, api, stream):
    model = provider.model(api, base_url=f"{provider.url}/gate{APIS[api][2]}?api-version=1&a=b%26c")
    path, _, query = (await reached(provider, model, stream=stream)).partition("?")
    assert path.startswith("/gate/v1") and query.removesuffix("&alt=sse") == "api-version=1&a=b%26c"


async def test_a_header_replaces_the_sdks_own(provider):
    await reached(provider, provider.model("openai", headers={"authorization": "Basic abc"}))
    assert provider.headers[0].get_all("authorization") == ["Basic abc"]


CLIENTS = {
    "/openai/deployments/m/chat/completions?api-version=1": lambda url: (
        OpenAIChat,
        openai.AsyncAzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="1"),
    ),
    "/v1/messages": lambda url: (
        AnthropicMessages,
        anthropic.AsyncAnthropic(base_url=url, api_key=KEY),
    ),
    "/model/m/invoke": lambda url: (
        AnthropicMessages,
        anthropic.AsyncAnthropicBedrock(base_url=url, api_key=KEY, aws_region="eu-west-1"),
    ),
    "/v1/models/m:generateContent": lambda url: (
        Gemini,
        genai.Client(
            api_key=KEY,
            http_options={"base_url": url, "api_version": "v1", "retry_options": {"attempts": 3}},
        ),
    ),
}


@pytest.mark.parametrize("path", CLIENTS)
async def test_a_ready_client_makes_one_attempt_and_keeps_its_key(provider, path):
    adapter, client = CLIENTS[path](provider.url)
    model = adapter("m", client=client, headers={"X-Team": "a"})
    assert await reached(provider, model) == path
    provider.script.append(Raw({"error": {"message": f"Busy, {KEY}"}}, 503))
    with pytest.raises(ModelError, match=r"Busy, \[redacted\]"):
        await model.generate(request())
    assert [headers["x-team"] for headers in provider.headers] == ["a", "a"]
    await (client.aio.aclose() if adapter is Gemini else client.close())


def test_wrong_clients(provider):
    blocking = openai.OpenAI(base_url=provider.url, api_key=KEY)
    other = anthropic.AsyncAnthropic(base_url=provider.url, api_key=KEY)
    for adapter, client in [(OpenAIChat, blocking), (OpenAIChat, other), (Gemini, other)]:
        with pytest.raises(DefinitionError, match="client= must be"):
            adapter("m", client=client)
    with pytest.raises(DefinitionError, match="Leave out base_url"):
        AnthropicMessages("m", client=other, api_key=KEY)
