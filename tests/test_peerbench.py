"""The comparison with other engines still runs, and judges its figures correctly."""

import sys

import pytest

from benchmarks.peerbench.behaviour import run_check, verdict
from benchmarks.peerbench.mock_openai import next_message
from benchmarks.peerbench.processes import Bench
from benchmarks.peerbench.results import Timings
from benchmarks.peerbench.speed import measure
from benchmarks.peerbench.targets import targets

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="the harness uses signals")


@pytest.fixture
def bench(tmp_path):
    return Bench({"main": sys.executable}, tmp_path, cap=120, smoke=True)


@posix_only
@pytest.mark.slow
def test_the_treadle_adapter_is_timed_and_leaves_no_files(bench):
    rows = list(measure(bench, {"approval_20kb": ["treadle"], "load": ["json_loads"]}))
    assert [row.get("stderr") for row in rows] == [None, None]
    assert all(row["wall"] > 0 for row in rows)
    assert not list(bench.scratch.iterdir())


@posix_only
@pytest.mark.slow
def test_a_workflow_and_its_resume_are_timed(bench):
    rows = measure(bench, {"workflow_memory200": ["treadle"], "workflow_resume": ["treadle"]})
    assert [row.get("stderr") or row["cpu"] > 0 for row in rows] == [True, True]


@posix_only
@pytest.mark.slow
def test_the_kill_check_finds_treadle_in_doubt(bench):
    result = run_check(bench, "treadle", "kill")
    assert verdict(result) == "halts (`outcome_unknown`); repeats nothing"


def test_a_verdict_names_what_was_repeated():
    steps = [{"status": "killed"}, {"status": "done"}]
    result = {"check": "kill", "steps": steps, "effects": ["w3", "w2", "w1"] * 2 + ["w0"]}
    assert verdict(result) == "completes; **repeats the cut-off call and 2 finished calls**"


def test_targets_go_by_the_best_peer_that_finished():
    cpu = {"floor": 1, "treadle": 10, "langgraph": 900, "agno": 60}
    rows = [{"workload": "memory100", "engine": name, "cpu": value} for name, value in cpu.items()]
    rows.append({"workload": "memory100", "engine": "pydantic_ai", "capped": True})
    rows.append({"workload": "memory1000", "engine": "treadle", "cpu": 12})
    found = [t for t in targets(Timings(rows)) if t.workload.startswith("memory1")]
    assert [(t.bound, t.reached, t.verdict) for t in found] == [
        (8, 6, "**missed**"),
        (1.3, 1.2, "met"),
        (1.3, None, "not measured"),
    ]


def test_the_mock_server_refuses_a_trimmed_history():
    with pytest.raises(ValueError, match="whole history"):
        next_message([{"role": "user", "content": "w3"}, {"role": "tool", "content": "w1 x"}])
