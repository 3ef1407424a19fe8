"""An execution as one JSON-ready dict, for callers with their own storage."""

from __future__ import annotations

from collections.abc import Mapping

from treadle.errors import UnreadableLogError
from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.data.values import Json
from treadle.execution.formats import codec
from treadle.execution.state import State


def _derived(state: State) -> dict[str, Json]:
    halt = state.halt
    return {
        "id": state.created.id,
        "status": state.status.value,
        "halt_reason": halt.reason.value if halt else None,
        "stats": {"generations": state.generations, "delegations": len(state.threads) - 1},
        "event_count": len(state.events),
    }


def write(state: State, saved: int, active_thread_id: str) -> dict[str, Json]:
    threads = {
        thread.id: {
            "id": thread.id,
            "agent_id": thread.agent_id,
            "parent_thread_id": thread.parent_id,
            "parent_tool_call_id": thread.parent_call.id if thread.parent_call else None,
            "events": [codec.event_to_dict(event) for event in thread.events],
        }
        for thread in state.threads.values()
    }
    return {
        "version": ev.FORMAT_VERSION,
        **_derived(state),
        "active_thread_id": active_thread_id,
        "modified": saved < len(state.events),
        "saved": saved,
        "threads": threads,
    }


def read(definition: Mapping[str, Json]) -> tuple[State, int]:
    """The state, and how much of it was saved. Raises `UnreadableLogError`."""
    if not isinstance(definition, Mapping):
        raise UnreadableLogError(
            f"A definition is a dict, not {type(definition).__name__}. Parse JSON text first."
        )
    task_id = definition["id"] if isinstance(definition.get("id"), str) else None
    try:
        return _read(definition)
    except UnreadableLogError as error:
        raise UnreadableLogError(f"The definition is invalid. {error}", task_id) from None


def _read(definition: Mapping[str, Json]) -> tuple[State, int]:
    codec.check_version(definition.get("version"))
    threads = definition.get("threads")
    if not isinstance(threads, dict) or not all(
        isinstance(thread, dict) and isinstance(thread.get("events"), list)
        for thread in threads.values()
    ):
        raise UnreadableLogError("Its 'threads' must map each id to a thread with its 'events'.")
    events = [codec.event_from_dict(data) for each in threads.values() for data in each["events"]]
    if len(events) != definition.get("event_count"):
        raise UnreadableLogError(
            f"It holds {len(events)} of {definition.get('event_count')} events: "
            "a thread or an event is missing or doubled. Restore it from a whole copy."
        )
    state = fold.replay(sorted(events, key=lambda event: event.seq))
    saved, active = definition.get("saved"), definition.get("active_thread_id")
    wrong = [key for key, value in _derived(state).items() if definition.get(key) != value]
    if threads.keys() != state.threads.keys():
        wrong.append("threads")
    if not isinstance(active, str) or active not in threads:
        wrong.append("active_thread_id")
    if wrong or type(saved) is not int or not 0 <= saved <= len(events):
        raise UnreadableLogError(f"Its {(wrong or ['saved'])[0]!r} does not match its events.")
    return state, saved
