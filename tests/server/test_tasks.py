import base64
import json

import pytest

from tests.server.conftest import until
from tests.server.shop import make_engine
from treadle import Agent, Engine, Limits, Reply, open_store
from treadle.testing import ScriptedModel
from treadle_tools.server import DialError, TaskDefinition

pytestmark = pytest.mark.anyio


async def refused(call):
    with pytest.raises(DialError) as caught:
        await call
    return caught.value.status, str(caught.value)


async def test_an_approval_goes_from_the_inbox_to_a_final_record(site, till):
    waiting = await site.settled(TaskDefinition("refund it", "t", "s", metadata={"shop": 3}))
    assert (waiting.state, waiting.halt_reason) == ("input_required", "approval_required")
    assert waiting.status_detail.startswith("approval_required: Waiting for approval of refund")
    assert (await site.http.get("/tasks/t/result")).status_code == 202
    (call,) = (await site.dialer.approvals(session_id="s")).items
    assert [call] == waiting.waiting
    assert (call.agent_id, call.arguments) == ("clerk", {"order_id": "7", "amount": 120})

    await site.dialer.approve("t", call.call_id, {"order_id": "7", "amount": 80})
    done = await site.dialer.wait("t")

    assert till.refunds == [("7", 80)]
    assert (done.state, done.context_id, done.metadata) == ("completed", "s", {"shop": 3})
    assert done.history[:2] == waiting.history
    assert [(m.role, m.text) for m in done.history[::2]] == [
        ("user", "refund it"),
        ("user", 'Approved by finance, with {"order_id":"7","amount":80}.'),
    ]
    receipt, answer = done.artifacts
    assert (receipt.name, base64.b64decode(receipt.data)) == ("receipt.bin", b"\x00\xff")
    assert answer.data == done.history[-1].text and "refunded 80" in answer.data
    assert done.created_at_ms <= waiting.updated_at_ms <= done.updated_at_ms
    result = await site.dialer.result("t")
    assert (result.result, result.index, result.is_last) == (answer.data, 0, True)
    assert (result.data.stats.generations, result.data.tokens["small"].input) == (2, 20)
    assert (await site.http.get("/tasks/t/result")).status_code == 200
    assert (await site.dialer.approvals()).items == []


async def test_one_id_sent_twice_makes_one_task(site):
    body = {"input": "hello", "task_id": "t"}
    first, second = [await site.http.post("/tasks", json=body) for _ in range(2)]
    assert (first.status_code, second.status_code) == (201, 200)
    assert first.json()["context_id"] == second.json()["context_id"]
    assert len((await site.dialer.list()).items) == 1
    for change in ({"input": "other"}, {"session_id": "other"}, {"context": {"a": 1}}):
        response = await site.http.post("/tasks", json={**body, **change})
        assert response.status_code == 409 and next(iter(change)) in response.text


@pytest.mark.parametrize("id", ["a/b", "a%2Fb", "100%", "é ?#&", "x/result"])
async def test_what_a_caller_supplies_comes_back_as_it_was(site, id):
    text = ' \x00\r\n<script>"e\u0301\u2028\U0001f600\\u0041 '
    metadata = {"z": [1, 1.0, 2**80, None, {"": text}], "a": True}
    record = await site.settled(TaskDefinition(text, id, id, metadata=metadata))
    assert (record.task_id, record.context_id, record.history[0].text) == (id, id, text)
    assert json.dumps(record.metadata) == json.dumps(metadata)


async def test_the_first_decision_wins_and_a_final_record_never_changes(site, engine, till):
    (call,) = (await site.settled(TaskDefinition("refund", "t"))).waiting
    status, words = await refused(site.dialer.approve("t", call.call_id, {"amount": "all"}))
    assert status == 422 and "still waits" in words
    await site.dialer.reject("t", call.call_id, "Too much.")
    done = await site.dialer.wait("t")
    assert "Too much." in done.history[-1].text and not till.refunds

    assert await site.dialer.reject("t", call.call_id) == done
    for late in (
        site.dialer.approve("t", call.call_id),
        site.dialer.set_limits("t", max_cost=1),
        site.dialer.resume("t"),
        site.dialer.cancel("t"),
    ):
        assert (await refused(late))[0] == 409

    execution = await engine.load("t")
    execution.add_follow_up_user_message("And more.")
    await engine.save(execution)
    await until(lambda: engine.store.summary("t").finished)
    assert await site.dialer.get("t") == done


async def test_questions_are_answered_and_doubts_resolved(site):
    asked, doubted = await site.settled("ask_user"), await site.settled("wire")
    inbox = (await site.dialer.approvals()).items
    assert [(c.kind, c.name) for c in inbox] == [("question", "ask_user"), ("doubt", "wire")]
    assert (await site.dialer.approvals(kind="doubt")).items == inbox[1:]
    await site.dialer.answer(asked.task_id, inbox[0].call_id, "Order 9")
    assert (await refused(site.dialer.resolve(doubted.task_id, inbox[1].call_id)))[0] == 422
    await site.dialer.resolve(doubted.task_id, inbox[1].call_id, None)
    assert [m.text for m in (await site.dialer.wait(asked.task_id)).history] == [
        "ask_user",
        "Which order?",
        "Order 9",
        "Done: Order 9",
    ]
    assert (await site.dialer.wait(doubted.task_id)).state == "completed"


