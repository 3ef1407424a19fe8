"""What a search looks at. The fields are the columns that the SQL stores keep."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from treadle.errors import UnreadableLogError
from treadle.execution import fold
from treadle.execution.data.values import Json
from treadle.execution.events import Event, ExecutionCreated
from treadle.execution.formats import codec
from treadle.execution.reading.readings import INPUT_IN_SUMMARY
from treadle.execution.snapshots import ExecutionSummary, OpenCall
from treadle.execution.state import Mention
from treadle.stores.batches import Batch, items_of, mentions_after
from treadle.stores.searching.words import indexed, texts_in, words_in

_RANDOM_ID = re.compile("[0-9a-f-]{16}")
NO_TOOL = ""


class Entry(NamedTuple):
    """The entry of an execution. Nothing in it changes after the first event.

    `ids` are the random ones. They are kept apart, since they hold most short numbers by chance.
    """

    words: str
    ids: str
    created_at: float
    rehearsal_of: str | None


class CallEntry(NamedTuple):
    """The entry of a waiting call. `facets` has a `facet` for each thing that filters ask about."""

    words: str
    ids: str
    since: float
    facets: str


class MentionEntry(NamedTuple):
    """The entry of a `Mention`. `tool` is a `facet`, or `NO_TOOL` for a message."""

    words: str
    ids: str
    tool: str
    seq: int


class LogEntries(NamedTuple):
    """The entries of an execution that outlast its waiting calls."""

    own: Entry
    mentions: Sequence[MentionEntry] = ()


def facet(name: str, value: str | None) -> str:
    """A fact about a call, as a line. JSON has no bare line break, so none is inside another."""
    return f"\n{name}={json.dumps(value)}\n"


def entry_of(row: ExecutionSummary, first_event: Callable[[], Event | None]) -> Entry:
    """The event is asked for only if the row may have cut the input short."""
    text = row.input
    if len(text) >= INPUT_IN_SUMMARY:
        with suppress(UnreadableLogError):
            if isinstance(created := first_event(), ExecutionCreated):
                text = created.input.text
    ids = words_in(f"{row.id} {row.session_id or ''}")
    random = [id for id in ids if _RANDOM_ID.search(id)]
    words = " ".join([*(id for id in ids if id not in random), indexed([text])])
    return Entry(words, " ".join(random), row.created_at, row.rehearsal_of)


def new_entry(batch: Batch) -> Entry | None:
    """Only a batch that creates an execution has one."""
    if batch.after or not batch.summary or not (items := items_of(batch)):
        return None
    first = items[0]
    return entry_of(
        batch.summary, lambda: codec.from_line(first) if isinstance(first, str) else first
    )


def entries_in(row: ExecutionSummary, read: Callable[[], Sequence[Event]]) -> LogEntries:
    """Worked out from the whole log, or from the row alone if the log cannot be read."""
    with suppress(UnreadableLogError):
        if events := read():
            mentions = mentions_after(fold.replay(events), 0)
            return LogEntries(entry_of(row, lambda: events[0]), mention_entries(mentions))
    return LogEntries(entry_of(row, lambda: None))


def mention_entries(mentions: Iterable[Mention]) -> list[MentionEntry]:
    """An edit can mention a call twice in one event, and then the later one stands."""
    entries = {}
    for each in mentions:
        tool = facet("tool", each.tool) if each.tool else NO_TOOL
        entry = MentionEntry(*_texts_of(each.tool, each.value, each.call_id), tool, each.seq)
        entries[each.seq, each.call_id] = entry
    return list(entries.values())


def call_entry(call: OpenCall) -> CallEntry:
    policy = call.policy
    barred = [*policy.exclude, *call.approved_by]
    facets = [facet("tool", call.name), facet("agent", call.agent_id), facet("role", policy.role)]
    facets += [facet("barred", name) for name in barred]
    if policy.count > 1 or policy.exclude:
        facets.append(facet("barred", None))  # its approvers must give their names
    return CallEntry(*_texts_of(call.name, call.arguments, call.id), call.since, "".join(facets))


def _texts_of(tool: str, arguments: Json, call_id: str) -> tuple[str, str]:
    """The `words` and the `ids` of a call."""
    return indexed([tool, *texts_in(arguments)]), " ".join(words_in(call_id))
