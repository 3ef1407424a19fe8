"""Takes erased tasks out of the logs of the tasks that came after them.

- A history does not say which task each exchange came from, so exchanges are known by what was
  said in them. That also finds them in old logs, in forks, and behind tasks that were pruned.
- Nobody can tell what a summary or a changed value of `state` was made from, so those go whole.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from treadle.execution import events as ev
from treadle.execution import fold
from treadle.execution.data.deferred import evolve, held
from treadle.execution.messages import Message
from treadle.stores.large.packing import continued
from treadle.stores.large.values import Conversation

UNANSWERED = "[This request"
"""Begins the reply that a history makes up for a task which gave none."""


class Traces:
    """What a session's erased tasks have left. It must be shown the session's logs oldest first."""

    def __init__(self) -> None:
        self._said: set[object] = set()
        self._keys: set[str] = set()
        self._is_unknown = False
        self._cleaned: dict[str, tuple[Conversation | None, bool]] = {}  # by the hash of each link

    def add(self, events: Sequence[ev.Event]) -> None:
        """Note what this log, which is to be erased, may have passed on to later tasks."""
        main = fold.replay(events).main
        if history := history_in(events):
            self._clean(_chain_of(history))  # these came before it, however alike they are
        self._said.update(map(_signature, main.messages[main.history_length :]))
        self._keys.update(key for e in events if type(e) is ev.StateChanged for key in e.changed)

    def add_unreadable(self) -> None:
        """A damaged log is erased, so anything that later tasks inherited may be from it."""
        self._is_unknown = True

    def removed_from(self, events: Sequence[ev.Event]) -> list[ev.Event] | None:
        """The log without them, or `None` if it has none."""
        if not (history := history_in(events)) or not (self._said or self._is_unknown):
            return None
        chain, has_changed = self._clean(_chain_of(history))
        keys = {key for key in history.state if self._is_unknown or key in self._keys}
        if not (has_changed or keys or history.summary):
            return None
        state = {key: value for key, value in history.state.items() if key not in keys}
        cleaned = evolve(history, messages=chain or (), state=state, summary=None, covers=0)
        mark = ev.HistoryErased(len(events) + 1, time.time(), ev.MAIN_THREAD_ID, None)
        return [*(cleaned if e is history else _without_derived(e, keys) for e in events), mark]

    def _clean(self, chain: Conversation | None) -> tuple[Conversation | None, bool]:
        """The history without the erased exchanges, and whether it had any.

        Each link is looked at once, however many histories have it.
        """
        unseen, cleaned, has_changed = [], None, False
        for link in chain.links() if chain else ():
            if known := self._cleaned.get(link.value.hash):
                cleaned, has_changed = known
                break
            unseen.append(link)
        for link in reversed(unseen):
            if self._is_erased(link.last):
                has_changed = True
            else:
                cleaned = continued(cleaned, link.last) if has_changed else link
            self._cleaned[link.value.hash] = cleaned, has_changed
        return cleaned, has_changed

    def _is_erased(self, exchange: Sequence[Message]) -> bool:
        """A history may shorten or make up the results of calls, so those are not compared."""
        return self._is_unknown or all(
            _signature(message) in self._said
            or message.role == "tool"
            or (message.role == "assistant" and message.text.startswith(UNANSWERED))
            for message in exchange
        )


def history_in(events: Sequence[ev.Event]) -> ev.HistoryAdded | None:
    return next((event for event in events if type(event) is ev.HistoryAdded), None)


def _chain_of(history: ev.HistoryAdded) -> Conversation | None:
    messages: Any = held(history, "messages")
    return messages if isinstance(messages, Conversation) else continued(None, messages)


def _signature(message: Message) -> object:
    return message.role, message.text, tuple(call.name for call in message.tool_calls)


def _without_derived(event: ev.Event, keys: set[str]) -> ev.Event:
    """A summary with no text counts as one that failed, so the next drive makes another."""
    if type(event) is ev.StateChanged:
        return evolve(event, changed={k: v for k, v in event.changed.items() if k not in keys})
    if type(event) is ev.GenerationStarted:  # instructions may be made from state, and so quote it
        parts = (ev.RequestPart(p.name, "") if p.name == "instructions" else p for p in event.parts)
        event = evolve(event, parts=tuple(parts), rewritten=None)
    if event.parent_thread_id is None and getattr(event, "purpose", None) == "summary":
        if type(event) is ev.GenerationStarted:
            return evolve(event, covers=0)
        if type(event) is ev.GenerationCompleted:
            return evolve(event, text="", blocks=())
    return event
