"""Folds the events of threads and their generations.

- A thread does one thing at a time: a model call, the calls of one reply, or its answer.
- A sub-thread's ending is the result of the call that opened it, or of its task on a board.
- A cancelled thread still takes a reply that was on its way, for its tokens.

The sentences here reach the model, so they are part of the stored format.
"""

from __future__ import annotations

import attrs

from treadle.execution import events as ev
from treadle.execution.fold import board, calls, requests
from treadle.execution.messages import Message
from treadle.execution.state import Ending, InvalidEvent, State, ThreadState, subtree
from treadle.execution.status import Halt, HaltReason
from treadle.execution.usage import Tally, Usage

_INCOMPLETE = {
    "length": "The answer was cut off by the model's output limit.",
    "refusal": "The model refused to answer.",
}


def require_idle(thread: ThreadState) -> None:
    if thread.ending:
        raise InvalidEvent(f"thread {thread.id!r} has ended")
    if thread.calls or thread.generation:
        raise InvalidEvent(f"thread {thread.id!r} has calls open")


def _tell(thread: ThreadState, text: str) -> None:
    thread.messages.append(Message("user", text))
    thread.answer = None


def follow_up_added(state: State, thread: ThreadState, event: ev.FollowUpAdded) -> None:
    if thread.workflow:
        raise InvalidEvent("a workflow takes no follow-up. Run it again, or send it a signal")
    if thread is not state.main or thread.ending != "completed":
        waiting = state.person_halt()
        raise InvalidEvent(
            "a follow-up needs a completed execution, and text never decides a call"
            + (f". {waiting.detail}".rstrip(".") if waiting else "")
        )
    reopen(state)
    state.messages_sent += 1
    take_input(thread, Message("user", event.text), is_new_request=True)


def reopen(state: State) -> None:
    main = state.main
    main.ending = main.result = main.output = state.final = None
    if main.board:
        main.board.reopen()


def take_input(thread: ThreadState, message: Message, *, is_new_request: bool) -> None:
    """Add what the user says: after an answer, or else to steer the work on the last request."""
    if is_new_request:
        thread.input_index, thread.steered_at, thread.has_called = len(thread.messages), (), False
    else:
        thread.steered_at += (len(thread.messages),)
    thread.messages.append(message)
    thread.answer, thread.input_checked, thread.repairs, thread.sent_back_by = None, False, 0, ()


def close_exchange(state: State) -> None:
    """The main thread's last message stands as its answer."""
    state.exchanges.append((*state.main.inputs, len(state.main.messages) - 1))


def history_added(state: State, thread: ThreadState, event: ev.HistoryAdded) -> None:
    if thread is not state.main or state.has_history or state.generations or state.generating:
        raise InvalidEvent("history comes once, before the first model call")
    earlier = event.messages
    if event.covers > len(earlier) or thread.steered_at:
        raise InvalidEvent("its summary covers messages that it lacks, or a message came first")
    state.has_history, state.last_agent = True, event.agent_id
    thread.messages = [*earlier, *thread.messages]
    thread.input_index += len(earlier)
    thread.history_length += len(earlier)
    thread.settled = len(earlier) if thread.is_conversation else 0
    thread.summary, thread.summary_covers = event.summary, event.covers
    if event.remembered:
        state.remembered = tuple(e for e in event.remembered if e.tool not in state.forgotten)
    if event.state:
        state.values = thread.values_at_results = event.state


def history_erased(state: State, thread: ThreadState, event: ev.HistoryErased) -> None:
    if thread is not state.main or not state.has_history:
        raise InvalidEvent("there is no history to erase from")


def agent_assigned(state: State, thread: ThreadState, event: ev.AgentAssigned) -> None:
    if event.call_id is None:
        if thread.agent_id is not None:
            raise InvalidEvent(f"thread {thread.id!r} already has an agent")
        thread.input_checked = False
    else:
        call = calls.find(state, thread, event.call_id, "new")
        if thread.unsettled != 1:
            raise InvalidEvent("a handover waits for the other calls of its reply")
        calls.begin(state, call, "delegated")
        calls.settle(state, call, f"Handed over to {event.agent_id}.")
    thread.agent_id, thread.has_called = event.agent_id, False


