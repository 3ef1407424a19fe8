"""Each attempt is one request, and each failure has the right kind."""

import itertools
import json
import socket
import threading
import time
import traceback
from email.utils import formatdate

import anyio
import pytest

from tests.providers import wire
from tests.providers.asking import request
from tests.providers.mock import Answer, Broken, Drip, Raw
from treadle import DefinitionError, ModelError, Retry
from treadle.models.connecting.failures import failure

pytestmark = pytest.mark.anyio

LONG = Answer("A long answer that takes a good many events to arrive in full.")


async def failed(model, **fields):
    with pytest.raises(ModelError) as raised:
        await model.generate(request(**fields))
    return raised.value


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        *((status, {}, "transient") for status in (408, 409, 429, 500, 502, 503, 529)),
        *((status, {}, "auth") for status in (401, 403)),
        *((status, {}, "invalid_request") for status in (400, 404, 413, 422)),
        (429, {"code": "insufficient_quota"}, "other"),
        (402, {}, "other"),
        (400, {"message": "Your credit balance is too low"}, "other"),
        (429, {"message": "You exceeded your current quota. Retry in 20s"}, "transient"),
        (400, {"code": "context_length_exceeded"}, "context_overflow"),
        (400, {"message": "prompt is too long: 208310 tokens > 200000"}, "context_overflow"),
        (400, {"message": "This model's maximum context length is 4096"}, "context_overflow"),
        (400, {"message": "The input token count (9) exceeds the maximum"}, "context_overflow"),
        (500, {"message": "Context size has been exceeded."}, "context_overflow"),
        (400, {"message": "Invalid `signature` in `thinking` block"}, "invalid_request"),
        (200, {"code": 502, "message": "Upstream failed"}, "transient"),
        (200, {"code": 401}, "auth"),
        (400, {"code": "tool_use_failed", "type": "invalid_request_error"}, "transient"),
        (200, {"code": "tool_use_failed", "status_code": 400}, "transient"),
        (200, {"code": "invalid_prompt"}, "invalid_request"),
    ],
)
async def test_kinds(provider, status, error, kind):
    for count, api in enumerate(["openai", "anthropic", "gemini"], 1):
        provider.script.append(Raw({"error": {"message": "No."} | error}, status))
        raised = await failed(provider.model(api))
        assert (raised.kind, len(provider.bodies)) == (kind, count)
        assert error.get("message", "No.").rstrip(".") in str(raised)


async def test_retry_after(provider, api):
    provider.script.append(Raw("Slow down", 429, {"Retry-After": 7}, "text/plain"))
    assert (await failed(provider.model(api))).retry_after == 7


@pytest.mark.parametrize(
    ("error", "wait"),
    [
        ({"message": "Quota", "details": [{"links": []}, {"retryDelay": "6.5s"}]}, 6.5),
        ({"message": "Limit 30000. Please try again in 1m2.5s. Visit us."}, 62.5),
        ({"message": "Please try again in 250ms."}, 0.25),
        ({"message": "Please retry after 20 seconds."}, 20),
        ({"message": "Try again in 5 months.", "details": "none"}, None),
    ],
)
async def test_a_wait_in_the_body(provider, api, error, wait):
    provider.script.append(Raw([{"error": error}], 429))
    assert (await failed(provider.model(api))).retry_after == wait


@pytest.mark.parametrize(
    ("status", "advice", "kind"),
    [(429, "false", "other"), (400, "true", "transient"), (401, "false", "auth")],
)
async def test_the_server_says_whether_to_retry(provider, api, status, advice, kind):
    provider.script.append(Raw({"error": {"message": "No"}}, status, {"x-should-retry": advice}))
    assert (await failed(provider.model(api))).kind == kind


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        (json.dumps({"error": {"message": "The prompt is too long"}}), "context_overflow"),
        ("The prompt is too odd", "invalid_request"),
    ],
)
async def test_the_cause_inside_a_gateways_error(provider, cause, kind):
    error = {"code": 400, "message": "Provider returned error", "metadata": {"raw": cause}}
    provider.script.append(Raw({"error": error}, 400))
    raised = await failed(provider.model("openai"))
    assert (raised.kind, "error: The prompt is too" in str(raised)) == (kind, True)


@pytest.mark.parametrize(("anyio_backend", "stream"), [("asyncio", True), ("trio", False)])
async def test_keep_alives_do_not_hold_a_call_open(provider, api, stream):
    alive = (": keep-alive\n\n", "text/event-stream") if stream else ("\n", "application/json")
    provider.script.append(Drip(itertools.repeat(alive[0]), alive[1]))
    error = await failed(provider.model(api, timeout=0.1), stream=stream)
    assert (error.kind, "in time" in str(error)) == ("transient", True)


async def test_a_stream_that_makes_progress_outlasts_the_timeout(provider):
    chunks = [wire.chunk(content="x")] * 22 + [wire.chunk("stop")]
    provider.script.append(Drip([wire.sse([chunk]) for chunk in chunks], every=0.05))
    reply = await provider.model("openai", timeout=1).generate(request(stream=True))
    assert reply.text == "x" * 22


