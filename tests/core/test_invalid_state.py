"""The engine's own faults. No input causes one, so each test breaks the engine on purpose."""

import pytest

from tests.core.kit import agent, ask, call, doubted, events_of, reloaded, results, state
from treadle import Engine, Limits, TaskConflictError, events
from treadle.runtime.plan import limits, outcomes

pytestmark = pytest.mark.anyio

INVALID = ("halted", "invalid_state")


@pytest.fixture
def engine(bank, store):
    steps = call("note", text="first"), call("pay", amount=1), "Done."
    return Engine(agent("a", *steps, tools=[bank.note, bank.pay()]), store)


def start_again(draft, thread, job, outcome):
    draft.record(thread, events.CallStarted, job.call_id)


@pytest.fixture
async def broken(engine, monkeypatch):
    """An execution whose driver recorded a second start where the first result belonged."""
    with monkeypatch.context() as patch:
        patch.setattr(outcomes, "_tool_ended", start_again)
        return await engine.run("Go", id="t")


async def test_a_broken_rule_halts_and_leaves_a_readable_log(broken, bank, store):
    assert state(broken) == state(reloaded(broken)) == INVALID
    assert "is running" in broken.halt_detail and "report" in broken.halt_detail
    assert store.load("t").events == broken.events
    assert [row.id for row in store.list(halt_reason="invalid_state")] == ["t"]
    assert (bank.noted, bank.paid) == (["first"], [])


async def test_nothing_makes_it_run_again(broken, engine, bank, store):
    for drive in (engine.resume, engine.wake):
        assert state(await drive("t")) == INVALID
    for decide in (broken.request_resume, broken.halt, lambda: broken.set_limits(max_depth=1)):
        with pytest.raises(TaskConflictError, match="invalid_state"):
            decide()
    assert store.load("t").events == broken.events
    assert (bank.noted, bank.paid) == (["first"], [])


async def test_a_fork_from_before_the_halt_goes_on_and_repeats_nothing(broken, engine, bank):
    fork = broken.fork(len(broken.events) - 1)
    fork.resolve(doubted(fork).id, result="found it")

    await engine.resume(fork)

    assert (fork.result, results(fork)) == ("Done.", ["tool: found it", "tool: paid 1 to aux"])
    assert (bank.noted, len(bank.paid)) == (["first"], 1)


async def test_its_calls_leave_the_inbox_and_cannot_be_decided(bank, store, monkeypatch):
    payer = agent("payer", call("pay", amount=1), tools=[bank.pay(approval=True)])
    noter = agent("noter", call("note", text="x"), tools=[bank.note])
    lead = agent("a", [ask("payer"), ask("noter")], delegates=[payer, noter])
    monkeypatch.setattr(outcomes, "_tool_ended", start_again)

    execution = await Engine(lead, store).run("Go", limits=Limits(max_concurrency=1))

    (asked,) = events_of(execution, "ApprovalRequested")
    assert state(execution) == INVALID and len(events_of(execution, "CallDoubted")) == 1
    assert execution.tool_calls_with_pending_approvals == [] == list(store.open_calls())
    with pytest.raises(TaskConflictError, match="Fork it"):
        execution.approve(asked.call_id)


async def test_a_drive_that_cannot_say_why_it_stops_does_not_hang(engine, monkeypatch):
    monkeypatch.setattr(limits, "block", lambda *_: False)

    execution = await engine.run("Go", limits=Limits(max_generations=0))

    assert state(execution) == INVALID and "nothing explains" in execution.halt_detail
