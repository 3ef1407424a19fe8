"""Generates teams, with a model and checks that act by chance and tell the witness.

The model gives each call a ticket of its own, so effects are counted without the engine's ids.
"""

import asyncio
from functools import partial
from typing import get_args

import attrs

from tests.simulation.flows import JOB, errand
from tests.simulation.machines import DRIVE, current_drive
from tests.simulation.stammer import StammeringModel
from tests.simulation.tools import LOCATE, RETRY, TOOLS
from treadle import (
    MAIN_THREAD_ID,
    Agent,
    Check,
    Limits,
    ModelError,
    Reply,
    ToolRequest,
    Usage,
    Verdict,
)
from treadle.execution.events import CheckStage


async def _check(stage, value):
    if DRIVE.get(None) is None:
        return None
    world = current_drive().world
    await world.take_a_while()
    luck = world.rng.random() if world.is_stormy else 1
    if stage == "input":
        return _judge_input(value, luck / 3 if world.theme == "messages" and luck < 1 else luck)
    if luck > 0.25:
        return None
    if luck < 0.05:
        return Verdict.halt("Not now.")
    if luck < 0.12:
        if stage == "after_tool":
            DRIVE.get().case.witness.may_fail.add(value.arguments["ticket"])
        return Verdict.send_back("Think again.")
    if stage == "before_tool" and "amount" in value.arguments:
        return Verdict.replace({**value.arguments, "amount": world.rng.randrange(200)})
    if stage == "after_tool" and value.attachments:
        return Verdict.replace(f"blurred: {value.value}")
    return Verdict.replace(f"{value}!") if stage == "answer" else None


def _judge_input(text, luck):
    """Each verdict quotes what it is about, so that the log says which message that was."""
    if luck > 0.25:
        return Verdict("pass", text)
    if luck < 0.1:
        return Verdict.halt(text)
    return (
        Verdict.send_back(f"Beware of {text}") if luck < 0.15 else Verdict.replace(f"{text}!", text)
    )


def _check_at(stage):
    async def check(value):
        return await _check(stage, value)

    return Check(stage, check)


_CHECKS = [_check_at(stage) for stage in get_args(CheckStage)]


async def _respond(request):
    drive = current_drive()
    world, rng, case = drive.world, drive.world.rng, drive.case
    with case.witness.model_runs(drive, request) as number:
        if case.history and case.ledger.starts and world.faults.request_is_refused():
            raise ModelError("Never.", "invalid_request")  # its session goes on without it
        if world.faults.model_fails(request.thread_id):
            await world.take_a_while()
            kind, mended = rng.choice(("transient", "other")), rng.random() < 0.2
            world.counts["model mended"] += mended
            wait = 2 if rng.random() < 0.3 else None  # too long for a drive to stay
            raise ModelError("Overloaded.", kind, retry_after=wait, mended=mended)
        await (asyncio.sleep(rng.random()) if world.theme == "stops" else world.take_a_while())
        if (
            case.ledger.interrupts.is_pending
            and request.purpose != "routing"
            and rng.random() < 0.6
        ):
            await case.witness.wait_to_be_cut_off(drive, request.thread_id)
    agent = next(each for each in world.team if each.name == request.agent_id)
    thread = case.ledger.log and case.ledger.state.threads.get(request.thread_id)
    tasks = (
        thread.board.snapshot().tasks if thread and thread.board and agent.mode == "tasks" else ()
    )
    calls = []
    if request.purpose == "turn" and case.replies_left > 0 and rng.random() < 0.85:
        case.replies_left -= 1
        calls = _improvise(world, request, agent, tasks, number)
    elif request.purpose == "turn" and case.replies_left <= 0 and rng.random() < 0.7:
        left = [task.id for task in tasks if task.status != "completed"]
        calls = [_call("update_task_status", task_id=id, status="completed") for id in left]
    if not request.tools or request.purpose == "routing":
        calls = []
    usage = Usage(rng.randrange(1, 50), 5) if rng.random() < 0.9 else None
    cut_off = rng.random() < 0.02
    return Reply(f"Reply {number}.", calls, usage, "length" if cut_off else "end")


def _call(name, **arguments):
    return ToolRequest(name, arguments, "call_0")  # providers repeat their ids


