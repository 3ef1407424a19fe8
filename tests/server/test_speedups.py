"""`treadle serve --speedups`. CI also runs all the providers' tests over its transport."""

import gzip
import json
import socket
import ssl
import subprocess
import sys
from shutil import which

import anyio
import pytest

from tests.providers.asking import request
from tests.providers.mock import APIS, Answer, Broken, Drip, MockProvider, Raw
from tests.providers.wire import chat_body
from tests.server.conftest import client_for
from tests.server.test_command import serving
from treadle import ModelError
from treadle.models.connecting import connections
from treadle_tools.cli import main
from treadle_tools.server import TaskDefinition, TaskDialer

speedups = pytest.importorskip("treadle_tools.server.speedups")  # Windows has no uvloop

pytestmark = pytest.mark.anyio

BODY = chat_body(Answer("Done."), "")


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(speedups, "getproxies", dict)
    monkeypatch.setattr(connections, "pool_options", speedups.pool_options)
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
    async def options():
        return speedups.pool_options()

    async with (await options())["transport"] as transport:
        assert isinstance(transport, speedups.AiohttpTransport)
    assert await anyio.to_thread.run_sync(lambda: anyio.run(options, backend="trio")) == {}
    monkeypatch.setattr(speedups, "getproxies", lambda: {"https": "http://proxy.invalid"})
    assert await options() == {}


async def test_many_headers_are_taken_and_wrong_ones_are_called_so(provider):
    many, wrong = {f"X-{n}": "a" for n in range(200)}, {"content-length": "many"}
    provider.script += [Raw(BODY, headers=many), Raw(BODY, headers=wrong)]
    assert (await provider.model("openai").generate(request())).text == "Done."
    with pytest.raises(ModelError, match=r"the connection failed .*Content-Length") as failure:
        await provider.model("openai").generate(request())
    assert "400," not in str(failure.value) and "/v1" not in str(failure.value)


@pytest.mark.parametrize("is_sped_up", [False, True])
async def test_a_silent_call_to_anthropic_keeps_its_connection_alive(
    provider, monkeypatch, is_sped_up
):
    probing, real = [], socket.socket.connect

    def answer(body):
        probing.extend(s.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) for s in made)
        return Answer("Done.")

    made = []
    monkeypatch.setattr(socket.socket, "connect", lambda s, to: made.append(s) or real(s, to))
    monkeypatch.setattr(connections, "pool_options", speedups.pool_options if is_sped_up else dict)
    provider.script.append(answer)
    await provider.model("anthropic").generate(request())
    assert len(probing) == 1 and all(probing)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--speedups",)])
async def test_a_server_streams_bounds_headers_and_stops(tmp_path, flags):
    with serving(tmp_path, *flags) as (child, url, token):
        async with client_for(url) as http:
            dialer = TaskDialer(url, token, client=http)
            await dialer.create(TaskDefinition("hello " * 50_000, "t"))
            assert [item async for item in dialer.stream("t", deltas=True)][-1].is_last
        async with await anyio.connect_tcp("127.0.0.1", int(url.rpartition(":")[2])) as raw:
            await raw.send(b"GET /tasks HTTP/1.1\r\nX-Long: " + b"a" * 70_000)
            with anyio.fail_after(10):
                assert (await raw.receive()).startswith(b"HTTP/1.1 400")
        child.terminate()
        assert child.wait(30) == 0


def test_without_the_extra_the_flag_says_what_to_install(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, speedups.__name__)
    monkeypatch.delattr("treadle_tools.server.speedups")
    monkeypatch.setitem(sys.modules, "uvloop", None)
    assert main(["serve", "--speedups", "--port", "0"]) == 1
    assert "--speedups needs Treadle's 'speedups' extra" in capsys.readouterr().err
