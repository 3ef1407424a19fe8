"""Takes a thread with no open calls to its next model call, or from its answer to its end."""

from __future__ import annotations

import functools
import re
import time
from typing import TYPE_CHECKING

import attrs
import msgspec

from treadle.agents.schemas import ArgumentError, Shape
from treadle.agents.toolbox import digest
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.messages import StopReason
from treadle.execution.requests import Request
from treadle.execution.state import ThreadState
from treadle.execution.status import Halt, HaltReason
from treadle.execution.usage import Usage
from treadle.execution.values import Json, UnstorableError, normalise
from treadle.models.base import Model
from treadle.runtime import boards
from treadle.runtime.checking import run_checks
from treadle.runtime.deltas import TextDelta
from treadle.runtime.lanes import Lane
from treadle.runtime.model_job import MAKE_ROOM, ModelJob
from treadle.runtime.rig import Setup

if TYPE_CHECKING:
    from treadle.runtime.planner import Planner

_USUAL_OUTPUT = 1024  # tokens set aside for a reply when nothing says how long it may be


def advance(planner: Planner, thread: ThreadState) -> None:
    if thread.agent_id is None:
        _assign(planner, thread)
    lane = planner.lane(thread)
    if not thread.input_checked and "input" in lane.checks:
        run_checks(planner, lane, "input", thread.messages[thread.input_index].text)
        return
    if lane.member.leads and thread.agent_id and not boards.begin_turn(planner, lane):
        return
    if thread.answer is not None:
        _conclude(planner, lane, thread.answer)
    if thread.answer is None and not thread.ending and planner.may_generate(thread):
        _generate(planner, lane)


def _assign(planner: Planner, thread: ThreadState) -> None:
    """Give the main thread its agent, unless a routing generation is still to choose one."""
    team, reply = planner.rig.team, thread.routed
    named: list[object] = []
    if reply:
        named = [c.arguments.get("agent") for c in reply.tool_calls if type(c.arguments) is dict]
        named += [reply.text.strip(), *re.findall(r"[\w-]+", reply.text)]
    elif planner.state.created.route and len(team.entries) > 1:
        return
    chosen = (name for name in named if isinstance(name, str) and name in team.entries)
    planner.record(thread, ev.AgentAssigned, next(chosen, team.default))


def _generate(planner: Planner, lane: Lane) -> None:
    state, thread, setup = planner.state, lane.thread, lane.setup
    if setup is None or (lane.member.is_dynamic and lane.setup_at != len(thread.messages)):
        planner.ask_for_setup(lane)
        return
    if state.limits.max_cost is not None and not _is_priced(planner, lane, setup):
        return
    assert setup.model
    request, messages = lane.turn_request(setup)
    covers = 0
    if thread.agent_id is None:
        request = lane.routing_request(request, planner.rig.team.entries)
    elif (room := _make_room(planner, lane, setup.model, request)) is None:
        return
    elif covers := room:
        request = lane.summary_request(request, covers)
    if "before_model" in lane.checks and not lane.request_checked:
        run_checks(planner, lane, "before_model", request)
    else:
        _start(planner, lane, setup, request, messages, covers)


def _start(
    planner: Planner, lane: Lane, setup: Setup, request: Request, messages: str, covers: int
) -> None:
    assert setup.model
    state, thread = planner.state, lane.thread
    agent_id, is_turn = lane.member.name, request.purpose == "turn"
    tools = setup.toolbox.digests
    known = state.tool_digests.get(agent_id)
    name = setup.model.name
    started = ev.GenerationStarted(
        len(state.events) + 1,
        time.time(),
        thread.id,
        thread.parent_id,
        agent_id,
        name,
        setup.digest if is_turn else digest(request.instructions),
        messages,
        tools if is_turn and known is not tools and known != tools else None,
        request.purpose,
        covers,
    )
    fold.add(state, thread, started)
    if state.limits.max_tokens is not None or state.limits.max_cost is not None:
        _reserve(planner, lane, name, request)
    if lane.request_checked:
        request = attrs.evolve(lane.replacement or request, purpose=request.purpose)
        lane.request_checked, lane.replacement = False, None
    if planner.overflowed:
        planner.overflowed.pop(thread.id, None)
    held = is_turn and "answer" in lane.checks
    planner.planned.append(ModelJob(lane, request, setup.model, setup.fallback, held))


