"""Model calls as `treadle serve` carries them. CI runs all the providers' tests so too."""

import gzip
import json
import socket
import ssl
import subprocess
from shutil import which

import anyio
import pytest

from tests.providers.asking import request
from tests.providers.mock import APIS, Answer, Broken, Drip, MockProvider, Raw
from tests.providers.wire import chat_body
from treadle import ModelError
from treadle.models.connecting import connections
from treadle_tools.server import outgoing, process

pytestmark = pytest.mark.anyio

BODY = chat_body(Answer("Done."), "")


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(process, "getproxies", dict)
    monkeypatch.setattr(connections, "make_transport", process.transport_for_models)
    monkeypatch.setattr(connections, "_pools", {})
    with MockProvider() as provider:
        yield provider


@pytest.mark.parametrize("api", APIS)
async def test_replies_stream_over_one_connection(provider, api):
    provider.script += [Answer("Done."), Answer("Again.")]
    model, said = provider.model(api), []
    for _ in range(2):
        await model.generate(request(stream=True, on_text=said.append))

    assert "".join(said) == "Done.Again."
    assert len(provider.connections) == 1


async def test_no_cookie_is_kept_and_a_compressed_reply_is_read(provider, monkeypatch):
    resolve = socket.getaddrinfo  # a client keeps no cookies for a bare address anyway
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    headers = {"Set-Cookie": "session=1", "Content-Encoding": "gzip"}
    provider.script += [Raw(gzip.compress(json.dumps(BODY).encode()), headers=headers), Raw(BODY)]
    model = provider.model("openai", base_url=provider.url.replace("127.0.0.1", "models.test"))

    assert [(await model.generate(request())).text for _ in range(2)] == ["Done."] * 2
    assert provider.headers[1]["cookie"] is None


async def test_a_path_and_a_password_are_sent_as_they_were_given(provider):
    provider.script.append(Answer("Done."))
    url = provider.url.replace("//", "//me:pw@") + "/a%3Ab"
    await provider.model("anthropic", base_url=url).generate(request())

    assert provider.paths == ["/a%3Ab/v1/messages"]
    assert provider.headers[0]["authorization"] == "Basic bWU6cHc="


async def test_a_dropped_or_refused_connection_is_called_so(provider):
    provider.script.append(Broken(Answer("Done."), drop=True))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for url in (provider.url, f"http://127.0.0.1:{deaf.getsockname()[1]}"):
            with pytest.raises(ModelError, match="the connection failed") as failure:
                await provider.model("openai", base_url=url).generate(request(stream=True))
            assert failure.value.kind == "transient"


async def test_a_call_that_is_cut_off_hangs_up(provider):
    piece = 'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'
    provider.script.append(Drip([piece] * 3000))
    with anyio.CancelScope() as scope:
        asked = request(stream=True, on_text=lambda _: scope.cancel())
        await provider.model("openai").generate(asked)

    assert await anyio.to_thread.run_sync(lambda: provider.hung_up.acquire(timeout=10))


@pytest.mark.skipif(not which("openssl"), reason="It makes a certificate.")
async def test_a_certificate_is_checked(provider, tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    names = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pem
    subprocess.run(["openssl", "req", "-x509", *key, *names, "-out", pem], check=True)
    (theirs := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    ours = ssl.create_default_context()
    monkeypatch.setattr(connections, "tls_context", lambda: ours)

    with MockProvider(Answer("Done."), tls=theirs) as secure:
        with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED"):
            await secure.model("openai").generate(request())
        ours.load_verify_locations(pem)
        assert (await secure.model("openai").generate(request())).text == "Done."


async def test_a_proxy_and_trio_keep_the_usual_transport(provider, monkeypatch):
    async def chosen():
        return process.transport_for_models()

    async with await chosen() as transport:
        assert isinstance(transport, outgoing.AiohttpTransport)
    assert await anyio.to_thread.run_sync(lambda: anyio.run(chosen, backend="trio")) is None
    monkeypatch.setattr(process, "getproxies", lambda: {"https": "http://proxy.invalid"})
    assert await chosen() is None
