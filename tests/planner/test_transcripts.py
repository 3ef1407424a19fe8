"""Each test is a script of outcomes and decisions, beside the planner's steps."""

from tests.planner.desk import Desk, says
from treadle import Agent, check, tool
from treadle.events import CheckVerdict
from treadle.runtime.plan.step import Checked, CutOff, ModelFailed, ToolEnded

OPENING = ["ExecutionResumed", "GenerationStarted", "> Generate"]
NEXT_TURN = ["GenerationStarted", "> Generate"]
OK = ToolEnded("result", "ok")


def look() -> str: ...


def note() -> str: ...


@tool(approval=True)
def pay() -> str: ...


def begun(agent, **limits):
    desk = Desk(agent, **limits)
    assert desk.plan() == OPENING
    return desk


def asking(*names):
    return says("", *(("ask_agent", {"agent": name, "task": "Help."}) for name in names))


def test_a_turn_with_a_tool():
    desk = begun(Agent("a", tools=[look]))
    assert desk.finish("Generate", says("", ("look", {}))) == ["CallStarted", "> RunTool look"]
    assert desk.finish("RunTool look", OK) == NEXT_TURN
    assert desk.finish("Generate", says("Done.")) == ["ThreadCompleted", "end"]


def test_no_call_of_a_reply_starts_until_its_gates_are_decided():
    desk = begun(Agent("a", tools=[look, pay]))
    assert desk.finish("Generate", says("", ("look", {}), ("pay", {}))) == [
        "ApprovalRequested",
        "ExecutionHalted approval_required",
        "end",
    ]
    desk.execution.approve(desk.execution.tool_calls_with_pending_approvals[0].id)
    desk.resume()
    assert desk.plan() == [
        "ExecutionResumed",
        "CallStarted",
        "CallStarted",
        "> RunTool look",
        "> RunTool pay",
    ]


def test_wrong_arguments_go_back_to_the_model_and_start_nothing():
    desk = begun(Agent("a", tools=[look]))
    assert desk.finish("Generate", says("", ("look", {"at": 1}))) == ["CallFailed", *NEXT_TURN]


def test_calls_wait_in_order_for_a_slot():
    desk = begun(Agent("a", tools=[look, note]), max_concurrency=1)
    reply = says("", ("look", {}), ("note", {}))
    assert desk.finish("Generate", reply) == ["CallStarted", "> RunTool look"]
    assert desk.finish("RunTool look", OK) == ["CallStarted", "> RunTool note"]


def test_the_last_generation_goes_to_one_of_two_threads():
    desk = begun(Agent("a", delegates=[Agent("b")]), max_generations=2)
    assert desk.finish("Generate", asking("b", "b")) == [
        "ThreadOpened in sub-1",
        "ThreadOpened in sub-2",
        "GenerationStarted in sub-1",
        "> Generate in sub-1",
    ]
    assert desk.finish("Generate in sub-1", says("Mine.")) == [
        "ThreadCompleted in sub-1",
        "ExecutionHalted max_generations",
        "end",
    ]


def test_a_tool_that_was_cut_off_is_in_doubt_only_if_it_had_begun():
    desk = begun(Agent("a", tools=[look]))
    desk.finish("Generate", says("", ("look", {})))
    assert desk.finish("RunTool look", CutOff(begun=False)) == ["CallStarted", "> RunTool look"]
    assert desk.finish("RunTool look", CutOff()) == ["ExecutionHalted outcome_unknown", "end"]


def test_a_check_holds_its_thread_and_its_halt_stops_the_drive():
    desk = begun(Agent("a", checks=[check("answer")(lambda text: False)]))
    assert desk.finish("Generate", says("Rude.")) == ["> RunChecks answer"]
    assert desk.plan() == []
    halted = Checked((CheckVerdict("manners", "halt", "No."),), "halt", None)
    assert desk.finish("RunChecks answer", halted) == ["ExecutionHalted check_failed", "end"]


def test_a_job_whose_step_was_never_committed_is_planned_again():
    desk = begun(Agent("a", checks=[check("answer")(lambda text: True)]))
    desk.finish("Generate", says("Hello."))
    desk.planner.withdraw(desk.state, desk.jobs.pop("RunChecks answer"))
    assert desk.plan() == ["> RunChecks answer"]


def test_a_stop_suspends_though_a_thread_that_is_cancelled_had_failed():
    desk = begun(Agent("a", delegates=[Agent("b")]))
    desk.finish("Generate", asking("b", "b"))
    assert desk.finish("Generate in sub-1", ModelFailed("unused", "Bad key.", "auth")) == []
    desk.execution.cancel_thread("sub-1")
    desk.planner.stop()
    assert desk.finish("Generate in sub-2", says("Fine.")) == ["ExecutionSuspended", "end"]


def test_a_drive_lifts_no_halt_that_came_after_it_was_asked_for():
    desk = Desk(Agent("a"))
    desk.execution.halt()
    assert desk.plan() == ["end"]
    desk.resume()
    assert desk.plan() == OPENING
