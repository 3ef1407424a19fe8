"""Files of this format, which every later version must open, read alike and resume."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import get_args

import anyio
import attrs
import pytest

from tests.golden import halted, shared
from tests.golden.pins import pinned
from tests.golden.team import engine, finish
from treadle import Event, TaskExecution, open_store, read_jsonl, to_jsonl
from treadle.execution import events
from treadle.stores.sqlite import schema as sqlite_schema
from treadle.testing import assert_replays

HERE = Path(__file__).parent
LOGS = sorted((HERE / "logs").glob("*.jsonl"))
every_log = pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)


def pins_of(path):
    return json.loads(path.with_suffix(".json").read_bytes())


@every_log
def test_it_reads_as_pinned_and_exports_byte_for_byte(path):
    execution = read_jsonl(path).execution
    assert pinned(execution) == pins_of(path)
    assert to_jsonl(execution).encode() == path.read_bytes()
    again = TaskExecution.from_definition(json.loads(json.dumps(execution.definition)))
    assert to_jsonl(again).encode() == path.read_bytes()


@every_log
def test_it_verifies_against_the_agents_that_wrote_it(path):
    execution = read_jsonl(path).execution
    drives = [event.seq for event in execution.events if event.type == "ExecutionResumed"]
    if path.stem == "erased":
        assert anyio.run(engine().verify, execution).divergence.kind == "erased"
    else:
        assert_replays(engine(), execution, after=drives[1] if path.stem == "deploy" else 0)


@every_log
def test_it_resumes_from_every_event(path):
    whole = read_jsonl(path).execution
    team = engine(":memory:" if whole.session_id else None)

    async def resume_each():
        for event in whole.events:
            execution = await finish(team, whole.at(event.seq))
            is_cut_short = whole.rehearsal_of and event.seq < len(whole.events)
            expected = (
                "cancelled" if event.type == "ExecutionCancelled" or is_cut_short else "completed"
            )
            assert execution.halt_reason == expected, (event, execution.halt_detail)
            if team.store and team.store.find(whole.address):
                team.store.delete(whole.address)

    with team:
        anyio.run(resume_each)


def _classes(kind):
    """`kind` and the attrs classes that it is made of."""
    if attrs.has(kind):
        yield kind
    parts = [f.type for f in attrs.fields(attrs.resolve_types(kind))] if attrs.has(kind) else ()
    for part in parts or get_args(kind):
        yield from _classes(part)


def _fields_set(value):
    if isinstance(value, tuple):
        for item in value:
            yield from _fields_set(item)
    elif attrs.has(type(value)):
        for field in attrs.fields(type(value)):
            held, default = getattr(value, field.name), field.default
            if (
                type(value).__name__ == "Limits"
                or held != getattr(default, "factory", lambda d=default: d)()
            ):
                yield f"{type(value).__name__}.{field.name}"
                yield from _fields_set(held)


def event_fields():
    kinds = [k for k in vars(events).values() if isinstance(k, type) and issubclass(k, Event)]
    bases = Event, events.Decision, events.Fact, events.Plan
    classes = {each for kind in kinds if kind not in bases for each in _classes(kind)}
    return {(each.__name__, field.name) for each in classes for field in attrs.fields(each)}


def test_every_event_type_and_field_has_a_golden_line():
    logged = tuple(event for path in LOGS for event in read_jsonl(path).execution.events)
    wanted = {f"{kind}.{field}" for kind, field in event_fields()}
    never_logged = {"BoardTask.description", "BoardTask.notes"}  # snapshots leave them out
    assert wanted - set(_fields_set(logged)) == never_logged


@pytest.fixture
def store(tmp_path):
    with open_store(shutil.copy(HERE / "store-1.db", tmp_path)) as store:
        yield store


def test_the_database_reads_as_pinned(store):
    rows = store.list()
    assert [(row.id, row.halt_reason) for row in rows] == [
        ("completed", "completed"),
        ("in-doubt", "outcome_unknown"),
        ("halted", "approval_required"),
    ]
    assert {row.id: pinned(store.load(row.id)) for row in rows} == pins_of(HERE / "store-1.db")
    for row in rows:
        assert to_jsonl(store.load(row.id)) == "".join(f"{line}\n" for line in store.read(row.id))
    assert [row.id for row in store.list(session_id="s1", metadata={"tenant": 7})] == ["halted"]
    assert list(store.open_calls()) == [
        *store.load("halted").tool_calls_with_pending_approvals,
        *store.load("in-doubt").tool_calls_in_doubt,
    ]


def test_the_database_resumes(store):
    team = engine(store)
    results = [anyio.run(finish, team, store.load(row.id)).result for row in store.list()]
    assert results == ["Done.", "Charged.", "Refunded."]
    assert len(store.list(status="completed")) == 3
    assert list(store.open_calls()) == []


def test_a_version_2_database_goes_on(tmp_path):
    with open_store(shutil.copy(HERE / "store-2.db", tmp_path)) as store:
        shared.check(store, pins_of(HERE / "store-2.db"))


@pytest.mark.parametrize("name", ["halted-2.db", "halted-7.db"])
def test_the_halted_work_of_a_released_database_is_finished(name, tmp_path):
    with open_store(shutil.copy(HERE / name, tmp_path)) as store:
        halted.check(store, pins_of(HERE / name))


def tables_of(path):
    with closing(sqlite3.connect(path)) as db:
        made = dict(db.execute("SELECT name, sql FROM sqlite_master"))
        return made, db.execute("PRAGMA user_version").fetchall()


@pytest.mark.parametrize(
    ("last", "name"), [(1, "store-1.db"), (2, "halted-2.db"), (7, "halted-7.db")]
)
def test_the_released_steps_make_the_tables_that_they_made(last, name, tmp_path, monkeypatch):
    """If this fails: undo the edit, and make the change in a new step."""
    released = {number: sqlite_schema.STEPS[number] for number in range(1, last + 1)}
    monkeypatch.setattr(sqlite_schema, "STEPS", released)
    monkeypatch.setattr("treadle.stores.sqlite.store.fill_blanks", lambda store: None)
    open_store(new := tmp_path / "new.db").close()
    assert tables_of(new) == tables_of(shutil.copy(HERE / name, tmp_path))


def test_the_format_page_lists_every_event_and_field():
    page = (HERE.parent.parent / "docs" / "reference" / "log-format.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", page, re.MULTILINE))
    common = {field.name for field in attrs.fields(Event)}
    missing = {
        (kind, field)
        for kind, field in event_fields()
        if kind not in rows or not (field in common or f"`{field}`" in rows[kind])
    }
    assert {kind for kind, _ in missing} == {"UnknownEvent"}  # it has a paragraph instead
