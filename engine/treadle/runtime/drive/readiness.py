"""Finds what would keep an execution from resuming, before anything is written."""

from __future__ import annotations

import attrs

from treadle.agents.teams.team import Member
from treadle.errors import DefinitionError, TaskExecutionError
from treadle.execution.state import Call, State, ThreadState
from treadle.runtime.jobs.setups import ask_setup, connected
from treadle.runtime.loops import raise_if_cancelled
from treadle.runtime.model_pool import no_price
from treadle.runtime.plan import workflows
from treadle.runtime.plan.environment import Environment
from treadle.runtime.plan.function_run import Mismatch
from treadle.runtime.plan.review import schema_change


@attrs.frozen
class Obstacle:
    """A difference between an unfinished execution and today's engine.

    `blocks` is false if a resume gets past it, as when a call is only asked again.
    """

    detail: str
    blocks: bool = True
    thread_id: str | None = None
    call_id: str | None = None


def missing_keys(env: Environment, state: State) -> str | None:
    keys = [key for key in state.secure_keys if key not in env.secure_context]
    if not keys:
        return None
    return (
        f"It ran with {', '.join(map(repr, keys))} in its secure_context, which is never stored. "
        "Give it to resume, or to Engine(secure_context=...)."
    )


async def obstacles(env: Environment, state: State) -> list[Obstacle]:
    found = []
    for thread in state.open_threads():
        for name in _agents_needed(thread) - env.team.members.keys():
            detail = (
                f"The engine has no agent named {name!r}, which thread {thread.id!r} needs. "
                "Put the agent back, or cancel the thread."
            )
            found.append(Obstacle(detail, True, thread.id))
        if thread.calls and thread.agent_id in env.team.members:
            found += await _tool_obstacles(env, state, thread)
    return found


def _agents_needed(thread: ThreadState) -> set[str | None]:
    names, board = {thread.agent_id}, thread.board
    if board and thread.alone and thread.alone.id == board.run_call_id:
        names |= {board.tasks[task_id].assignee for task_id in board.scheduled}
    return names - {None}


def _will_start(call: Call) -> bool:
    return call.stage in ("new", "approval") or (call.stage == "running" and call.repeatable)


async def _tool_obstacles(env: Environment, state: State, thread: ThreadState) -> list[Obstacle]:
    agent_id = thread.agent_id or ""
    offered = state.tool_digests.get(agent_id, {})  # any other name is the model's own mistake
    calls = [c for c in thread.calls if _will_start(c) and (c.schema or c.name in offered)]
    if not calls:
        return []
    try:
        member, ctx = env.team.members[agent_id], env.run_context(state, thread)
        setup = await ask_setup(env, member, ctx, thread.task_id is not None)
        tools = setup.toolbox.in_edition(thread.edition).tools
    except BaseException as error:  # noqa: BLE001
        raise_if_cancelled(error)
        return [
            Obstacle(f"Agent {agent_id!r} cannot be set up. {env.loggable(error)}", True, thread.id)
        ]
    found = []
    for call in calls:
        if call.name not in tools and thread.workflow:
            continue  # its replay finds that, and names the step
        if call.name not in tools:
            how = "withdraw the approval of" if call.approved else "reject"
            detail = (
                f"Agent {agent_id!r} no longer has the tool {call.name!r}. "
                f"Put the tool back, or {how} call {call.id}."
            )
            found.append(Obstacle(detail, True, thread.id, call.id))
        elif call.schema and call.schema != (today := tools[call.name]._spec.parameters):
            change = schema_change(call.schema, today)
            detail = f"Call {call.id} of {call.name} will be asked again. {change}"
            found.append(Obstacle(detail, False, thread.id, call.id))
    return found


async def require_ready(env: Environment, state: State) -> None:
    """Raises if the execution cannot run. Then loads what its models need."""
    id = state.created.id
    problems = [each.detail for each in await obstacles(env, state) if each.blocks]
    if problem := missing_keys(env, state) or " ".join(problems[:3]):
        raise TaskExecutionError(f"Execution {id!r} cannot be resumed. {problem}", id)
    needs_price = state.limits.max_cost is not None
    for member in env.team.members.values():
        if _lacks_model(env, member):
            raise DefinitionError(_no_model(member))
        for model in env.models_of(member):
            if model:
                await env.pool.make_ready(model, needs_price)


def _lacks_model(env: Environment, member: Member) -> bool:
    return member.agent.model is None and env.model is None and not member.workflow


def _no_model(member: Member) -> str:
    return f"Agent {member.name!r} has no model. Give it one, such as model='openai:gpt-6-sol'."


async def _with_replays(env: Environment, state: State) -> list[Obstacle]:
    """`obstacles`, and the workflows that a drive would halt for."""
    found = await obstacles(env, state)
    for thread in state.open_threads():
        try:
            if run := workflows.replayed(env, state, thread):
                run.close()
        except Mismatch as mismatch:
            found.append(Obstacle(env.loggable(str(mismatch)), True, thread.id))
    return found


async def all_obstacles(env: Environment, state: State) -> list[Obstacle]:
    """What `require_ready` would raise for, short of loading models, and what it would pass."""
    if state.is_over:
        return []
    found = await connected(env, state, lambda: _with_replays(env, state))
    details = [missing_keys(env, state)]
    for member in env.team.members.values():
        if _lacks_model(env, member):  # a resume may yet name one
            found.append(Obstacle(_no_model(member), blocks=False))
        for model in filter(None, env.models_of(member)):
            if state.limits.max_cost is not None and not await env.pool.price_of(model):
                details.append(str(no_price(model)))
    return [*found, *map(Obstacle, filter(None, dict.fromkeys(details)))]
