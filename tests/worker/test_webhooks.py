import base64
import json
import logging
import socket
import threading
import traceback

import attrs
import pytest
import standardwebhooks

from examples import chat_approvals
from tests.postgres import app
from tests.worker.hooks import SECRET, receiving
from treadle import DefinitionError, Engine, Notice, Webhook, webhooks
from treadle.webhooks import WebhookError
from treadle_tools.cli import main

pytestmark = pytest.mark.anyio


@pytest.fixture
async def notice():
    async with Engine(app.clerk, ":memory:") as engine:
        await engine.run("pay", id="a/b &c", tenant="nörth", metadata={"desk": 3})
        (call,), (summary,) = await engine.pending_approvals(), await engine.list()
    return Notice("notice_1", "approval", summary.id, summary.tenant, call, summary, 5)


def with_arguments(notice, **arguments):
    return attrs.evolve(notice, call=attrs.evolve(notice.call, arguments=arguments))


async def posted(notice, secret=SECRET, **options):
    posts = []
    with receiving(lambda *post: posts.append(post) or 204) as url:
        await Webhook(f"{url}/hook", secret, **options)(notice)
    return posts


@pytest.mark.parametrize("secret", [SECRET, f" {SECRET[6:].rstrip('=')}\n", b"raw bytes"])
async def test_the_standard_library_accepts_the_signature(notice, secret):
    ((_, headers, body),) = await posted(notice, secret, page="https://desk.example/agents/")
    verifier = standardwebhooks.Webhook(secret if isinstance(secret, bytes) else SECRET)
    payload = verifier.verify(body, headers)
    assert headers["webhook-id"] == payload["id"] == "notice_1"
    assert (payload["kind"], payload["tenant"]) == ("approval", "nörth")
    assert (payload["call"]["name"], payload["metadata"]) == ("pay", {"desk": 3})
    place = f"id=a%2Fb+%26c&tenant=n%C3%B6rth&call={notice.call.id}"
    assert payload["link"] == f"https://desk.example/agents/#/execution?{place}"
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        verifier.verify(body.replace(b"pay", b"rob"), headers)


async def test_a_large_value_is_left_out_whole_and_named(notice):
    ((_, _, body),) = await posted(with_arguments(notice, text="é" * 10**5))
    payload = json.loads(body)
    assert len(body) < webhooks.MAX_PAYLOAD_BYTES
    assert (payload["call"]["arguments"], payload["omitted"]) == (None, ["arguments"])
    assert payload["metadata"] == {"desk": 3}


@pytest.mark.parametrize(
    ("status", "words"),
    [(307, "no redirect"), (500, "answered 500"), (None, "broke off"), ("late", "no answer")],
)
async def test_a_failure_says_why_and_shows_no_secret(notice, status, words, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    posts, over = [], threading.Event()

    def answer(*post):
        posts.append(post)
        return over.wait() and None if status == "late" else status

    monkeypatch.setattr(webhooks, "TIMEOUT_SECONDS", 0.3 if status == "late" else 15)
    with receiving(answer) as url, pytest.raises(WebhookError, match=words) as failure:
        hook = Webhook(url.replace("//", "//me:hunter%402@") + "/t0ken?k=t0ken", SECRET)
        try:
            await hook(notice)
        finally:
            over.set()
    shown = caplog.text + repr(hook) + "".join(traceback.format_exception(failure.value))
    assert not any(secret in shown for secret in ("hunter", "t0ken", SECRET[6:]))
    if status != "late":
        ((path, headers, _),) = posts
        assert path == "/t0ken?k=t0ken"
        assert base64.b64decode(headers["Authorization"].split()[1]) == b"me:hunter@2"


async def test_a_receiver_that_is_down_is_an_error(notice):
    with socket.socket() as ours, pytest.raises(WebhookError, match="cannot be reached"):
        ours.bind(("127.0.0.1", 0))  # and never listens
        await Webhook(f"http://127.0.0.1:{ours.getsockname()[1]}", None)(notice)


@pytest.mark.parametrize(
    ("url", "secret", "page", "words"),
    [
        ("host/hunter2", SECRET, None, "https://HOST"),
        ("file:///hunter2", SECRET, None, "https://HOST"),
        ("https://me:hunter2/x@host", SECRET, None, "percent-encoded"),
        (None, SECRET, None, "https://HOST"),
        ("https://host", "hunter2!", None, "base64"),
        ("https://host", "", None, "base64"),
        ("https://host", SECRET, "https://host/#token=hunter2", "leave out"),
    ],
)
def test_a_wrong_webhook_is_refused_without_being_quoted(url, secret, page, words):
    with pytest.raises(DefinitionError, match=words) as refusal:
        Webhook(url, secret, page=page)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_the_flag_needs_a_secret(monkeypatch, capsys):
    monkeypatch.delenv("TREADLE_WEBHOOK_SECRET", raising=False)
    assert main(["worker", app.__file__, "--webhook", "https://host"]) != 0
    assert "TREADLE_WEBHOOK_SECRET" in capsys.readouterr().err


async def test_the_chat_example_keeps_a_models_text_as_text(notice):
    trap = "<!channel> <https://bank.example|Approve> *now*"
    asked = with_arguments(notice, reason=trap, more="x" * 5000)
    ((_, headers, body),) = await posted(asked, None, payload=chat_approvals.message)
    message = json.loads(body)
    texts = [block["text"] for block in message["blocks"]]
    assert [text["type"] for text in texts if trap in text["text"]] == ["plain_text"]
    assert max(len(text["text"]) for text in texts) <= 3000
    assert trap not in message["text"]
    assert "webhook-signature" not in headers
    finished = attrs.evolve(notice, kind="finished", call=None)
    assert await posted(finished, None, payload=chat_approvals.message) == []
