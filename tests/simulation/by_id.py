"""Signals, messages and decisions that go through an engine by id, and what it has held lately."""

import asyncio
from functools import partial

from treadle import TaskConflictError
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
        execution = await process.engine.signal(case.id, name, value, key=key)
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
            execution = await process.engine.send(case.id, input, **options)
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
        if kind is ev.CallApproved:
            case.witness.approved.add((call.arguments["ticket"], call.arguments["amount"]))
        _count_recall(case, process)
        execution = await request()
        if not process.is_dead:
            world.counts["decision by id"] += 1
            found = [event for event in case.ledger.state.events if type(event) is kind]
            kept = any(call is None or event.call_id == call.id for event in found)
            world.require(kept, "durable", f"acknowledged, and lost: {kind.__name__}")
            case.ledger.compare_live(execution)

    world.spawn(process, send)


def _choices(case, engine):
    """Each is a request, the kind of event that it must leave, and its call."""
    log, choices = case.ledger.log, []

    def offer(method, kind, call, *more, **options):
        choices.append((partial(method, case.id, call.id, *more, **options), kind, call))

    for call in log.tool_calls_with_pending_approvals:
        offer(engine.approve, ev.CallApproved, call, by=call.arguments["ticket"])
        offer(engine.reject, ev.CallRejected, call, by=call.arguments["ticket"])
    for call in log.tool_calls_in_doubt:
        offer(engine.resolve, ev.CallResolved, call, f"said {call.arguments['ticket']}")
    for call in log.pending_questions:
        offer(engine.answer, ev.QuestionAnswered, call, f"said {call.arguments['ticket']}")
    if case.world.rng.random() < 0.03:
        choices.append((partial(engine.cancel, case.id), ev.ExecutionCancelled, None))
    return choices


def _count_recall(case, process):
    if kept := process.engine._storage.store.recent._kept.get(case.id):
        case.world.counts[f"recalled: {'copied' if kept.holder() else 'taken over'}"] += 1
