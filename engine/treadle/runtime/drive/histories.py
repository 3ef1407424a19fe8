"""Makes a task's history out of the earlier tasks of its session.

- A task that has its own history passes it on, so each task adds only what the last one did.
- Nothing is shown that a check has halted or has yet to see, or that a provider turned down.
- A task that ended unanswered is shown if it had started a call, so that no effect is hidden.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import attrs

from treadle.execution import events as ev
from treadle.execution.data.deferred import held
from treadle.execution.data.values import MAX_VALUE_BYTES, excerpt
from treadle.execution.fold import threads
from treadle.execution.messages import Message
from treadle.execution.reading import effects
from treadle.execution.state import State
from treadle.execution.status import HaltReason
from treadle.runtime.plan.step import SessionHistory
from treadle.stores.erasing.traces import UNANSWERED
from treadle.stores.large.packing import continued
from treadle.stores.large.values import Conversation

Refusal = Literal["check", "provider"] | None

_WITHHELD = "[Left out, because the request that held this result was turned down.]"


def is_shown(state: State) -> bool:
    return bool(state.exchanges) or any(type(event) is ev.CallStarted for event in state.events)


def holds_all_before(state: State, created: ev.ExecutionCreated) -> bool:
    """Whether this earlier task has the kind of history that the new one wants."""
    return state.has_history and state.created.continues == created.continues


def history_of(tasks: Sequence[State], created: ev.ExecutionCreated) -> SessionHistory:
    """`tasks` go back to one that holds all before it, oldest first. Their states are used up."""
    earlier = list(filter(is_shown, tasks))
    first = earlier[0] if earlier and holds_all_before(earlier[0], created) else None
    chain = _chain_of(first) if first else None
    for state in earlier:
        chain = continued(chain, _messages_of(state, created.continues))
    fitted: Any
    fitted, dropped = _fitted(chain)
    history = SessionHistory(fitted or ())
    if created.continues and earlier:
        agents = (s.main.agent_id for s in reversed(earlier) if not s.main.workflow)
        history.agent_id = next(agents, None) or earlier[0].last_agent
        history.state = {key: value for state in earlier for key, value in state.values.items()}
        if first and first.main.summary:
            history.summary = first.main.summary
            history.covers = max(first.main.summary_covers - dropped, 0)
    for task in tasks if created.continues else ():
        kept = (each for each in history.remembered if each.tool not in task.forgotten)
        history.remembered = tuple(dict.fromkeys([*kept, *task.remembered]))
    return history


def _chain_of(state: State) -> Conversation | None:
    history = next(held(e, "messages") for e in state.events if isinstance(e, ev.HistoryAdded))
    return history if isinstance(history, Conversation) else continued(None, history)


def _messages_of(state: State, with_work: bool) -> list[Message]:
    main, is_answered = state.main, state.main.ending == "completed"
    if not main.ending:  # it has failed, and may have calls open, each of which needs a result
        threads.cancel(state, main)
    refusal = None if is_answered else _refusal(state)
    if with_work and not main.workflow:
        messages = [attrs.evolve(m, id=None) if m.id else m for m in _cleared(state, refusal)]
    else:
        messages = list(_said_in(state, refusal))
    if is_answered or (messages and messages[-1].role == "assistant"):
        return messages
    return [*messages, Message("assistant", _what_became_of(state, refusal))]


def _refusal(state: State) -> Refusal:
    """Who turned down the task's last request. They would do so again in every later task."""
    for event in reversed(state.events):
        if type(event) is ev.GenerationCompleted and event.parent_thread_id is None:
            break
        if type(event) is ev.ChecksDecided and event.stage == "before_model":
            if event.action == "halt":
                return "check"
        elif type(event) is ev.ExecutionHalted and (
            event.cause == "invalid_request" or event.reason is HaltReason.CONTEXT_OVERFLOW
        ):
            return "provider"
    return None


def _cleared(state: State, refusal: Refusal) -> list[Message]:
    """The task's own messages, without those at its end that were unchecked or turned down."""
    main = state.main
    if refusal and main.answer is None:
        seen = effects.last_reply(main) + 1
        results = (m for m in main.messages[seen:] if m.role == "tool")
        withheld = (attrs.evolve(m, text=_WITHHELD, attachments=()) for m in results)
        return [*main.messages[main.history_length : seen], *withheld]
    is_unchecked = not main.input_checked if main.answer is None else not main.answer_checked
    return main.messages[main.history_length : -1 if is_unchecked else None]


def _said_in(state: State, refusal: Refusal) -> Iterator[Message]:
    """What the user said and was told, without the work in between."""
    main = state.main
    for *asked, answered in state.exchanges:
        yield from (main.messages[index] for index in asked)
        yield Message("assistant", main.messages[answered].text)
    if not state.exchanges or state.exchanges[-1][-1] < main.input_index:
        end = effects.last_reply(main) if refusal else len(main.messages)
        checked = main.inputs if main.input_checked else main.inputs[:-1]
        yield from (main.messages[index] for index in checked if index < end)


def _what_became_of(state: State, refusal: Refusal) -> str:
    is_cancelled = any(type(event) is ev.ExecutionCancelled for event in state.events)
    ran = effects.report(state, state.threads.values(), only_seen=refusal == "check")
    how = "was cancelled" if is_cancelled else "failed"
    calls = f"These calls had run in this task:\n{ran}" if ran else "No tool had run."
    return f"{UNANSWERED} {how} before it was answered. {calls}]"


def _fitted(chain: Conversation | None) -> tuple[Conversation | None, int]:
    """What fits in one event, and how many of the oldest messages have gone to make it so."""
    dropped = 0
    while chain and chain.length > MAX_VALUE_BYTES:
        exchanges = [link.last for link in chain.links()][::-1]
        if len(exchanges) == 1:
            shorter = continued(None, _shortened(exchanges[0]))
            if shorter and shorter.length <= MAX_VALUE_BYTES:
                return shorter, dropped
        gone = max(len(exchanges) // 2, 1)
        dropped += sum(map(len, exchanges[:gone]))
        chain = continued(None, [message for exchange in exchanges[gone:] for message in exchange])
    return chain, dropped


def _shortened(exchange: Sequence[Message]) -> list[Message]:
    """With excerpts of the tools' results, and none of their files."""
    room = max(MAX_VALUE_BYTES // 16 // len(exchange), 100)
    return [
        attrs.evolve(m, text=excerpt(m.text, room), attachments=()) if m.role == "tool" else m
        for m in exchange
    ]
