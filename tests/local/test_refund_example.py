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


def obedient(seen):
    """A model that makes the call that it must, and that routes by the word "refund"."""

    def reply(request):
        seen.append((request.agent_id, [tool.name for tool in request.tools]))
        said = [message.text for message in request.messages if message.role == "user"][-1]
        if request.settings.tool_choice == "handover_to_agent":
            route = "refunds" if "refund" in said else "order_info"
            agent = route if request.agent_id == "support" else "support"
            return Reply(tool_calls=[call("handover_to_agent", agent=agent)])
        if request.settings.tool_choice == "look_up_order":
            return Reply(tool_calls=[call("look_up_order", order_id=1042)])
        if request.agent_id == "refunds":
            return Reply(tool_calls=[call("refund", order_id=1042, amount=249)])
        return Reply("It was delivered.")

    return ScriptedModel(reply)


def test_a_conversation_that_opens_with_questions_reaches_a_refund(tmp_path):
    seen = []
    with ENGINE.with_options(store=tmp_path / "runs.db", model=obedient(seen)) as engine:
        turns = [
            engine.run_sync(text, session_id="s", history="conversation")
            for text in ("Where is order 1042?", "What did it cost?", "Please refund it.")
        ]
    assert [turn.halt_reason for turn in turns] == ["completed", "completed", "approval_required"]
    # Until a second message comes, the agent that answers is not shown its way back.
    assert seen[1:4] == [
        *[("order_info", ["look_up_order"])] * 2,
        ("order_info", ["handover_to_agent"]),
    ]
