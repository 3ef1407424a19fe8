"""Folds waits and signals. The log's order alone says which signal goes to which wait.

- The signals of one name are consumed in order, each by one wait.
- A signal wins if its time is not after the wait's deadline, and no time-out is logged yet.
  Otherwise it is kept for the next wait of that name.
- A wait that has ended is `woken`, and the next drive records its result.
- Of a workflow's `first`, one wait ends and the others consume nothing.
"""

from __future__ import annotations

from collections import deque

from treadle.execution import events as ev
from treadle.execution.fold import calls
from treadle.execution.state import Call, InvalidEvent, State, ThreadState


def wait_began(state: State, thread: ThreadState, event: ev.WaitBegan) -> None:
    if event.signal is None and event.deadline is None:
        raise InvalidEvent("a wait needs a signal or a deadline")
    if calls.returned_late(state, thread, event.call_id):
        return
    call = calls.find(state, thread, event.call_id, "running", "new")
    if call.stage == "new" and not call.is_flow_wait:
        raise InvalidEvent(f"call {call.id!r} has not started")
    calls.commit_change(state, call)
    call.deadline = event.deadline
    calls.wait(state, call, "wait", event.time, event.signal)
    if not thread.races:
        _deliver(state, event.signal)
    elif thread.waits == len(thread.calls):  # all have begun, so the earliest signal can be told
        unread = state.mailbox.unread
        heads = [unread[c.detail][0] for c in thread.calls if c.detail and c.detail in unread]
        for signal in sorted(heads, key=lambda signal: signal.seq):
            _deliver(state, signal.name)


def wait_expired(state: State, thread: ThreadState, event: ev.WaitExpired) -> None:
    call = calls.find(state, thread, event.call_id, "wait")
    call.expired = True
    _wake(state, call)


def signal_sent(state: State, thread: ThreadState, event: ev.SignalSent) -> None:
    state.require_unfinished()
    mailbox = state.mailbox
    if event.key is not None:
        if event.key in mailbox.signal_keys:
            raise InvalidEvent(f"the key {event.key!r} has been used")
        mailbox.signal_keys.add(event.key)
    mailbox.unread.setdefault(event.name, deque()).append(event)
    if _deliver(state, event.name) and state.decision_can_lift_halt:
        state.stop = None


def _deliver(state: State, name: str | None) -> bool:
    """Give unread signals of this name to the waits that they win. True if any did."""
    mailbox, delivered = state.mailbox, False
    while name and (unread := mailbox.unread.get(name)):
        listening = mailbox.listening.get(name, {}).values()
        call = next((call for call in listening if _wins(unread[0], call)), None)
        if call is None:
            break
        call.signal, delivered = unread.popleft(), True
        if not unread:
            del mailbox.unread[name]
        _wake(state, call)
    return delivered


def _wake(state: State, call: Call) -> None:
    thread = call.thread
    for each in thread.calls if thread.races else (call,):
        if each.stage == "wait":
            calls.move(state, each, "woken")
            state.waiting.woken.append((len(state.events) + 1, each.id))
    state.ready[thread.id] = thread


def _wins(signal: ev.SignalSent, call: Call) -> bool:
    thread = call.thread
    if thread.gives_up_waits:
        return False
    rivals = thread.calls if thread.races else (call,)
    return all(
        each.stage == "wait" and (each.deadline is None or signal.time <= each.deadline)
        for each in rivals
    )
