"""A state that nobody holds goes at once, and waits for no garbage collection."""

import gc
from pathlib import Path

import pytest

from tests.core.kit import agent, call
from treadle import MAIN_THREAD_ID, Engine, read_jsonl, tool
from treadle.execution.state import Call, ThreadState

LOGS = sorted((Path(__file__).parents[1] / "golden" / "logs").glob("*.jsonl"))


@pytest.fixture
def garbage():
    """Gives the threads and calls that only a collection would have freed."""
    gc.freeze()  # or each collection would walk all that the other tests have left
    gc.set_debug(gc.DEBUG_SAVEALL)

    def found():
        gc.collect()
        return [each for each in gc.garbage if isinstance(each, Call | ThreadState)]

    yield found
    gc.set_debug(0)
    gc.garbage.clear()
    gc.unfreeze()


def test_no_moment_of_any_golden_log_leaves_a_cycle(garbage):
    waiting = 0
    for log in LOGS:
        execution = read_jsonl(log).execution
        for seq in range(1, len(execution.events) + 1):
            waiting += len(execution.at(seq).tool_calls_with_pending_approvals)

    assert waiting and not garbage()


@pytest.mark.anyio
async def test_threads_that_were_taken_before_a_merge_can_still_be_read():
    pay = tool(approval=True, name="pay")(lambda: "paid")
    with Engine(agent("a", call("pay"), "Done.", tools=[pay]), ":memory:") as engine:
        execution = await engine.run("Go", id="t")
        threads = execution.threads
        execution.approve(execution.tool_calls_with_pending_approvals[0].id)
        await engine.send("t", "And thanks.")
        await engine.resume(execution)

    assert (threads[MAIN_THREAD_ID].status, execution.result) == ("open", "Done.")
