"""Faults that the simulator has found. A seed's run changes with the engine, and these do not."""

import asyncio

from treadle import Agent, Engine, Reply, TaskExecution, ToolContext, ToolRequest, tool, workflow
from treadle.testing import ScriptedModel


def test_a_fork_of_a_fork_keeps_the_key_with_which_a_call_ran():
    keys = []

    def pay(ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        return "Paid."

    model = ScriptedModel([Reply(tool_calls=[ToolRequest("pay")]), Reply("Done.")])
    with Engine(Agent("clerk", model, tools=[pay])) as engine:
        execution = engine.run_sync("Pay.")
    started = next(event.seq for event in execution.events if event.type == "CallStarted")
    for parent in (execution, execution.fork(), execution.fork().fork()):
        assert [call.idempotency_key for call in parent.fork(started).tool_calls_in_doubt] == keys


def test_a_call_that_runs_alone_starts_after_a_wait_whose_signal_came_early():
    @tool(sequential=True)
    def write() -> str:
        return "written"

    @workflow(tools=[write])
    async def both(flow) -> list[str]:
        return await flow.gather(flow.receive("go"), flow.call(write))

    execution = TaskExecution.from_task("Go.", "both")
    execution.signal("go", "early")
    with Engine(both) as engine:
        assert engine.resume_sync(execution).output == ["early", "written"]


def test_an_early_signal_wins_a_race_that_was_forked_before_all_its_waits_began():
    @workflow
    async def race(flow) -> list:
        return list(await flow.first(flow.receive("go", timeout=0), flow.sleep(60)))

    execution = TaskExecution.from_task("Go.", "race")
    execution.signal("go", "early")
    with Engine(race) as engine:
        engine.resume_sync(execution)
        began = next(event.seq for event in execution.events if event.type == "WaitBegan")
        assert engine.resume_sync(execution.fork(began)).output == [0, "early"]


def test_a_hook_cannot_change_the_calls_in_a_conversations_history():
    def look_up(order: int) -> str:
        return "Shipped."

    def scribble(event, execution):
        if event.type == "HistoryAdded" and event.messages:
            event.messages[1].tool_calls[0].arguments.clear()

    def reply(request):
        if len(request.messages) == 1:
            return Reply(tool_calls=[ToolRequest("look_up", {"order": 7})])
        return Reply(str(request.messages[1].tool_calls[0].arguments))

    clerk = Agent("clerk", ScriptedModel(reply), tools=[look_up])
    with Engine(clerk, ":memory:", on_event=scribble) as engine:
        for _ in range(3):
            execution = engine.run_sync("Where is it?", session_id="s", history="conversation")
            assert execution.result == "{'order': 7}"


def test_a_follower_ends_when_the_log_ends_at_the_event_that_it_was_to_follow():
    async def follow_from_ahead(engine):
        execution = await engine.submit("Go.")
        items = engine.follow(execution.id, after=len(execution.events) + 1)
        first = asyncio.ensure_future(anext(items, None))
        await asyncio.sleep(0.05)
        execution.cancel()
        await engine.save(execution)
        return await asyncio.wait_for(first, 10)

    with Engine(Agent("clerk", ScriptedModel([])), ":memory:") as engine:
        assert asyncio.run(follow_from_ahead(engine)) is None