def _is_priced(planner: Planner, lane: Lane, setup: Setup) -> bool:
    """`max_cost` can be set while the drive runs, after its models were made ready."""
    pool = planner.rig.pool
    for model in (setup.model, setup.fallback):
        if model and not pool.prices.get(model.name):
            planner.aside(lane.thread, functools.partial(pool.make_ready, model, True))
            return False
    return True


def _make_room(planner: Planner, lane: Lane, model: Model, request: Request) -> int | None:
    """How many messages to summarise first, if any; `None` if the request cannot fit."""
    agent, thread = lane.member.agent, lane.thread
    overflow = planner.overflowed.get(thread.id)
    window = agent.context_window or getattr(model, "context_window", None)
    if not (overflow or window or agent.summarize_at):
        return 0
    size = lane.estimate(request)
    if window and size > window:
        overflow = Halt(
            HaltReason.CONTEXT_OVERFLOW,
            f"The request of {agent.name!r} has about {size} tokens, and the context window "
            f"{window}. {MAKE_ROOM}",
        )
    covers = (
        lane.transcript.to_summarise() if overflow or size > (agent.summarize_at or size) else 0
    )
    if overflow and not covers:
        planner.stuck[thread.id] = overflow
        return None
    return covers


def _reserve(planner: Planner, lane: Lane, model_name: str, request: Request) -> None:
    output = request.settings.max_output_tokens or max(planner.longest_output, _USUAL_OUTPUT)
    guess = Usage(lane.estimate(request), output)
    price = planner.rig.pool.prices.get(model_name)
    planner.reserved[lane.thread.id] = guess.total, price(guess) if price else 0.0


def _conclude(planner: Planner, lane: Lane, answer: str) -> None:
    thread, member = lane.thread, lane.member
    if "answer" in lane.checks and not thread.answer_checked:
        run_checks(planner, lane, "answer", answer)
        return
    try:
        output = parse_output(member.shape, answer, thread.stop_reason) if member.shape else None
    except ArgumentError as error:
        _repair(planner, lane, planner.rig.words(str(error)))
        return
    if thread.parent is None and planner.in_flight:  # a cancelled thread's outcomes come first
        planner.park(thread)
        return
    if thread.board:
        boards.finish(planner, thread)
    if planner.speak and "answer" in lane.checks and answer:
        planner.unspoken += (TextDelta(thread.id, member.name, answer),)
    planner.record(thread, ev.ThreadCompleted, output)
    del planner.lanes[thread.id]


def parse_output(shape: Shape, answer: str, stop_reason: StopReason) -> Json:
    """The answer's JSON, once it is known to fit. Raises `ArgumentError`."""
    if stop_reason != "end":  # 1234 cut off at 12 would still parse
        raise ArgumentError(
            "It was a refusal."
            if stop_reason == "refusal"
            else "It was cut off by the output limit."
        )
    text = answer.strip()
    if text.count("```") == 2 and text[0] not in '{["':
        text = text.split("```")[1].removeprefix("json")
    try:
        data = normalise(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError, UnstorableError) as error:
        if shape.schema.get("type") != "string":
            raise ArgumentError(f"It is not valid JSON ({error}).") from None
        data = None
    if shape.schema.get("type") == "string" and type(data) is not str:
        data = text  # models leave the quotes off
    shape.parse(data)
    return data


def _repair(planner: Planner, lane: Lane, problem: str) -> None:
    thread = lane.thread
    # Resuming after the halt below asks for one more try.
    if thread.repairs < lane.member.agent.output_retries or (
        thread.answered_at <= planner.began_at and thread.parent is None
    ):
        text = f"Your answer does not fit the schema: {problem}\nAnswer again, with only the JSON."
        planner.record(thread, ev.AnswerReturned, text)
        return
    detail = f"The answer of {thread.agent_id!r} does not fit its output type: {problem}"
    if thread.parent:
        planner.record(thread, ev.ThreadFailed, detail)
    else:
        planner.stuck[thread.id] = Halt(HaltReason.ERROR, detail, "output")
