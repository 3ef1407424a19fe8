"""Takes a thread with no open calls to its next model call."""

from __future__ import annotations

import re

import attrs

from treadle.agents.teams.placement import cannot_route
from treadle.agents.teams.team import Team
from treadle.agents.teams.toolbox import digest
from treadle.execution import events as ev
from treadle.execution.data.views import View, detached
from treadle.execution.requests import Request
from treadle.execution.state import State, ThreadState
from treadle.execution.status import Halt, HaltReason
from treadle.models.base import Model
from treadle.runtime.plan import answers, boards, limits, messages, request_parts, twins, workflows
from treadle.runtime.plan.draft import Draft
from treadle.runtime.plan.environment import Setup
from treadle.runtime.plan.notes import ThreadNotes
from treadle.runtime.plan.step import Generate, ReadSession

MAKE_ROOM = "Give the agent a window or summarize_at, or resume with a larger model."


def advance(draft: Draft, thread: ThreadState) -> None:
    if draft.state.awaits_history:
        draft.wait_for(ReadSession(thread.id))
        return
    while _advance(draft, thread):
        pass


def _advance(draft: Draft, thread: ThreadState) -> bool:
    """True if the thread has been told something, and so begins again."""
    state = draft.state
    if state.is_interrupted and messages.must_stop(draft, thread):
        messages.stop_thread(draft, thread)
        return False
    if draft.env.recording and twins.awaits_interrupt(draft, thread):
        return False
    if thread.agent_id is None:
        _assign(draft, thread)
    notes = draft.notes_on(thread)
    if draft.env.recording and thread.parent is None:
        twins.steer(draft)
    has_mail = thread.parent is None and state.has_mail and not notes.member.workflow
    is_unchecked = not thread.input_checked and "input" in notes.checks
    # Messages wait for routing, so that the checks of the agent that it chooses see every one.
    is_free = thread.agent_id is not None and thread.answer is None and not is_unchecked
    if has_mail and (thread.input_halted or is_free):
        messages.read_next(draft)
        return True
    if is_unchecked:
        draft.wait_for_checks(notes, "input", thread.messages[thread.inputs[-1]].text)
    elif notes.member.workflow:
        _run_code(draft, notes)
    elif not (notes.member.leads and thread.agent_id) or boards.begin_turn(draft, notes):
        return _take_turn(draft, notes)
    return False


def _take_turn(draft: Draft, notes: ThreadNotes) -> bool:
    """Conclude the thread's answer, or start its model call. It returns what `_advance` does."""
    state, thread = draft.state, notes.thread
    if thread.answer is not None:
        answers.conclude(draft, notes, thread.answer)
        return thread.answer is None and not thread.ending
    if state.unread and (state.is_interrupted if thread.parent else thread.agent_id is not None):
        return True  # its board has sent its answer back
    if draft.env.recording and twins.awaits_interrupt(draft, thread):  # for the same reason
        return False
    if limits.may_generate(draft, thread):
        _generate(draft, notes)
    return False


def _run_code(draft: Draft, notes: ThreadNotes) -> None:
    thread = notes.thread
    if thread.agent_id is None:
        detail = cannot_route(notes.member.name)
        draft.wait_for_resume(thread.id, Halt(HaltReason.ERROR, detail, "definition"))
        return
    if thread.answer is None:
        workflows.advance(draft, notes)
    if thread.answer is not None:
        answers.conclude(draft, notes, thread.answer)


def last_agent(team: Team, state: State) -> str | None:
    """The agent that had the conversation last, if it can go on with it."""
    member = team.members.get(state.last_agent or "")
    return member.name if member and not member.workflow else None


def _assign(draft: Draft, thread: ThreadState) -> None:
    """Give the main thread its agent, unless a routing generation is still to choose one."""
    team, reply = draft.env.team, thread.routed
    if last := last_agent(team, draft.state):
        draft.record(thread, ev.AgentAssigned, last)
        return
    named: list[object] = []
    if reply:
        named = [c.arguments.get("agent") for c in reply.tool_calls if type(c.arguments) is dict]
        named += [reply.text.strip(), *re.findall(r"[\w-]+", reply.text)]
    elif draft.state.created.route and len(team.entries) > 1:
        return
    chosen = (name for name in named if isinstance(name, str) and name in team.entries)
    draft.record(thread, ev.AgentAssigned, next(chosen, team.default))


