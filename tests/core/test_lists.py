"""Lists of executions and of waiting calls: their filters and pages."""

import pytest

from tests.core.kit import agent, ask, call
from treadle import Engine, Limits, StoreError, TaskExecution, TaskExecutionError
from treadle.execution.reading import readings


@pytest.fixture
def engine(bank, store):
    payer = agent("payer", [call("pay", amount=1)] * 2, tools=[bank.pay(approval=True)])
    engine = Engine([agent("talker", "Done."), payer], store)
    engine.run_sync("Go", id="done", session_id="s1", metadata={"tenant": "a", "n": 1})
    engine.run_sync("Go", "payer", id="waits-a", session_id="s1", metadata={"tenant": "a"})
    engine.run_sync("Go", "payer", id="waits-b", session_id="s2", metadata={"tenant": "b"})
    store.save(TaskExecution.from_task("Go", id="new", metadata={"tenant": "a' OR 1=1 --"}))
    return engine


def pages(read, **filters):
    found, cursor = [], None
    while not found or cursor:
        page = read(cursor=cursor, **filters)
        found.append(list(page))
        cursor = page.next_cursor
    return found


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({}, ["new", "waits-b", "waits-a", "done"]),
        ({"oldest_first": True, "limit": 2}, ["done", "waits-a"]),
        ({"status": "halted"}, ["waits-b", "waits-a"]),
        ({"status": ["pending", "completed"]}, ["new", "done"]),
        ({"halt_reason": "approval_required", "session_id": "s1"}, ["waits-a"]),
        ({"metadata": {"tenant": "a"}}, ["waits-a", "done"]),
        ({"metadata": {"tenant": "a", "n": 1}}, ["done"]),
        ({"metadata": {"n": "1"}}, []),
        ({"metadata": {"tenant": "a' OR 1=1 --"}}, ["new"]),
    ],
)
def test_list_filters(engine, store, filters, ids):
    assert [row.id for row in store.list(**filters)] == ids


@pytest.mark.anyio
async def test_the_engine_gives_rows_and_calls_that_match_the_logs(engine, store):
    assert await engine.list() == [store.load(row.id).summary for row in store.list()]
    for filters in ({"session_id": "s2"}, {"metadata": {"tenant": "b"}, "status": "halted"}):
        calls = await engine.pending_approvals(**filters)
        assert calls == store.load("waits-b").tool_calls_with_pending_approvals


def test_pages_cover_everything_once(engine, store):
    assert [len(page) for page in pages(store.list, limit=2)] == [2, 2]
    first, second = pages(store.pending_approvals, limit=3)
    assert first + second == store.pending_approvals()
    assert [each.execution_id for each in first + second] == ["waits-a"] * 2 + ["waits-b"] * 2


def test_a_cursor_holds_while_calls_are_decided_and_executions_come_and_go(engine, store):
    calls, rows = store.pending_approvals(limit=2), store.list(limit=2)
    execution = store.load("waits-a")
    for each in calls:
        execution.approve(each.id)
    store.save(execution)
    store.save(TaskExecution.from_task("Later"))

    assert store.pending_approvals(cursor=calls.next_cursor) == store.pending_approvals()
    assert len(store.pending_approvals()) == 2
    store.delete("waits-b")
    assert [row.id for row in store.list(cursor=rows.next_cursor)] == ["waits-a", "done"]
    assert store.pending_approvals() == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"status": "finished"},
        {"status": 5},
        {"halt_reason": "tired"},
        {"limit": 0},
        {"limit": 1001},
        {"cursor": "next"},
        {"session_id": ""},
        {"metadata": ["tenant"]},
        {"due_by": "tomorrow"},
        {"due_by": [1]},
    ],
    ids=str,
)
def test_a_wrong_filter_is_refused(store, wrong):
    with pytest.raises(TaskExecutionError, match=next(iter(wrong))) as raised:
        store.list(**wrong)

    assert not isinstance(raised.value, StoreError)


def test_a_waiting_calls_row_is_made_once_however_often_the_list_is_written(
    bank, store, monkeypatch
):
    made, real = [], readings._open_call
    monkeypatch.setattr(readings, "_open_call", lambda *args: made.append(1) or real(*args))
    payer = agent("payer", call("pay", amount=1), tools=[bank.pay(approval=True)])
    engine = Engine(agent("a", [ask("payer")] * 20, delegates=[payer]), store)

    engine.run_sync("Go", limits=Limits(max_concurrency=1))

    assert len(store.pending_approvals()) == len(made) == 20
