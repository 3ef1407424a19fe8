"""Signals, messages and decisions that go through an engine by id, and what it has held lately."""

import asyncio
from functools import partial

from treadle import NotAllowedError, TaskConflictError
from treadle import events as ev


def signal(case, event=None):
    """If it answers a wait's beginning, it often comes just as that wait's time runs out."""
    world = case.world
    process, delay = world.process(), 0
    if event and event.deadline and world.rng.random() < 0.6:
        delay = min(max(event.deadline - event.time + world.rng.uniform(-0.1, 0.05), 0), 2)
    name, value, key = case.people.make_signal(event and event.signal)

    async def send():
        await asyncio.sleep(delay)
        _count_recall(case, process)
        execution = await process.engine.signal(case.id, name, value, key=key, tenant=case.tenant)
        if not process.is_dead:
            case.people.signal_acknowledged(value, key)
            case.ledger.compare_live(execution)

    world.spawn(process, send)


def send(case):
    world, process = case.world, case.world.process()
    if not (message := case.people.make_message()):
        return
    words, input, options = message

    async def request():
        _count_recall(case, process)
        try:
            execution = await process.engine.send(case.address, input, **options)
        except TaskConflictError as error:
            world.require(case.ledger.talk.is_deaf, "message", f"it is refused: {error}")
            return
        if not process.is_dead:
            world.counts["message by id"] += 1
            case.ledger.talk.require_stored(words, options["key"])
            case.ledger.compare_live(execution)

    world.spawn(process, request)


def decide(case):
    world, process = case.world, case.world.process()
    if not (choices := _choices(case, process.engine)):
        return signal(case)
    request, kind, call = world.rng.choice(choices)

    async def send():
        options = case.people.make_approval(call) if kind is ev.CallApproved else {}
        _count_recall(case, process)
        try:
            execution = await request(tenant=case.tenant, **options)
        except NotAllowedError:
            return
        if not process.is_dead:
            world.counts["decision by id"] += 1
            if kind is ev.CallApproved:
                case.people.approval_acknowledged(call.id, options["by"])
            else:
                found = [event for event in case.ledger.state.events if type(event) is kind]
                kept = any(call is None or event.call_id == call.id for event in found)
                world.require(kept, "durable", f"acknowledged, and lost: {kind.__name__}")
            case.ledger.compare_live(execution)

    world.spawn(process, send)


def forget(case):
    process, tool = case.world.process(), case.people.tool_to_forget()

    async def request():
        execution = await process.engine.forget(case.id, tool, tenant=case.tenant)
        if not process.is_dead:
            own = (e for e in reversed(execution.events) if type(e) is ev.ApprovalForgotten)
            case.people.acknowledged([next(own)])

    case.world.spawn(process, request)


def _choices(case, engine):
    """Each is a request, the kind of event that it must leave, and its call."""
    log, choices = case.ledger.log, []

    def offer(method, kind, call, *more, **options):
        choices.append((partial(method, case.id, call.id, *more, **options), kind, call))

    for call in log.tool_calls_with_pending_approvals:
        offer(engine.approve, ev.CallApproved, call)
        offer(engine.reject, ev.CallRejected, call, **case.people.pick())
    for call in log.tool_calls_in_doubt:
        offer(engine.resolve, ev.CallResolved, call, f"said {call.arguments['ticket']}")
    for call in log.pending_questions:
        offer(engine.answer, ev.QuestionAnswered, call, f"said {call.arguments['ticket']}")
    if case.world.rng.random() < 0.03:
        choices.append((partial(engine.cancel, case.id), ev.ExecutionCancelled, None))
    return choices


def _count_recall(case, process):
    if kept := process.engine._storage.store.recent._kept.get(case.address):
        case.world.counts[f"recalled: {'copied' if kept.holder() else 'taken over'}"] += 1