def thread_opened(state: State, event: ev.ThreadOpened) -> ThreadState:
    parent = state.threads.get(event.parent_thread_id or "")
    if parent is None:
        raise InvalidEvent(f"there is no parent thread {event.parent_thread_id!r}")
    if event.task_id is None:
        call = calls.find(state, parent, event.call_id, "new")
        calls.begin(state, call, "delegated")
    else:
        call = calls.find(state, parent, event.call_id, "delegated")
        board.task_taken(parent, event.task_id, event.thread_id)
    message = Message("user", event.input)
    if event.sees_request:
        said = [state.main.messages[index] for index in state.main.inputs]
        request = "\n\n".join(each.text for each in said)
        files = tuple(file for each in said for file in each.attachments)
        text = f"{event.input}\n\nThe user's request:\n{request}"
        message = Message("user", text, attachments=files)
    thread = ThreadState(
        event.thread_id,
        event.agent_id,
        [message],
        call,
        parent,
        parent.id,
        parent.depth + 1,
        event.task_id,
    )
    thread.takes_arguments, thread.values_at_results = event.takes_arguments, state.values
    state.threads[thread.id] = parent.children[thread.id] = thread
    return thread


def end(state: State, thread: ThreadState, ending: Ending, text: str) -> None:
    """End a sub-thread, and give `text` to its parent."""
    parent, call = thread.parent, thread.parent_call
    assert parent and call
    thread.ending = ending
    del parent.children[thread.id]
    state.ready[parent.id] = parent
    if thread.task_id is None:
        call.child = thread
        calls.settle(state, call, text, None if ending == "completed" else ending)
    else:
        succeeded = ending == "completed" and thread.stop_reason == "end"
        board.task_returned(parent, thread.task_id, succeeded, text)


def thread_completed(state: State, thread: ThreadState, event: ev.ThreadCompleted) -> None:
    require_idle(thread)
    if thread.answer is None:
        raise InvalidEvent(f"thread {thread.id!r} has no answer")
    if thread.parent is None and state.has_mail:
        raise InvalidEvent("a message is unread")
    thread.result, thread.output, thread.answer = thread.answer, event.output, None
    warning = _INCOMPLETE.get(thread.stop_reason)
    if thread.parent:
        text = f"{thread.result}\n[{warning}]" if warning else thread.result
        end(state, thread, "completed", text)
    else:
        thread.ending = "completed"
        close_exchange(state)
        state.final = Halt(HaltReason.COMPLETED, warning, warning and thread.stop_reason)
        state.driving, state.requested = False, None


def thread_failed(state: State, thread: ThreadState, event: ev.ThreadFailed) -> None:
    if thread.ending or thread.parent is None or thread.generation or thread.under_way:
        raise InvalidEvent(f"thread {thread.id!r} cannot fail now")
    calls.abandon(state, thread)
    end(state, thread, "failed", event.error)


def cancel(state: State, root: ThreadState) -> None:
    for thread in subtree(root):
        calls.abandon(state, thread)
        thread.ending, thread.children = "cancelled", {}
        if thread.board:
            thread.board.abandon()


def thread_cancelled(state: State, thread: ThreadState, event: ev.ThreadCancelled) -> None:
    if thread.ending or thread.parent is None:
        raise InvalidEvent(f"thread {thread.id!r} has ended, or is the main one")
    cancel(state, thread)
    end(state, thread, "cancelled", f"The work of {thread.agent_id} was cancelled.")
    calls.lift_halt(state, thread.parent)


def answer_returned(state: State, thread: ThreadState, event: ev.AnswerReturned) -> None:
    require_idle(thread)
    thread.repairs += 1
    _tell(thread, event.text)


