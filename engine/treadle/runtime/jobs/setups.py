"""Finds what an agent runs with: its own functions are asked, and its tool sources connected."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from treadle.agents.functions.callables import is_function
from treadle.agents.functions.context import RunContext
from treadle.agents.functions.sources import connect
from treadle.agents.teams.team import Member
from treadle.errors import DefinitionError
from treadle.execution.state import State
from treadle.runtime.loops import awaited, raise_if_cancelled
from treadle.runtime.plan.environment import Environment, Setup
from treadle.runtime.plan.step import SetUp, SetUpFailed

T = TypeVar("T")


async def set_up(env: Environment, job: SetUp) -> Setup | SetUpFailed:
    try:
        setup = await ask_setup(env, job.member, job.ctx, job.on_task)
        for model in filter(None, (setup.model, setup.fallback)):
            await env.pool.make_ready(model, job.needs_price)
    except BaseException as error:  # noqa: BLE001
        raise_if_cancelled(error)
        return SetUpFailed(env.loggable(error))
    return setup


async def ask_setup(env: Environment, member: Member, ctx: RunContext[Any], on_task: bool) -> Setup:
    """Ask the agent's functions, if it has any. What they raise comes through."""
    if not member.is_dynamic:
        return env.for_thread(env.fixed_setup(member, on_task), ctx.thread_id)
    agent: Any = member.agent
    model, fallback = env.models_of(member)
    if model is None and is_function(agent.model):
        model = env.pool.get(await awaited(agent.model(ctx)))
    text = await member.instructions.text(ctx)
    if callable(agent.tools):
        toolbox = member.toolbox_of(await awaited(agent.tools(ctx)), on_task)
    else:
        toolbox = env.toolbox(member, on_task)
    text = env.redact(text) if env.redact else text
    setup = Setup(model, fallback, member.full_instructions(text), toolbox)
    return env.for_thread(setup, ctx.thread_id)


async def connected(env: Environment, state: State, work: Callable[[], Awaitable[T]]) -> T:
    """Do `work` with the team's tool sources connected."""
    failure: Exception
    async with AsyncExitStack() as stack:
        try:  # a source's task group would wrap what passes through it in a group
            await connect_sources(stack, env, state)
            return await work()
        except Exception as error:  # noqa: BLE001
            failure = error
    raise failure


async def connect_sources(stack: AsyncExitStack, env: Environment, state: State) -> None:
    ctx = env.run_context(state, state.main)
    for source in env.team.sources:
        try:
            tools = await stack.enter_async_context(connect(source, ctx))
        except Exception as error:
            message = f"The tools of {source!r} cannot be reached. {env.loggable(error)}"
            raise DefinitionError(message) from error
        env.sourced[id(source)] = tools
    for member in env.team.members.values():
        env.toolbox(member, False)
