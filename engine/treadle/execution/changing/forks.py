"""Makes the state of a fork. `fold/lifecycle.py` says what the fork's own event does to it."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.changing import merge
from treadle.execution.changing.creation import first_event_of_fork
from treadle.execution.state import Call, State


def fork_of(parent: State, copied: Sequence[ev.Event], id: object) -> State:
    """A new execution that begins with `copied`, which are the first events of `parent`."""
    created = parent.created
    state = fold.replay([first_event_of_fork(created, id), *copied[1:]])
    calls = [call for thread in state.open_threads() for call in thread.calls]
    renamed = {
        call.id: merge.new_call_id(number)
        for number, call in enumerate(filter(_is_asked_again, calls), len(state.calls) + 1)
    }
    # If these events were themselves inherited, their calls ran under an ancestor's key.
    later = parent.events[len(copied) :]
    keys = (event.parent_key for event in later if isinstance(event, ev.ExecutionForked))
    key = next(keys, created.key)
    fold.record(state, state.main, ev.ExecutionForked, created.id, key, renamed, created.session_id)
    return state


def _is_asked_again(call: Call) -> bool:
    """Whether it waits for approval, or has one that it has not used, and has never started."""
    was_asked = bool(call.schema)
    return not call.attempts and (call.stage == "approval" or (call.stage == "new" and was_asked))