def _generate(draft: Draft, notes: ThreadNotes) -> None:
    state, thread, setup = draft.state, notes.thread, notes.setup
    if setup is None or (notes.member.is_dynamic and notes.setup_at != len(thread.messages)):
        draft.wait_for_setup(notes)
        return
    if state.limits.max_cost is not None and not _is_priced(draft, setup):
        draft.wait_for_setup(notes)  # the limit was set after the drive made its models ready
        return
    assert setup.model
    request, shown = notes.turn_request(setup)
    covers = 0
    if thread.agent_id is None:
        request = notes.routing_request(request, draft.env.team.entries)
    elif (room := _make_room(draft, notes, setup.model, request)) is None:
        return
    elif covers := room:
        request = notes.summary_request(request, covers)
    if "before_model" in notes.checks and not notes.request_checked:
        draft.wait_for_checks(notes, "before_model", for_checks(request))
    else:
        _start(draft, notes, setup, request, shown, covers)


def _start(
    draft: Draft, notes: ThreadNotes, setup: Setup, request: Request, shown: str, covers: int
) -> None:
    assert setup.model
    state, thread = draft.state, notes.thread
    agent_id, is_turn = notes.member.name, request.purpose == "turn"
    tools = setup.toolbox.digests
    known = state.tool_digests.get(agent_id)
    name, sent = setup.model.name, request
    if notes.request_checked:
        sent = attrs.evolve(notes.replacement or request, purpose=request.purpose)
    draft.record(
        thread,
        ev.GenerationStarted,
        agent_id,
        name,
        setup.digest if is_turn else digest(request.instructions),
        shown,
        tools if is_turn and known is not tools and known != tools else None,
        request.purpose,
        covers,
        request_parts.new_parts(draft, notes, setup, sent),
        request_parts.rewritten(draft, notes, request) if notes.replacement else None,
    )
    if state.limits.max_tokens is not None or state.limits.max_cost is not None:
        limits.reserve(draft, notes, name, request)
    notes.request_checked, notes.replacement = False, None
    if draft.overflowed:
        draft.overflowed.pop(thread.id, None)
    retry, held = notes.member.agent.retry, is_turn and "answer" in notes.checks
    draft.jobs.append(Generate(thread.id, sent, setup.model, setup.fallback, retry, held))


def _is_priced(draft: Draft, setup: Setup) -> bool:
    prices = draft.env.pool.prices
    return all(prices.get(model.name) for model in (setup.model, setup.fallback) if model)


def for_checks(request: Request) -> Request:
    """A check may change this in place, and change neither the thread nor the agent's tools."""
    shown = request.messages
    return attrs.evolve(
        request,
        tools=detached(tuple(request.tools)),
        messages=shown.detached() if isinstance(shown, View) else shown,
        output_schema=detached(request.output_schema),
    )


def _make_room(draft: Draft, notes: ThreadNotes, model: Model, request: Request) -> int | None:
    """How many messages to summarise first, if any; `None` if the request cannot fit."""
    agent, thread = notes.member.agent, notes.thread
    overflow = draft.overflowed.get(thread.id)
    window = agent.context_window or getattr(model, "context_window", None)
    if not (overflow or window or agent.summarize_at):
        return 0
    size = notes.estimate(request)
    if window and size > window:
        overflow = Halt(
            HaltReason.CONTEXT_OVERFLOW,
            f"The request of {agent.name!r} has about {size} tokens, and the context window "
            f"{window}. {MAKE_ROOM}",
        )
    covers = (
        notes.transcript.to_summarise() if overflow or size > (agent.summarize_at or size) else 0
    )
    if overflow and not covers:
        draft.wait_for_resume(thread.id, overflow)
        return None
    return covers