def generation_started(state: State, thread: ThreadState, event: ev.GenerationStarted) -> None:
    require_idle(thread)
    if thread.workflow:
        raise InvalidEvent(f"thread {thread.id!r} runs a workflow, which calls no model")
    if thread.answer is not None or not 0 <= event.covers < len(thread.messages):
        raise InvalidEvent(f"thread {thread.id!r} has answered, or lacks the messages covered")
    if event.parts or event.rewritten is not None:
        requests.log_request(state, thread, event)
    thread.generation, thread.asked_at, thread.edition = event, event.seq, state.edition
    thread.input_checked, thread.input_halted = True, False
    state.generating[thread.id] = thread
    state.iterations += 1
    if event.tools is not None:
        state.tool_digests[event.agent_id] = event.tools


def _started(thread: ThreadState) -> ev.GenerationStarted:
    if thread.generation is None:
        raise InvalidEvent(f"thread {thread.id!r} has no model call under way")
    return thread.generation


def attempt_failed(state: State, thread: ThreadState, event: ev.AttemptFailed) -> None:
    _started(thread)


def generation_failed(state: State, thread: ThreadState, event: ev.Event) -> None:
    _started(thread)
    thread.generation = None
    del state.generating[thread.id]


def generation_lost(state: State, thread: ThreadState, event: ev.Event) -> None:
    started = _started(thread)
    _count(state, thread, (started.model, started.agent_id), Usage(unknown=1))


def _count(state: State, thread: ThreadState, key: tuple[str, str], usage: Usage) -> None:
    thread.generation = None
    del state.generating[thread.id]
    tally = thread.tallies.get(key)
    if tally is None:
        tally = thread.tallies[key] = Tally()
    tally.add(usage)
    state.spent_tokens += (
        usage.input + usage.output + usage.estimated_input + usage.estimated_output
    )
    state.spent_cost += (usage.cost or 0.0) + usage.estimated_cost


def generation_completed(state: State, thread: ThreadState, event: ev.GenerationCompleted) -> None:
    started = _started(thread)
    calls.require_new_ids(state, event.tool_calls)
    _count(state, thread, (event.model, started.agent_id), event.usage)
    state.generations += 1
    if thread.ending:
        return
    if started.purpose == "turn":
        _take_turn(state, thread, event)
    elif started.purpose == "routing":
        thread.routed = event
    else:
        thread.summarised_at = len(thread.messages)
        if event.text and event.stop_reason != "refusal":
            thread.summary, thread.summary_covers = event.text, started.covers


def _take_turn(state: State, thread: ThreadState, event: ev.GenerationCompleted) -> None:
    message_id, requests = f"m{event.seq}", event.tool_calls
    thread.messages.append(
        Message("assistant", event.text, requests, None, False, message_id, (), event.blocks)
    )
    thread.turns[thread.agent_id] = thread.turns.get(thread.agent_id, 0) + 1
    thread.stop_reason = event.stop_reason
    if not requests:
        thread.answer, thread.answer_checked, thread.answered_at = event.text, False, event.seq
        return
    calls.open_all(state, thread, requests, message_id)


def checks_decided(state: State, thread: ThreadState, event: ev.ChecksDecided) -> None:
    reason = (event.verdicts[-1].reason if event.verdicts else None) or "no reason was given"
    if event.stage in ("before_tool", "after_tool"):
        calls.call_checked(state, thread, event, reason)
        return
    require_idle(thread)
    replaces = event.action == "replace" and event.stage != "before_model"
    if (event.stage == "answer") != (thread.answer is not None):
        raise InvalidEvent(f"thread {thread.id!r} is not at its {event.stage} checks")
    if replaces and not isinstance(event.value, str):
        raise InvalidEvent("an input or an answer is replaced by text")
    if event.stage == "input":
        thread.input_halted = event.action == "halt"
    if event.action == "halt":
        return
    if replaces:
        index = thread.inputs[-1] if event.stage == "input" else -1
        thread.messages = list(thread.messages)
        thread.messages[index] = attrs.evolve(thread.messages[index], text=event.value, blocks=())
    if event.stage == "input":
        thread.input_checked = True
    elif event.stage == "answer":
        thread.answer, thread.answer_checked = thread.messages[-1].text, True
        if event.action == "send_back":
            thread.sent_back_by += tuple(verdict.check for verdict in event.verdicts[-1:])
    if event.action == "send_back":
        words = "refused your answer" if event.stage == "answer" else "says"
        _tell(thread, f"A check {words}: {reason}")
