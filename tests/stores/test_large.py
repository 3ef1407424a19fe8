"""Large values on SQLite, and in stores that are built on it."""

import asyncio
import functools

import attrs
import pytest

from tests.stores import conftest, large
from treadle import Agent, Engine, Reply, StoreError, ToolContext, ToolRequest, open_store, to_jsonl
from treadle.runtime.drive import async_store, recent
from treadle.stores import SQLiteStore
from treadle.stores.sqlite import schema as sqlite_schema
from treadle.testing import ScriptedModel
from treadle.testing.conformance.large import BYTES, PDF, rendered, renderer


class TestLargeValues(large.LargeValues):
    @pytest.fixture
    def location(self, path):
        return path

    @pytest.fixture
    def sql(self, path):
        return functools.partial(conftest.sql, path)

    @pytest.fixture
    def schema(self):
        return sqlite_schema


class Reversing(SQLiteStore):
    """Stands for a subclass that encrypts its lines."""

    def append(self, batches):
        return super().append([attrs.evolve(b, lines=[x[::-1] for x in b.lines]) for b in batches])

    def read(self, id, after=0):
        return [line[::-1] for line in super().read(id, after)]


def test_a_subclass_that_changes_lines_sees_them_all_and_whole(path):
    with Reversing(path) as store:
        store.save(execution := rendered())
        assert to_jsonl(store.load("a")) == to_jsonl(execution)
        assert len(large.chat(store, "abc")[-1].threads["__main__"].messages) == 6


def test_what_such_a_subclass_hides_is_not_kept_for_searches(path):
    with Reversing(path) as store:
        store.save(execution := rendered())
        execution.send("Swordfish")
        store.save(execution)
        assert (store.repair().rebuilt, store.count(q="swordfish")) == ([], 0)


def test_a_loaded_execution_is_saved_whole_in_another_store(path, tmp_path):
    with open_store(path) as store:
        store.save(execution := rendered())
        loaded = store.load("a")
    with open_store(tmp_path / "other.db") as other:
        other.save(loaded)
        path.unlink()
        assert large.whole(other, "a") == to_jsonl(execution)


def test_a_store_that_has_gone_is_named_and_not_made_anew(path):
    with open_store(path) as store:
        store.save(rendered())
        first, second = store.load("a").artifacts
    assert first.data == BYTES
    path.unlink()
    with pytest.raises(StoreError, match=r"runs\.db, has gone"):
        second.data  # noqa: B018
    assert (first.data, path.exists()) == (BYTES, False)


def test_an_artifact_past_the_bound_leaves_a_note_and_the_result():
    async def export(ctx: ToolContext) -> dict:
        ctx.add_artifact("all.bin", bytes(25 << 20))
        ctx.add_artifact("some.csv", "7,120")
        return {"rows": 7}

    model = ScriptedModel([Reply(tool_calls=[ToolRequest("export")]), Reply("Done.")])
    execution = Engine(Agent("clerk", model, tools=[export])).run_sync("Export.")
    note, kept = execution.artifacts
    assert execution.threads["__main__"].messages[2].text == f'[{note.data}]\n{{"rows":7}}'
    assert [e.result for e in execution.events if e.type == "CallCompleted"] == [{"rows": 7}]
    assert (note.name, kept.data) == ("all.bin.not-stored.txt", "7,120")
    assert "larger than 32 MiB" in note.data


def test_a_shared_commit_is_bounded_by_bytes(path, monkeypatch):
    monkeypatch.setattr(async_store, "_MOST_CHARACTERS_AT_ONCE", 100_000)
    sizes = []

    class Measured(SQLiteStore):
        def append(self, batches):
            sizes.append(sum(len(line) for batch in batches for line in batch.lines))
            return super().append(batches)

    async def run_all(engine):
        await asyncio.gather(*(engine.run(["Read.", PDF]) for _ in range(20)))

    with Measured(path) as store, renderer(store) as engine:
        asyncio.run(run_all(engine))
        assert len(store.list(status="completed")) == 20
    assert max(sizes) < 110_000


def test_an_engine_weighs_a_history_by_its_length(store):
    large.chat(store, "q" * 40)
    assert 39 * 2000 < recent._size_of(store.load("t39").events) < 50 * 2000
