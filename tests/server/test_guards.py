import re

import anyio
import pytest

from tests.server.conftest import TOKEN, client_for, until
from tests.server.shop import make_engine
from treadle import DefinitionError, StoreError
from treadle_tools.server import TaskDefinition, create_app
from treadle_tools.server.viewing import static

pytestmark = pytest.mark.anyio


async def test_every_data_route_needs_the_token_in_its_header(site):
    paths = (await site.http.get("/openapi.json")).json()["paths"]
    routes = [(m, re.sub(r"{\w+}", "x", p)) for p in paths for m in paths[p] if "health" not in p]
    assert len(routes) >= 17
    async with client_for(site.url, token=None) as stranger:
        for method, path in routes:
            for headers in ({"Authorization": "Bearer wrong"}, {"Cookie": f"token={TOKEN}"}):
                url = f"{path}?token={TOKEN}"
                assert (await stranger.request(method, url, headers=headers)).status_code == 401
        asking = {"Origin": "http://other.invalid", "Access-Control-Request-Method": "POST"}
        preflight = await stranger.options("/tasks", headers=asking)
        assert "access-control-allow-origin" not in preflight.headers
        assert (await stranger.get("/health")).json() == {"status": "ok", "store": "ok"}


@pytest.mark.parametrize("token", ["", "two words", {}, {"a": "x", "b": "x"}, {"a": None}, None])
def test_a_server_without_a_sound_token_is_refused(engine, token, monkeypatch):
    monkeypatch.delenv("TREADLE_TOKEN", raising=False)
    with pytest.raises(DefinitionError, match="token"):
        create_app(engine, token=token)


@pytest.mark.parametrize(
    "option", [{"a2a": "no"}, {"limits": {"max_cost": 1}}, {"shutdown_seconds": "5"}]
)
def test_a_wrong_option_is_refused_at_once(engine, option):
    with pytest.raises(DefinitionError, match=next(iter(option))):
        create_app(engine, token=TOKEN, **option)


def test_an_engine_without_a_store_is_refused():
    with pytest.raises(DefinitionError, match="needs a store"):
        create_app(make_engine(None), token=TOKEN)


async def test_tokens_from_the_environment_name_the_approver(serve, engine, monkeypatch):
    monkeypatch.setenv("TREADLE_TOKEN", f"other, li:{TOKEN}")
    site = await serve(token=None)
    (call,) = (await site.settled(TaskDefinition("refund", "t"))).waiting
    await site.dialer.approve("t", call.call_id)
    assert [e.by for e in (await engine.load("t")).events if e.type == "CallApproved"] == ["li"]


DEEP = b'{"input": "a", "metadata": {"a": %b}}'
BAD_BODIES = [
    ("/tasks", b"", 422, "input"),
    ("/tasks", b"[]", 422, "object"),
    ("/tasks", b'{"input": 7}', 422, "input"),
    ("/tasks", b'{"input": " "}', 422, "input"),
    ("/tasks", b'{"input": "a", "agent": "clerk"}', 422, "'agent'"),
    ("/tasks", b'{"input": "a", "agent_id": "nobody"}', 422, "agent_id"),
    ("/tasks", b'{"input": "a", "task_id": ".."}', 422, "task_id"),
    ("/tasks", b'{"input": "a", "session_id": "a\\n"}', 422, "session_id"),
    ("/tasks", DEEP % (b"[" * 200 + b"]" * 200), 422, "metadata"),
    ("/tasks", DEEP % (b"[" * 100_000 + b"]" * 100_000), 400, "JSON"),
    ("/tasks", DEEP % (b"9" * 5000), 422, "metadata"),
    ("/tasks", DEEP % b"1e999", 422, "metadata"),
    ("/tasks/t/cancel", b'{"thread_id": "t1"}', 422, "thread_id"),
    ("/sessions", b'{"session_id": "mine"}', 422, "session_id"),
    ("/tasks", DEEP % b"NaN", 400, "JSON"),
    ("/tasks", b'{"input": "\\ud800"}', 400, "JSON"),
    ("/tasks", b'{"input": "\xff"}', 400, "UTF-8"),
    ("/tasks", b'{"input": "a", "input": "b"', 400, "JSON"),
    ("/tasks/t/limits", b'{"max_cost": -1}', 422, "max_cost"),
    ("/tasks/t/limits", b'{"max_tokens": 99999999999999999999}', 422, "max_tokens"),
    ("/tasks/t/limits", b'{"max_tokens": true}', 422, "max_tokens"),
    ("/tasks/t/calls/c/approve", b'{"by": "the boss"}', 422, "'by'"),
    ("/tasks/t/calls/c/approve", b"", 404, "no call 'c'"),
    ("/tasks/unknown/cancel", b"", 404, "'unknown'"),
]
BAD_QUERIES = ["limit=0", "limit=x", "cursor=x", "state=done", "stat=working", "session_id=%00"]