async def test_each_halt_has_its_state_and_lists_filter_by_it(site, till):
    states = {
        "hello": "completed",
        "spam": "rejected",
        "malformed": "failed",
        "outage": "input_required",
        "refund": "canceled",
    }
    for text in states:
        await site.settled(TaskDefinition(text, text))
    await site.dialer.cancel("refund")
    await site.dialer.create(TaskDefinition("slow", "slow", "s"))
    await site.dialer.create(TaskDefinition("next", "next", "s"))
    await until(lambda: till.started)

    for id, state in {**states, "slow": "working", "next": "submitted"}.items():
        assert (await site.dialer.get(id)).state == state
        assert [t.task_id for t in (await site.dialer.list(state=state, limit=1)).items] == [id]
    for id in ("spam", "malformed", "refund"):
        assert (await refused(site.dialer.resume(id)))[0] == 409

    till.provider_is_up = True
    assert "The provider is down" in (await site.dialer.get("outage")).status_detail
    await site.dialer.resume("outage")
    assert (await site.dialer.wait("outage")).state == "completed"


async def test_a_limit_is_topped_up(serve):
    site = await serve(limits=Limits(max_generations=0))
    halted = await site.settled("hello")
    assert (halted.state, halted.halt_reason) == ("input_required", "max_generations")
    await site.dialer.set_limits(halted.task_id, max_generations=None)
    assert (await site.dialer.wait(halted.task_id)).state == "completed"


async def test_a_missing_secret_is_auth_required(engine, serve):
    halted = await engine.run("refund", secure_context={"key": "a long secret"})
    site = await serve()
    await site.dialer.approve(halted.id, halted.tool_calls_with_pending_approvals[0].id)
    record = await site.dialer.wait(halted.id)
    assert record.state == "auth_required" and "'key'" in record.status_detail


async def test_secrets_never_leave_the_server(serve, tmp_path):
    with make_engine(tmp_path / "b.db", secure_context={"key": "a long secret"}) as engine:
        site = await serve(engine)
        await site.settled(TaskDefinition("leak", "t"))
        for path in ("/tasks/t", "/tasks/t/result", "/tasks/t/stream"):
            text = (await site.http.get(path)).text
            assert "the key is" in text and "a long secret" not in text


async def test_a_session_runs_in_order_and_remembers(site, till):
    id = (await site.http.post("/sessions")).json()["session_id"]
    assert (await site.http.get(f"/sessions/{id}")).json()["tasks"] == []
    for text in ("slow", "spam", "last"):
        await site.dialer.create(TaskDefinition(text, text, id))
    await site.settled(TaskDefinition("hello", session_id="other"))
    assert (await site.dialer.get("last")).state == "submitted"
    assert (await site.http.delete(f"/sessions/{id}")).status_code == 409

    till.is_open = True
    assert (await site.dialer.wait("last")).history[-1].text == "slow | Done: served | last"
    results = [await site.dialer.result(each) for each in ("slow", "spam", "last")]
    assert [(r.index, r.is_last) for r in results] == [(0, False), (1, False), (2, True)]
    session = (await site.http.get(f"/sessions/{id}")).json()
    assert [task["task_id"] for task in session["tasks"]] == ["slow", "spam", "last"]

    assert (await site.http.delete(f"/sessions/{id}")).status_code == 204
    assert [task.context_id for task in (await site.dialer.list()).items] == ["other"]


async def test_lists_are_paged_by_cursor(serve):
    site = await serve(drive=False)
    for n in range(5):
        await site.dialer.create(TaskDefinition("hello", str(n), f"s{n % 3}"))
    for path, key, expected in (
        ("/tasks", "task_id", ["4", "3", "2", "1", "0"]),
        ("/sessions", "session_id", ["s2", "s1", "s0"]),
    ):
        page = (await site.http.get(path, params={"limit": 2})).json()
        rest = (await site.http.get(path, params={"cursor": page["next_cursor"]})).json()
        assert [item[key] for item in page["items"] + rest["items"]] == expected
        assert (len(page["items"]), rest["next_cursor"]) == (2, None)
    assert [t.task_id for t in (await site.dialer.list(session_id="s1")).items] == ["4", "1"]


async def test_among_several_agents_a_counted_generation_routes(serve, tmp_path):
    model = ScriptedModel(lambda r: Reply("b" if r.purpose == "routing" else f"I am {r.agent_id}"))
    agents = [Agent(name, model, description=f"Does {name}.") for name in "ab"]
    with Engine(agents, tmp_path / "b.db") as engine:
        site = await serve(engine)
        cases = (None, "I am b", 2), ("", "I am b", 2), ("a", "I am a", 1)
        for agent, answer, generations in cases:
            record = await site.settled(TaskDefinition("hello", agent_id=agent))
            result = await site.dialer.result(record.task_id)
            assert (result.result, result.data.stats.generations) == (answer, generations)
        status, words = await refused(
            site.dialer.create(TaskDefinition("hello", record.task_id, agent_id="b"))
        )
        assert status == 409 and "agent_id" in words


async def test_a_store_alone_browses_and_decides(engine, serve, tmp_path, till):
    halted = await engine.run("refund")
    with open_store(tmp_path / "runs.db") as store:
        site = await serve(store)
        (call,) = (await site.dialer.approvals()).items
        assert (await site.dialer.approve(halted.id, call.call_id)).state == "submitted"
        assert (await refused(site.dialer.create("hello")))[0] == 409
        assert not till.refunds
        await engine.resume(halted.id)
        assert [item async for item in site.dialer.stream(halted.id)][-1].is_last