def _improvise(world, request, agent, tasks, number):
    rng = world.rng

    def use(name, ticket):
        return _call(name, ticket=ticket, amount=rng.randrange(200))

    def delegate(ticket):
        return _call("ask_agent", agent=rng.choice(agent.delegates), task="Do your part.")

    def hand_over(ticket):
        return _call("handover_to_agent", agent=rng.choice(agent.transfers))

    def blunder(ticket):
        return rng.choice((_call("nothing"), ToolRequest("pay", '{"tick'), _call("send")))

    offered = {spec.name for spec in request.tools}
    may_fan_out = "ask_agent" in offered and request.thread_id == MAIN_THREAD_ID
    if world.theme == "stops" and may_fan_out:
        return [delegate(None) for _ in range(3)]  # so that one fails while others go on
    if world.theme == "interrupts" and may_fan_out and not request.turn:
        return [delegate(None) for _ in range(rng.randint(1, 2))]
    tools = [name for name in (*TOOLS, errand.name, LOCATE.name) if name in offered]
    moves = [partial(use, name) for name in tools] * 2 + [blunder]
    moves += [delegate] * 5 * ("ask_agent" in offered)
    moves += [hand_over] * 2 * ("handover_to_agent" in offered)
    moves += [lambda _: _call("report_failure", reason="No.")] * 4 * ("report_failure" in offered)
    sizes = (1, 1, 2) if world.theme in _GATED else (1, 1, 2, 3, 4)
    calls = [rng.choice(moves)(f"{number}.{n}") for n in range(rng.choice(sizes))]
    if agent.mode == "tasks" and rng.random() < 0.8:
        return calls[: rng.randrange(2)] + _plan(rng, agent, [task.id for task in tasks])
    return calls


def _plan(rng, agent, ids):
    calls = []
    for _ in range(rng.randrange(2) if ids else rng.randint(1, 4)):
        after = rng.sample(ids, min(len(ids), rng.randrange(3)))
        assignee = rng.choice(agent.delegates) if rng.random() < 0.95 else "nobody"
        calls.append(_call("create_task", title="Work", assignee=assignee, depends_on=after))
        ids.append(f"t{len(ids) + 1}")
    some, status = rng.choice(ids), rng.choice(("pending", "in_progress", "completed", "failed"))
    others = (
        _call("update_task_status", task_id=some, status=status),
        _call("add_task_note", task_id=some, note="Hurry."),
        _call("execute_tasks", task_ids=[some]),
        _call("list_tasks"),
        _call("mark_all_complete", summary="Done."),
    )
    last = rng.sample(others, rng.randrange(3)) + [_call("execute_tasks")] * (rng.random() < 0.8)
    return calls + rng.sample(last, len(last))


# By theme, the sets of tools that an agent may have. A few tools are soon called a second time.
_GATED = {
    "policies": (("transfer",), ("transfer", "grant"), ("transfer", "lend")),
    "remembering": (("pay",), ("pay",), ("lend",)),
    "tenants": (("pay",), ("pay", "send")),
}
_MODEL = StammeringModel(_respond, name="dice")


async def _instructions(ctx):
    if drive := DRIVE.get(None):
        await drive.world.take_a_while()
    return f"You are {ctx.agent_id}."


def make_team(rng, theme):
    """One to four agents that may call on each other, in cycles too, and perhaps workflows."""
    fans_out = theme == "stops"
    sizes = (1, 1, 2) if theme in _GATED else (1 + (theme == "interrupts"), 2, 2, 3, 4)
    names = [f"agent{n}" for n in range(2 if fans_out else rng.choice(sizes))]
    has_flows = rng.random() < {"workflows": 1, "interrupts": 0.4}.get(theme, 0.15)
    is_entry = has_flows and theme not in ("stops", "messages", "interrupts") and rng.random() < 0.6
    team = []
    for name in names:
        others = [other for other in names if other != name]
        delegates = [other for other in others if fans_out or rng.random() < 0.7]
        delegates += [JOB.name] * (has_flows and rng.random() < 0.7)
        tools = rng.sample(list(TOOLS.values()), rng.randint(1, 5))
        if theme == "waits":
            tools = list(dict.fromkeys([TOOLS["watch"], *tools[:1]]))
        elif theme in _GATED:
            tools = [TOOLS[name] for name in rng.choice(_GATED[theme])]
        checks = rng.sample(_CHECKS, rng.choice((0, 0, 0, 1, 2)))
        if theme == "messages" and rng.random() < 0.5:
            checks = list(dict.fromkeys([_CHECKS[0], *checks]))
        agent = Agent(
            name,
            _MODEL,
            instructions=_instructions if rng.random() < 0.15 else "Work.",
            tools=tools + [errand] * (has_flows and rng.random() < 0.5),
            delegates=delegates,
            transfers=[other for other in others if rng.random() < 0.3],
            mode="tasks" if delegates and not fans_out and rng.random() < 0.3 else "chat",
            checks=checks,
            sees_request=rng.random() < 0.2,
            window=rng.randint(1, 6) if rng.random() < 0.1 else None,
            summarize_at=rng.randint(100, 600) if rng.random() < 0.05 else None,
            retry=RETRY,
        )
        team.append(agent)
    if has_flows:
        job = attrs.evolve(JOB, checks=rng.sample(_CHECKS, rng.choice((0, 0, 1, 2))))
        team.insert(0 if is_entry else len(team), job)
    return tuple(team)


def make_limits(rng):
    ranges = {
        "max_iterations": (1, 8),
        "max_generations": (0, 8),
        "max_delegations": (0, 3),
        "max_tokens": (0, 300),
        "max_board_iterations": (0, 2),
        "max_depth": (0, 2),
        "max_concurrency": (1, 3),
    }
    return Limits(
        **{name: rng.randint(*span) for name, span in ranges.items() if rng.random() < 0.2}
    )
