"""Work of every kind that a release left halted in its stores, which each later one must finish."""

import anyio

from tests.golden import shared
from tests.golden.team import engine, finish
from treadle import Limits
from treadle.testing import assert_replays

FAR_AHEAD = 4e9  # in seconds since 1970
# For each execution: why it has halted, if it has, and what it ends with.
EXPECTED = {
    "asks": ("approval_required", "Refunded."),
    "queued": (None, "A draft."),
    "approved": (None, "Refunded."),
    "delegated": ("approval_required", "It has shipped."),
    "in-doubt": ("outcome_unknown", "Charged."),
    "question": ("input_required", "Refunded."),
    "limited": ("max_generations", "All shipped."),
    "outage": ("error", "Refunded."),
    "sleeps": ("waiting", '["books"]'),
    "waits": ("waiting", '["books"]'),
    "signalled": (None, '["books"]'),
}


def fill(location):
    """Store what `check` expects, and give what is pinned of it."""
    session = {"session_id": "s1", "history": "session"}
    with engine(location) as team:
        store = team.store
        team.run_sync([shared.PDF, "Refund."], "teller", id="asks", metadata={"n": 7}, **session)
        anyio.run(lambda: team.submit("Thanks.", "writer", id="queued", **session))
        approved = team.run_sync("Refund.", "teller", id="approved")
        (call,) = approved.tool_calls_with_pending_approvals
        approved.approve(call.id, "manager", {"order": "7", "amount": 110})
        store.save(approved)
        team.run_sync("Where is order 7?", "desk", id="delegated")
        team.run_sync("Charge both cards.", "cashier", id="in-doubt")
        question = team.run_sync("Refund my orders.", "clerk", id="question")
        for call in question.tool_calls_with_pending_approvals:
            question.reject(call.id)
        team.resume_sync(question)
        team.run_sync("Look at three.", "reader", id="limited", limits=Limits(max_generations=2))
        with engine(location, failures=["transient"] * 2) as down:
            down.run_sync("Refund.", "teller", id="outage")
        for id in ("sleeps", "waits", "signalled"):
            errand = team.run_sync({"label": "books"}, "errand", id=id)
            if id != "sleeps":
                errand.signal("complaint")
                team.resume_sync(errand)
        errand.signal("delivered", "At the door.", key="k1", by="carrier")
        store.save(errand)
        return pins(store)


def pins(store):
    due = store.list(due_by=FAR_AHEAD, oldest_first=True)
    calls = [*store.open_calls(), *store.open_calls(kind="wait")]
    return {
        "logs": shared.digests(store),
        "due": [row.id for row in due],
        "calls": [[c.execution_id, c.kind, c.id, c.idempotency_key] for c in calls],
    }


def check(store, pinned):
    team = engine(store)
    rows = store.list(oldest_first=True)
    assert {row.id: row.halt_reason for row in rows} == {id: e[0] for id, e in EXPECTED.items()}
    assert pins(store) == pinned
    assert [row.id for row in store.list(session_id="s1", metadata={"n": 7})] == ["asks"]
    assert [row.id for row in store.list(q="CHARGE cards", since=1)] == ["in-doubt"]
    assert [c.execution_id for c in store.open_calls(q="where eur", tool="refund")] == ["delegated"]
    assert [row.id for row in store.list(q="110", tool="refund")] == ["approved"]
    report = store.repair(dry_run=True)
    assert (report.checked, report.rebuilt, report.unreadable) == (len(EXPECTED), [], {})
    for id in EXPECTED:
        assert_replays(team, store.load(id))

    # What was decided stands, and so these two need nothing but a drive.
    assert team.resume_sync("signalled").result == '["books"]'
    *_, refunded, _ = team.resume_sync("approved").threads["__main__"].messages
    assert '"refunded":110' in refunded.text
    results = {id: anyio.run(finish, team, store.load(id)).result for id in EXPECTED}
    assert results == {id: result for id, (_, result) in EXPECTED.items()}
    assert not store.open_calls()
    assert store.repair(dry_run=True).rebuilt == []
