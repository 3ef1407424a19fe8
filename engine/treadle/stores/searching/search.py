"""A checked search, and what it means."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from treadle.errors import TaskExecutionError
from treadle.execution.data.addresses import is_name
from treadle.execution.policies import Approver
from treadle.stores.searching.entries import CallEntry, Entry, MentionEntry, facet
from treadle.stores.searching.words import words_in

LONGEST_QUERY, MOST_WORDS = 500, 20
SHORTEST_OF_ID = 8
"""A shorter word is not looked for in random ids."""


@attrs.frozen
class Search:
    """The filters that only the built-in stores know of. `Lists` applies them for the others.

    `agent_id`, `since` and `until` are about whatever is listed. `tool`, `kinds` and `approver`
    are about a call, and keep an execution if one of its waiting calls passes them all. A `tool`
    alone also keeps one in which a call of that tool has ever waited on a person.
    """

    words: tuple[str, ...] = ()
    agent_id: str | None = None
    since: float | None = None
    until: float | None = None
    rehearsal_of: str | None = None
    tool: str | None = None
    kinds: tuple[str, ...] = ()
    approver: Approver | None = None

    @property
    def asks_for_a_call(self) -> bool:
        return bool(self.tool or self.kinds or self.approver)

    @property
    def past_tool(self) -> str | None:
        """The `tool` of the mentions that can stand in for a waiting call."""
        asks_what_waits_now = self.kinds or self.approver
        return facet("tool", self.tool) if self.tool and not asks_what_waits_now else None

    def needed_facets(self, *, with_agent: bool) -> list[list[str]]:
        """A call must have at least one facet from each of these lists."""
        needed = [[facet("tool", self.tool)]] if self.tool else []
        if self.agent_id and with_agent:
            needed.append([facet("agent", self.agent_id)])
        if self.approver:
            needed.append([facet("role", role) for role in (None, *self.approver.roles)])
        return needed

    @property
    def barring_facet(self) -> str | None:
        return facet("barred", self.approver.name) if self.approver else None

    def passes(self, call: CallEntry, *, with_agent: bool) -> bool:
        if self.barring_facet and self.barring_facet in call.facets:
            return False
        needed = self.needed_facets(with_agent=with_agent)
        return all(any(each in call.facets for each in either) for either in needed)

    def covers(self, time: float) -> bool:
        is_late_enough = self.since is None or time >= self.since
        return is_late_enough and (self.until is None or time < self.until)

    def is_found_in(self, entries: Sequence[Entry | CallEntry | MentionEntry]) -> bool:
        return all(
            any(word in getattr(entry, field) for entry in entries for field in fields_for(word))
            for word in self.words
        )


def fields_for(word: str) -> tuple[str, ...]:
    return ("words", "ids") if len(word) >= SHORTEST_OF_ID else ("words",)


def checked_words(q: object) -> tuple[str, ...]:
    if q is None:
        return ()
    if not isinstance(q, str):
        raise TaskExecutionError(f"q must be text, not {repr(q)[:80]}.")
    if len(q) > LONGEST_QUERY or len(words := words_in(q)) > MOST_WORDS:
        raise TaskExecutionError(
            f"A search may have at most {LONGEST_QUERY} characters and {MOST_WORDS} words."
        )
    return tuple(words)


def checked_name(value: str | None, what: str) -> str | None:
    if value is not None and not is_name(value):
        raise TaskExecutionError(f"{what} must be a name, not {repr(value)[:80]}.")
    return value


def checked_approver(given: object) -> Approver | None:
    match given:
        case None:
            return None
        case (str() | None as name, Iterable() as roles) if not isinstance(roles, str):
            if all(map(is_name, roles := tuple(roles))):
                return Approver(name, roles)
    raise TaskExecutionError(
        f"decidable_by must be a name and a list of roles, not {repr(given)[:80]}."
    )