def test_forms_of_retry_after():
    def wait(value, name="retry-after"):
        return failure("", 429, {name: value}).retry_after

    assert (wait("250", "retry-after-ms"), wait("-1"), wait("nan"), wait("soon")) == (
        0.25,
        0,
        None,
        None,
    )
    assert 3000 < wait(formatdate(time.time() + 3600, usegmt=True)) <= 3600


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("drop", [False, True])
async def test_half_a_reply_is_transient(provider, api, stream, drop):
    provider.script.append(Broken(LONG, drop=drop))
    pieces = []
    error = await failed(provider.model(api), stream=stream, on_text=pieces.append)
    assert (error.kind, bool(pieces)) == ("transient", stream)


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("openai", {"error": {"message": "Overloaded"}}),
        ("openai", {"choices": [{"finish_reason": "error", "error": {"message": "Overloaded"}}]}),
        ("gemini", {"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}),
        ("openai-responses", {"type": "error", "code": "server_error", "message": "Overloaded"}),
        (
            "openai-responses",
            {"type": "response.failed", "response": {"error": {"message": "Overloaded"}}},
        ),
        (
            "anthropic",
            {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
        ),
    ],
)
async def test_an_overload_in_mid_stream_is_transient(provider, api, event):
    provider.script.append(Broken(LONG, then=(event,)))
    error = await failed(provider.model(api), stream=True)
    assert (error.kind, "Overloaded" in str(error)) == ("transient", True)


@pytest.mark.parametrize("raw", [Raw("<p>Hi", content_type="text/html"), Raw([]), Raw({"a": 1})])
async def test_a_url_that_is_no_such_api(provider, api, raw):
    provider.script.append(raw)
    error = await failed(provider.model(api), stream=True)
    assert (error.kind, "Check the base URL" in str(error)) == ("other", True)


async def test_a_server_that_is_down_or_silent(provider, api):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{ours.getsockname()[1]}"
        error = await failed(provider.model(api, base_url=f"http://{host}"))
        assert (error.kind, host in str(error)) == ("transient", True)
        ours.listen()
        error = await failed(provider.model(api, base_url=f"http://{host}", timeout=0.02))
        assert (error.kind, "in time" in str(error)) == ("transient", True)


async def test_keys_stay_out_of_errors(provider, api):
    key, token = "hunter2-hunter2", "gateway-token-1"
    provider.script.append(Raw({"error": {"message": f"Bad {key}, {token}, sk-ab***wxyz"}}, 401))
    model = provider.model(api, api_key=f"{key}\n", headers={"X-Gate": f"Bearer {token}"})
    shown = "".join(traceback.format_exception(await failed(model))) + repr(model)
    assert [secret for secret in (key, token, "wxyz") if secret in shown] == []
    assert "_API_KEY" in shown
    assert key in str(provider.headers[0]) and token in provider.headers[0]["X-Gate"]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_cancelling_closes_the_connection(provider, api):
    arrived, release = threading.Event(), threading.Event()
    provider.script.append(lambda body: (arrived.set(), release.wait(30), LONG)[-1])
    async with anyio.create_task_group() as group:
        group.start_soon(provider.model(api).generate, request(stream=True))
        assert await anyio.to_thread.run_sync(arrived.wait, 30)
        group.cancel_scope.cancel()
    release.set()
    assert provider.hung_up.acquire(timeout=30)


async def test_a_listeners_error_is_not_blamed_on_the_server(provider, api):
    provider.script.append(LONG)
    with pytest.raises(KeyError):
        await provider.model(api).generate(request(stream=True, on_text={}.__getitem__))


def test_back_off():
    retry, busy = Retry(attempts=9, initial_delay=1, max_delay=10), ModelError("", "transient")
    for attempt, ceiling in enumerate([1, 2, 4, 8, 10, 10], 1):
        assert ceiling / 2 <= retry.delay(attempt, busy) <= ceiling
    assert len({retry.delay(1, busy) for _ in range(5)}) > 1
    assert retry.delay(9, busy) is None
    assert Retry(attempts=10**6).delay(5000, busy) <= 30
    assert 60 <= retry.delay(1, ModelError("", "transient", retry_after=60)) <= 60.5
    assert retry.delay(1, ModelError("", "transient", retry_after=121)) is None
    for kind in ("auth", "invalid_request", "context_overflow", "other"):
        assert retry.delay(1, ModelError("", kind)) is None


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("attempts", 0),
        ("attempts", True),
        ("max_delay", -1),
        ("deadline", "1"),
        ("initial_delay", float("nan")),
    ],
)
def test_a_wrong_retry_is_refused(field, value):
    with pytest.raises(DefinitionError, match=field):
        Retry(**{field: value})


@pytest.mark.parametrize(
    ("raw", "ending"),
    [
        (Raw("Not found.", 404), "HTTP 404: Not found. Check the model's name and the base URL."),
        (Raw("Slow", 429, {"Retry-After": 3600}), "Slow. The server asks for a wait of 3600 s."),
        (
            Raw("<html><title>Bad Gateway</title><p>Sorry</p></html>", 502, {}, "text/html"),
            "HTTP 502: Bad Gateway.",
        ),
    ],
)
async def test_an_error_says_what_to_do_and_holds_no_markup(provider, api, raw, ending):
    provider.script.append(raw)
    assert str(await failed(provider.model(api))).endswith(ending)
