"""Folds the messages that a user sends, and what an interrupt ends.

- Messages are read one at a time, in order, each once, and never between a call and its result.
- No message decides a call. An interrupt ends calls, and a person can then no longer decide them.
- A message that a check has halted is taken out of the thread by the next one.

The sentences here reach the model, so they are part of the stored format.
"""

from __future__ import annotations

from treadle.execution import events as ev
from treadle.execution.fold import calls, threads
from treadle.execution.state import Call, InvalidEvent, Stage, State, ThreadState
from treadle.execution.status import HaltReason

WAITING: tuple[Stage, ...] = ("approval", "question", "wait")

_INTERRUPTED = "The user interrupted with a new message"


def message_sent(state: State, thread: ThreadState, event: ev.MessageSent) -> None:
    if thread is not state.main or event.message.role != "user" or event.message.tool_calls:
        raise InvalidEvent("a message goes from the user to the main thread")
    if thread.workflow or state.created.is_workflow or state.created.takes_arguments:
        raise InvalidEvent("a workflow takes no message. Send it a signal")
    if not (event.follow_up and thread.ending == "completed"):
        state.require_unfinished()
    if event.key is not None:
        if event.key in state.mailbox.message_keys:
            raise InvalidEvent(f"the key {event.key!r} has been used")
        state.mailbox.message_keys.add(event.key)
    if state.final:
        threads.reopen(state)
    state.unread += (event,)
    state.messages_sent += 1
    if event.interrupt:
        _interrupt(state, event)
    # A new message lifts the halt if a check or the provider had refused the last one. The session
    # goes on without such a task, so nobody else would resume it.
    if stop := state.stop:
        is_replaced = thread.input_halted and stop.reason is HaltReason.CHECK_FAILED
        state.stop = None if is_replaced or stop.cause == "invalid_request" else stop


def _interrupt(state: State, event: ev.MessageSent) -> None:
    state.is_interrupted = True
    for call in [call for stage in WAITING for call in state.waiting.at(stage)]:
        call.waited_for = call.stage
        calls.move(state, call, "interrupted")
        state.waiting.woken.append((event.seq, call.id))
    state.wake_all()
    if state.decision_can_lift_halt:
        state.stop = state.person_halt()  # only a doubt is left to hold it up


def message_read(state: State, thread: ThreadState, event: ev.MessageRead) -> None:
    threads.require_idle(thread)
    if thread is not state.main or not state.has_mail:
        raise InvalidEvent(f"thread {thread.id!r} has no message to read")
    sent, state.unread = state.unread[0], state.unread[1:]
    if sent.by and sent.by not in state.senders:
        state.senders += (sent.by,)
    message = sent.message
    state.is_interrupted = any(each.interrupt for each in state.unread)
    if thread.input_halted:
        thread.messages, thread.input_halted = list(thread.messages), False
        thread.messages[thread.inputs[-1]] = message
        return
    if thread.answer is not None:
        threads.close_exchange(state)
    is_answered = bool(state.exchanges) and state.exchanges[-1][-1] > thread.input_index
    if is_answered:
        thread.is_conversation, thread.settled = True, state.exchanges[-1][0]
        if thread.board:
            thread.board.reopen()
    threads.take_input(thread, message, is_new_request=is_answered)


def call_interrupted(state: State, thread: ThreadState, event: ev.CallInterrupted) -> None:
    call = calls.find(state, thread, event.call_id, "new", "interrupted", *WAITING)
    _require_interrupt(state)
    calls.settle(state, call, f"{_INTERRUPTED}, {_what_became_of(call)}", "cancelled")


def _what_became_of(call: Call) -> str:
    match call.waited_for or call.stage:
        case "question":
            return "in place of an answer."
        case "wait":
            return "which ended the wait. The tool had run, and what it began may go on."
        case _ if call.has_lost_attempt:
            return "so the call did not run again. The outcome of its last attempt is unknown."
        case _ if call.backing_off:
            return f"so the call was not tried again. It had failed: {call.backing_off.error}"
    return "so the call did not run."


def thread_interrupted(state: State, thread: ThreadState, event: ev.ThreadInterrupted) -> None:
    threads.require_idle(thread)
    _require_interrupt(state)
    if thread.parent is None:
        raise InvalidEvent("an interrupt does not end the main thread")
    threads.cancel(state, thread)
    threads.end(state, thread, "cancelled", event.report)


def _require_interrupt(state: State) -> None:
    if not state.is_interrupted:
        raise InvalidEvent("no interrupt is unread")
