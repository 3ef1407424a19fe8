"""Model strings, keys, extras and event loops."""

import importlib.metadata
import subprocess
import sys

import anyio
import pytest

from tests.providers.asking import request
from tests.providers.mock import APIS, Answer, Raw
from treadle import DefinitionError
from treadle.models import OpenAIChat
from treadle.models.connecting import connections
from treadle.models.registry import resolve_model

MAKERS = {api: api.split("-")[0] for api in APIS} | {"gemini": "google"}


def test_strings(api):
    model = resolve_model(f"{api}:org/name:8b")
    assert (type(model), model.name) == (APIS[api][0], "org/name:8b")
    assert model.provider == MAKERS[api]
    assert resolve_model(model) is model


def test_resolving_imports_nothing_heavy():
    code = (
        "import sys, treadle.models.registry as r\n"
        f"[r.resolve_model(p + ':x').provider for p in {list(APIS)}]\n"
        "print({'openai', 'anthropic', 'httpx2', 'tiktoken', 'genai_prices', 'google.genai'}"
        " & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("gpt-5", "no known prefix.*openai-responses"),
        ("", "no known prefix"),
        ("openai", "no name"),
        ("anthropic: ", "no name"),
        ("local:", "no name"),
        (None, "NoneType, which is no model"),
        (OpenAIChat, "Pass an instance"),
    ],
)
def test_wrong_models(model, message):
    with pytest.raises(DefinitionError, match=message):
        resolve_model(model)


def plugin(name):
    return OpenAIChat(name or "default")


def test_prefixes_from_other_packages(monkeypatch):
    entries = importlib.metadata.EntryPoints(
        importlib.metadata.EntryPoint(name, value, "treadle.models")
        for name, value in [("mine", f"{__name__}:plugin"), ("lost", "no_such_module:f")]
    )
    monkeypatch.setattr(importlib.metadata, "entry_points", entries.select)
    assert [resolve_model(text).name for text in ("mine", "mine:a:b")] == ["default", "a:b"]
    with pytest.raises(DefinitionError, match="cannot be loaded from no_such_module"):
        resolve_model("lost:x")


def test_a_missing_key_or_extra(api, monkeypatch):
    vendor = api.split("-")[0]
    with pytest.raises(DefinitionError, match=f"Set {MAKERS[api].upper()}_API_KEY"):
        resolve_model(f"{api}:x").prepare()
    monkeypatch.setitem(sys.modules, {"gemini": "google.genai"}.get(api, vendor), None)
    with pytest.raises(DefinitionError, match=rf"treadle\[{vendor}\]"):
        resolve_model(f"{api}:x").prepare()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": "localhost:8080"}, "no http or https URL"),
        ({"base_url": "http://localhost:port"}, "no http or https URL"),
        ({"api_key": "secret\nsecret"}, "line break"),
        ({"api_key": b"secret"}, "api_key"),
        ({"headers": {"a": 1}}, "headers"),
        ({"timeout": "5"}, "timeout"),
        ({"context_window": 0}, "context_window"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(DefinitionError, match=message) as raised:
        OpenAIChat("x", **options).prepare()
    assert "secret" not in str(raised.value)


def test_the_provider_follows_the_host():
    assert OpenAIChat("x", base_url="https://openrouter.ai/api/v1").provider == "openrouter"
    assert OpenAIChat("x", provider="groq").provider == "groq"


def test_a_base_url_in_the_environment_needs_no_key(provider, api, monkeypatch):
    stem = {"gemini": "GOOGLE_GEMINI"}.get(api, MAKERS[api].upper())
    monkeypatch.setenv(f"{stem}_BASE_URL", provider.url + APIS[api][2])
    provider.script.append(Answer("Hi"))
    assert anyio.run(resolve_model(f"{api}:x").generate, request()).text == "Hi"


def test_each_loop_has_one_connection_and_closes_it(provider, api):
    async def three_calls():
        for each, stream in [(model, False), (model, True), (provider.model(api), False)]:
            assert (await each.generate(request(stream=stream))).text == "Hi"

    model, pools = provider.model(api), set(connections._pools)
    for loops, backend in enumerate(["asyncio", "trio", "asyncio"], 1):
        provider.script += [Answer("Hi")] * 3
        anyio.run(three_calls, backend=backend)
        assert len(provider.connections) == loops
        assert provider.hung_up.acquire(timeout=30)
    assert set(connections._pools) <= pools


@pytest.mark.anyio
async def test_models_that_share_a_connection_share_no_key_or_cookie(provider):
    body = {"choices": [{"message": {"content": "Hi"}}]}
    provider.script += [Raw(body, headers={"Set-Cookie": "session=1"}), Raw(body)]
    for key in ("one", "two"):
        await provider.model("openai", api_key=key).generate(request())
    seen = [(headers["authorization"], headers["cookie"]) for headers in provider.headers]
    assert seen == [("Bearer one", None), ("Bearer two", None)]
