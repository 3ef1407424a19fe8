"""A search as SQL, over executions `e`, their entries `s`, mentions `m` and waiting calls `c`.

It must say what the methods of `Search` say. Whatever the user gave is a parameter.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from treadle.stores.batches import INBOX_KINDS
from treadle.stores.searching.entries import NO_TOOL
from treadle.stores.searching.search import Search, fields_for


class Clause(NamedTuple):
    """Each `{}` in `sql` stands for one of `values`."""

    sql: str
    values: tuple[object, ...] = ()

    def within(self, outer: str) -> Clause:
        """`outer`, with this clause in the place of its three dots."""
        return Clause(outer.replace("...", self.sql), self.values)


@attrs.frozen
class Clauses:
    """Writes the clauses of one search. `position` is the SQL function that finds a substring."""

    search: Search
    tenant: str | None
    position: str

    def for_executions(self) -> list[Clause]:
        search, clauses = self.search, []
        if search.agent_id:
            # A handover changes the agent, so it is read from the summary. That is matched as text
            # because it may be damaged, and only up to the metadata, which may have the same key.
            end = f"""{self.position}(e.summary || '"metadata":', '"metadata":')"""
            key = f'"agent_id":{json.dumps(search.agent_id)}'
            clauses.append(Clause(f"{self.position}(e.summary, {{}}) BETWEEN 1 AND {end}", (key,)))
        if search.rehearsal_of:
            copies = self._of_tenant("s", [Clause("s.rehearsal_of = {}", (search.rehearsal_of,))])
            clauses.append(
                copies.within("e.n IN (SELECT execution FROM treadle_search s WHERE ...)")
            )
        if search.asks_for_a_call:
            kind = _any(Clause("c.kind = {}", (each,)) for each in search.kinds or INBOX_KINDS)
            either = [self._has_call("e.n", [kind, *self._facets(with_agent=False)])]
            if search.past_tool:
                either.append(_has_mention("e.n", [Clause("m.tool = {}", (search.past_tool,))]))
            clauses.append(_any(either))
        words = [self._execution_has(word) for word in search.words]
        return clauses + self._has_entry([*self._times("s.created_at"), *words])

    def for_calls(self) -> list[Clause]:
        words = [self._call_has(word) for word in self.search.words]
        return [*self._times("c.since"), *self._facets(with_agent=True), *self._has_entry(words)]

    def _execution_has(self, word: str) -> Clause:
        waiting = self._has_call("s.execution", [self._has("c", word)])
        mentioned = _has_mention("s.execution", [self._has("m", word)])
        return _any([self._has("s", word), waiting, mentioned])

    def _call_has(self, word: str) -> Clause:
        """The user's messages count, and the execution's other calls do not."""
        said = _has_mention("s.execution", [Clause(f"m.tool = '{NO_TOOL}'"), self._has("m", word)])
        return _any([self._has("c", word), self._has("s", word), said])

    def _has(self, table: str, word: str) -> Clause:
        return _any(self._contains(f"{table}.{field}", word) for field in fields_for(word))

    def _contains(self, column: str, text: str) -> Clause:
        return Clause(f"{self.position}({column}, {{}}) > 0", (text,))

    def _facets(self, *, with_agent: bool) -> list[Clause]:
        clauses = [
            _any(self._contains("c.facets", each) for each in either)
            for either in self.search.needed_facets(with_agent=with_agent)
        ]
        if barring := self.search.barring_facet:
            clauses.append(self._contains("c.facets", barring).within("NOT ..."))
        return clauses

    def _times(self, column: str) -> list[Clause]:
        bounds = {">=": self.search.since, "<": self.search.until}
        return [Clause(f"{column} {op} {{}}", (t,)) for op, t in bounds.items() if t is not None]

    def _has_call(self, number: str, tests: list[Clause]) -> Clause:
        outer = f"{number} IN (SELECT execution FROM treadle_calls c WHERE ...)"
        return self._of_tenant("c", tests).within(outer)

    def _has_entry(self, tests: list[Clause]) -> list[Clause]:
        outer = "EXISTS (SELECT 1 FROM treadle_search s WHERE s.execution = e.n AND ...)"
        return [self._of_tenant("s", tests).within(outer)] if tests else []

    def _of_tenant(self, table: str, tests: list[Clause]) -> Clause:
        """Each table is narrowed for itself, so that no plan reads other tenants' rows."""
        own = [Clause(f"{table}.tenant = {{}}", (self.tenant,))] if self.tenant else []
        return _joined(" AND ", [*own, *tests])


def _has_mention(number: str, tests: list[Clause]) -> Clause:
    outer = f"EXISTS (SELECT 1 FROM treadle_mentions m WHERE m.execution = {number} AND ...)"
    return _joined(" AND ", tests).within(outer)


def _any(clauses: Iterable[Clause]) -> Clause:
    return _joined(" OR ", list(clauses))


def _joined(operator: str, clauses: list[Clause]) -> Clause:
    values = tuple(value for clause in clauses for value in clause.values)
    return Clause(f"({operator.join(clause.sql for clause in clauses)})", values)
