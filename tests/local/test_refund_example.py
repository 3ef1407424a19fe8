"""What the refund example promises whatever its model does."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.features.helpers import approve_all, call
from treadle import Reply
from treadle.testing import ScriptedModel

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "refunds.py"))
ENGINE = EXAMPLE["engine"]


@pytest.fixture(autouse=True)
def orders_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ORDERS_DB", str(tmp_path / "orders.db"))


def paid():
    with EXAMPLE["database"]() as db:
        return db.execute("SELECT order_id, cents FROM refunds").fetchall()


def eager(agent, *refunds):
    """A model that passes every message to `agent`, which tries to make these refunds."""

    def reply(request):
        if request.turn:
            return Reply(request.messages[-1].text)
        if request.agent_id == "support":
            return Reply(tool_calls=[call("handover_to_agent", agent=agent)])
        return Reply(tool_calls=[call("refund", order_id=o, amount=a) for o, a in refunds])

    return ScriptedModel(reply)


@pytest.mark.parametrize(("agent", "asked"), [("order_info", 0), ("refunds", 1)])
def test_a_question_pays_nothing(agent, asked):
    execution = ENGINE.run_sync("Where is order 1041?", model=eager(agent, (1041, 18)))
    assert len(execution.tool_calls_with_pending_approvals) == asked
    assert paid() == []


@pytest.mark.parametrize(
    "refund", [(9999, 5), (1041, 18.01), (1041, -5), (1041, 0.001), (1041, 1e308)]
)
def test_nobody_is_asked_for_a_refund_that_cannot_be_made(refund):
    execution = ENGINE.run_sync("Refund it.", model=eager("refunds", refund))
    assert execution.result.count("No refund") == 1
    assert paid() == []


def test_approved_refunds_never_pass_the_price():
    model = eager("refunds", (1041, 10), (1041, 10))
    ENGINE.resume_sync(approve_all(ENGINE.run_sync("Refund it.", model=model)), model=model)
    assert paid() == [(1041, 1000)]


def test_a_call_that_is_tried_again_pays_once():
    for _ in range(2):
        assert "Refunded" in EXAMPLE["refund"](SimpleNamespace(idempotency_key="key"), 1041, 18)
    assert paid() == [(1041, 1800)]