async def test_bad_input_gets_a_4xx_that_names_it(site, tmp_path):
    await site.settled(TaskDefinition("refund", "t"))
    for path, body, status, words in BAD_BODIES:
        response = await site.http.post(path, content=body)
        assert (response.status_code, words in response.json()["detail"]) == (status, True), body
        assert str(tmp_path) not in response.text
    for query in [*BAD_QUERIES, "limit=1&limit=2"]:
        response = await site.http.get(f"/tasks?{query}")
        assert response.status_code == 422 and query.partition("=")[0] in response.text
    assert len((await site.dialer.list()).items) == 1


async def test_a_body_saved_with_a_byte_order_mark_is_read(site):
    response = await site.http.post("/tasks", content='{"input": "é"}\r\n'.encode("utf-8-sig"))
    assert response.json()["history"][0]["text"] == "é"


async def test_bodies_are_bounded_whether_or_not_they_say_their_length(serve):
    site = await serve(max_body_bytes=100)

    async def chunks():
        yield b" " * 60
        yield b" " * 60

    for content in (b" " * 101, chunks()):
        assert (await site.http.post("/tasks", content=content)).status_code == 413
    assert (await site.http.post("/tasks", content=b'{"input": "a"}'.ljust(100))).is_success


async def test_running_executions_are_bounded(serve, till):
    site, statuses = await serve(max_running=2), {}

    async def post(id):
        response = await site.http.post("/tasks", json={"input": "slow", "task_id": id})
        statuses[id] = response.status_code

    async with anyio.create_task_group() as group:
        for id in "abcde":
            group.start_soon(post, id)
    assert sorted(statuses.values()) == [201, 201, 429, 429, 429]
    await until(lambda: len(till.started) == 2)
    await post(till.started[0])
    assert statuses[till.started[0]] == 200
    assert len((await site.dialer.list()).items) == 2


async def test_open_streams_are_bounded_and_a_closed_one_frees_its_place(serve):
    site = await serve(max_streams=1)
    await site.settled(TaskDefinition("refund", "t"))
    assert (await site.http.head("/tasks/t/stream")).status_code == 200
    async with site.http.stream("GET", "/tasks/t/stream") as first:
        assert first.status_code == 200
        second = await site.http.get("/tasks/t/stream")
        assert (second.status_code, second.headers["Retry-After"]) == (429, "1")
    stream = site.dialer.stream("t")
    assert (await anext(stream)).index == 1
    await stream.aclose()


async def test_health_reports_the_store_and_its_queue(site, engine, monkeypatch):
    monkeypatch.setattr(engine.store, "health", lambda: {"store": "ok", "queue_depth": 0})
    assert (await site.http.get("/health")).json()["queue_depth"] == 0

    def fail(*args):
        raise StoreError(f"Cannot read the store {engine.store.location}.")

    monkeypatch.setattr(engine.store, "health", fail)
    monkeypatch.setattr(engine.store, "read", fail)
    for path, status in (("/health", 503), ("/tasks/t", 503), ("/health/live", 200)):
        response = await site.http.get(path)
        assert response.status_code == status and "runs.db" not in response.text


async def test_the_page_may_load_only_its_own_files(serve, tmp_path, monkeypatch):
    (folder := tmp_path / "page").mkdir()
    (folder / "index.html").write_text("<h1>Inbox</h1>")
    (folder / "app.js").write_text("")
    monkeypatch.setattr(static, "FOLDER", folder)
    site = await serve()
    page = await site.http.get("/")
    assert page.text == "<h1>Inbox</h1>"
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert (await site.http.get("/app.js")).headers["Content-Type"].startswith("text/javascript")
    assert (await site.http.get("/%2E%2E/runs.db")).status_code == 404
