"""Judges the tasks of a session: they run one at a time, and each sees those before it.

A task lets go of its session when it ends or is turned down. A resume or a message may yet take it
up again, but later tasks can count only on what it had done when it first let go.
"""

from itertools import takewhile
from typing import NamedTuple

from treadle import MAIN_THREAD_ID
from treadle import events as ev


class Legacy(NamedTuple):
    """What later tasks must be shown of one that has let go, at event `seq`."""

    seq: int
    words: list
    tickets: list


def legacy_of(case):
    ledger = case.ledger
    tickets = ledger.started_in(MAIN_THREAD_ID)
    is_shown = ledger.log.status == "completed" or +ledger.starts
    # What was in a request that was turned down would stop every later task too.
    heard = ledger.talk.replied_to if was_turned_down(case) else ledger.talk.heard
    words = heard or [case.input]  # a workflow takes no turn
    return Legacy(len(ledger.lines), words if is_shown else [], tickets)


def was_turned_down(case):
    return any(map(_turns_down, case.ledger.state.events))


def _turns_down(event):
    """Whether a check or a provider has refused a request."""
    if isinstance(event, ev.ChecksDecided):
        return event.stage == "before_model" and event.action == "halt"
    return isinstance(event, ev.ExecutionHalted) and event.cause == "invalid_request"


def judge(case, event):
    if isinstance(event, ev.GenerationStarted | ev.CallStarted):
        _require_its_turn(case)
    elif isinstance(event, ev.HistoryAdded):
        _require_history(case, event)
    if isinstance(event, ev.GenerationStarted) and (agent := case.ledger.due_agent):
        case.world.require(event.agent_id == agent, "session", f"{agent} does not go on with it")
        case.ledger.due_agent = None


def _earlier(case):
    before = takewhile(lambda other: other is not case, case.world.stored)
    return [other for other in before if other.history and case.shares_session_with(other)]


def _require_its_turn(case):
    require = case.world.require
    going = [other.id for other in _earlier(case) if not other.ledger.legacy]
    require(not going, "session", f"{case.id} runs at once with {going}")
    require(case.ledger.state.has_history, "session", f"{case.id} runs without its history")


def _require_history(case, event):
    world, messages = case.world, event.messages
    before = [other for other in _earlier(case) if other.ledger.legacy]
    keeps_all = all(each.history == "conversation" for each in (*before, case))
    case.witness.judge_messages(messages)
    for other in before:
        other.ledger.talk.require_unseen(messages)
    due = [words for other in before for words in other.ledger.legacy.words]
    asked = [each.text.rstrip("!") for each in messages if each.role == "user"]  # checks add "!"
    strangers = [other for other in world.stored if other.tenant != case.tenant]
    world.counts["session shared with another tenant"] += bool(strangers)
    leaked = [other.input for other in strangers if other.input in asked]
    world.require(not leaked, "tenant", f"{case.address!r} sees another tenant's {leaked}")
    world.counts["earlier task seen"] += len(due)
    seen = [words for words in asked if words in due]
    world.require(seen == due, "session", f"{case.id} sees {asked}, and not all of {due}")
    text = repr(messages)
    for other in before:
        tickets = _tickets_to_show(other, keeps_all)
        world.counts[f"earlier call seen: {other.ledger.log.halt_reason}"] += len(tickets)
        hidden = [ticket for ticket in tickets if ticket not in text]
        world.require(not hidden, "hidden", f"{case.id} is not shown that {hidden} started")
    if keeps_all and all(map(_is_as_it_ended, before)):
        _require_the_rest(case, event, [other for other in before if other.ledger.legacy.words])


def _tickets_to_show(case, keeps_all):
    """All that it started, if it never answered. A conversation also keeps its model's calls."""
    ledger, main = case.ledger, case.ledger.state.main
    if not ledger.state.exchanges and main.answer is None and _is_as_it_ended(case):
        return list(+ledger.starts)
    return ledger.legacy.tickets if keeps_all and not main.workflow else []


def _is_as_it_ended(case):
    later = case.ledger.state.events[case.ledger.legacy.seq :]
    return all(isinstance(event, ev.ExecutionHalted) for event in later)


def _require_the_rest(case, event, shown):
    """A conversation goes on with the state, summary and agent that its last task ended with."""
    if shown:
        require, theirs = case.world.require, shown[-1].ledger.state
        case.world.counts["conversation continued"] += 1
        require(event.state == theirs.values, "session", f"the state {theirs.values} is not kept")
        require(event.summary == theirs.main.summary, "session", "the summary is not kept")
        case.ledger.due_agent = None if theirs.main.workflow else theirs.main.agent_id
