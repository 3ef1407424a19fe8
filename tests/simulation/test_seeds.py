import os
import subprocess
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import pytest

from benchmarks import simulate as command
from tests.simulation import FAULTS, simulate, sweep
from tests.simulation.themes import THEMES
from treadle import open_store

_MUST_HAPPEN = {
    *(f"fault: {fault}" for fault in FAULTS),
    *(f"halted: max_{name}" for name in ("generations", "delegations", "board_iterations")),
    *("halted: outcome_unknown", "halted: paused", "halted: check_failed", "halt probed"),
    *("append refused: HeadMovedError", "append refused: TaskBusyError"),
    *("process crashed", "lease lost", "drive cancelled", "decision on a live object"),
    *("gated tool started", "CallRejected", "CallResolved", "QuestionAnswered", "ApprovalExpired"),
    *("AgentAssigned", "ThreadCancelled", "TasksScheduled", "ThreadFailed", "FollowUpAdded"),
    *("ended: completed", "ended: cancelled", "fork ended: completed", "doubt in a fork"),
    *("process stopped", "AttemptFailed", "cancelled twice", "CallNotRun", "resume after a pause"),
    *("object shared", "save cancelled", "earlier task seen"),
    *("halted: waiting", "waiting to start", "woken on time", "signal consumed", "WaitExpired"),
    *("await replayed", "gated workflow started", "StepFilled", "PatchDecided", "StateChanged"),
    *("step raised: failed", "step raised: timed_out", "step raised: rejected", "CallRetrying"),
    *("decision by id", "recalled: taken over", "recalled: copied", "model mended"),
    "halted, with a time to try again",
    *("message by id", "CallInterrupted", "ThreadInterrupted"),
    *("conversation continued", "picture shown", "text streamed"),
    *("decider not allowed", "started with two approvers", "started under a fallback"),
    *("ApprovalRemembered", "ApprovalForgotten", "session shared with another tenant"),
}
_RARE = {
    *("message halted", "halted message replaced"),
    *("model waits to be cut off", "interrupted work reported"),
    *("retry needs approval", "remembered from another task", "forgotten in another task"),
    *(f"interrupted: {what}" for what in ("new", "approval", "question", "wait")),
    *(f"interrupted: {what}" for what in ("delegate", "board task", "workflow")),
    *(f"earlier call seen: {ending}" for ending in ("completed", "cancelled", "error")),
}


@pytest.mark.parametrize(
    "wanted",
    [
        pytest.param(_MUST_HAPPEN, id="common"),
        pytest.param(_RARE, id="rare", marks=pytest.mark.slow),
    ],
)
def test_no_seed_breaks_an_invariant(wanted, store):
    """To see why one does: python -m benchmarks.simulate --show SEED"""
    counts, failures = Counter(), {}
    for seed in range(3000):
        if seed >= 140 and all(counts[name] for name in wanted):
            break
        outcome = simulate(seed, store)
        counts.update(outcome.counts)
        if outcome.violations:
            failures[seed] = outcome.violations[0]
    assert failures == {}
    assert wanted - {name for name in counts if counts[name]} == set()
    assert store.list() == []


def test_every_fault_at_every_append(store):
    short = next(seed for seed in count() if 10 <= simulate(seed, store).counts["append"] <= 14)
    plain, *faulty = sweep(short, store)
    assert len(faulty) == len(FAULTS) * plain.counts["append"] > 0
    for outcome in faulty:
        assert outcome.counts[f"fault: {outcome.fault_at[1]}"]
        assert outcome.violations == [], outcome.fault_at


def test_a_seed_gives_the_same_run_on_any_store(store, tmp_path):
    with open_store(tmp_path / "runs.db") as other:
        stories = [simulate(seed, other).story for seed in range(len(THEMES))]
    assert stories == [simulate(seed, store).story for seed in range(len(THEMES))]
    assert len(set(map(repr, stories))) == len(THEMES)


def test_a_seed_gives_the_same_run_in_another_process(capsys):
    assert command.main(["--show", "5"]) == 0
    elsewhere = subprocess.run(
        [sys.executable, "-m", "benchmarks.simulate", "--show", "5"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "ExecutionCreated" in elsewhere.stdout
    assert elsewhere.stdout == capsys.readouterr().out
