"""Large values in both SQL stores. A subclass supplies `location`, `sql` and `schema`."""

import pickle
import threading

import attrs
import pytest

from treadle import (
    Agent,
    Engine,
    Message,
    Reply,
    StoreError,
    TaskExecution,
    ToolContext,
    ToolRequest,
    UnreadableLogError,
    open_store,
    to_jsonl,
)
from treadle.runtime.drive import histories
from treadle.stores import Batch, RepairReport
from treadle.stores.large.writing import Write
from treadle.stores.sharing import SharingStore
from treadle.testing import ScriptedModel
from treadle.testing.conformance.harness import creation, driven, pay
from treadle.testing.conformance.large import BYTES, PDF, TEXT, rendered, renderer

COUNTS = "SELECT (SELECT count(*) FROM treadle_values), (SELECT count(*) FROM treadle_uses)"
STORED = (
    "SELECT (SELECT sum(length(line)) FROM treadle_events)"
    " + (SELECT coalesce(sum(length(data)), 0) FROM treadle_values)"
)


def chat(store, inputs, agent=None, start=0):
    agent = agent or Agent("clerk", ScriptedModel(lambda request: Reply("a" * 2000)))
    with Engine(agent, store) as engine:
        return [
            engine.run_sync(input, id=f"t{n}", session_id="s", history="session")
            for n, input in enumerate(inputs, start)
        ]


def whole(store, id):
    return "".join(f"{line}\n" for line in store.read(id))


class LargeValues:
    @pytest.fixture
    def store(self, location):
        with open_store(location) as store:
            yield store

    @pytest.fixture
    def reads(self, monkeypatch):
        """The thread and the length of each text that a store has read."""
        seen, read = [], SharingStore._text

        def spy(store, hash):
            seen.append((threading.current_thread(), len(text := read(store, hash))))
            return text

        monkeypatch.setattr(SharingStore, "_text", spy)
        return seen

    def test_a_session_takes_room_for_what_was_said(self, store, sql):
        tasks = chat(store, [["Read.", PDF], *(f"{n} {'q' * 500}" for n in range(29))])
        assert sql(STORED)[0][0] < 3 * 30 * 2500 + len(PDF.data)
        assert all(whole(store, task.id) == to_jsonl(task) for task in tasks[::7])
        for task in tasks[::2] + tasks[1:-1:2]:
            store.delete(task.id)
        assert whole(store, "t29") == to_jsonl(tasks[-1])
        store.delete("t29")
        assert sql(COUNTS) == [(0, 0)]

    def test_a_task_reads_few_rows_however_long_its_session(self, store, monkeypatch):
        chat(store, "q" * 20)
        rows, select = [], store._select
        monkeypatch.setattr(store, "_select", lambda *a: rows.extend(found := select(*a)) or found)
        (last,) = chat(store, "q", start=20)
        assert len(last.threads["__main__"].messages) == 42
        assert len(rows) < 12

    def test_a_completed_task_given_again_waits_for_no_later_one(self, store):
        (first,) = chat(store, "q")
        store.save(TaskExecution.from_task("later", session_id="s", history="session"))
        assert to_jsonl(chat(store, "q")[0]) == to_jsonl(first)

    def test_the_oldest_exchanges_give_way_to_the_bound(self, store, monkeypatch):
        monkeypatch.setattr(histories, "MAX_VALUE_BYTES", 9000)
        last = chat(store, "012345")[-1]
        assert [m.text for m in last.threads["__main__"].messages[::2]] == list("2345")

    def test_forks_and_given_histories_share(self, store, sql):
        store.save(rendered())
        history = [Message("user", TEXT, attachments=(PDF,)), Message("assistant", "Read.")]
        store.save(given := TaskExecution.from_task("So?", id="given", history=history))
        before = sql(STORED)[0][0]
        store.save(store.load("a").fork(id="b"))
        store.save(store.load("given").fork(id="c"))
        assert sql(STORED)[0][0] - before < 6000
        assert whole(store, "given") == to_jsonl(given)
        for id in ("a", "b", "c", "given"):
            store.delete(id)
        assert sql(COUNTS) == [(0, 0)]

    def test_only_a_model_call_reads_an_attachment_and_not_on_the_loop(self, store, reads):
        loops = []

        async def draw(ctx: ToolContext) -> str:
            ctx.add_artifact("a.bin", BYTES)
            return "Drawn."

        async def reply(request):
            loops.append(threading.current_thread())
            assert request.messages[0].attachments[0].data == PDF.data
            calls = [[ToolRequest("draw")], [ToolRequest("pay")], []][request.turn]
            return Reply("Done.", tool_calls=calls)

        agent = Agent("clerk", ScriptedModel(reply), tools=[draw, pay], context_window=10**6)
        with Engine(agent, store) as engine:
            engine.run_sync(["Pay.", PDF], id="a")
        with Engine(agent, store) as engine:
            loaded = engine.resume_sync("a")
            assert [each.size for each in loaded.artifacts] == [len(BYTES)]
            store.save(loaded.fork(id="b"))
            loaded.approve(store.open_calls()[0].id)
            store.save(loaded)
            assert reads == []
            assert engine.resume_sync("a").result == "Done."
        ((thread, length),) = reads
        assert (length, thread in loops) == (len(PDF.data), False)

    def test_a_value_freed_just_before_a_commit_is_sent_again(self, store, location, monkeypatch):
        store.save(execution := rendered())
        commit = store._commit

        def delete_first(*arguments):
            monkeypatch.undo()
            with open_store(location) as other:
                other.delete("a")
            return commit(*arguments)

        monkeypatch.setattr(store, "_commit", delete_first)
        store.save(fork := execution.fork(id="b"))
        assert whole(store, "b") == to_jsonl(fork)

    def test_a_delete_in_the_middle_of_a_load_is_no_damage(self, store, monkeypatch):
        store.save(rendered())
        text = store._text

        def delete_first(hash):
            monkeypatch.undo()
            store._remove("a", None)
            return text(hash)

        monkeypatch.setattr(store, "_text", delete_first)
        assert store._decoded_events("a") == []

    def test_what_another_process_has_deleted_is_an_error_that_says_so(self, store):
        store.save(rendered())
        loaded = store.load("a")
        store._remove("a", None)
        for use in (lambda: loaded.artifacts[0].data, lambda: pickle.dumps(loaded)):
            with pytest.raises(UnreadableLogError, match="has been deleted since it was loaded"):
                use()
        with pytest.raises(StoreError, match="'b' was not saved"):
            store.save(loaded.fork(id="b"))
        assert list(store.list()) == []

    def test_a_refused_batch_leaves_no_value(self, store, sql):
        store.append([creation("a")])
        assert store.append([Batch("a", 0, [TEXT[4:].replace("\0", "")]), creation("b")])[0]
        assert sql(COUNTS) == [(0, 0)]

    def test_a_line_that_looks_packed_is_kept_as_it_is(self, store):
        store.append([batch := attrs.evolve(creation("a"), lines=['["00",[]]'])])
        assert store.read("a") == batch.lines

    def test_a_damaged_value_is_never_given_out(self, store, sql):
        store.save(rendered())
        chat(store, "abc")
        sql("UPDATE treadle_values SET data = substr(data, 2) WHERE length(data) < 70000")
        with pytest.raises(UnreadableLogError, match="is damaged"):
            store.load("a").artifacts[0].data  # noqa: B018
        assert list(store.repair().unreadable) == ["a", "t1", "t2"]
        store.delete("a")

    def test_a_decision_writes_only_its_own_call(self, store, sql):
        store.save(execution := driven("a", "pay pay pay lose ask_user"))
        first, second, third = execution.tool_calls_with_pending_approvals
        sql(f"DELETE FROM treadle_calls WHERE id = '{third.id}'")
        execution.approve(first.id)
        store.save(execution)
        assert list(store.pending_approvals()) == [second]
        assert store.repair().rebuilt == ["a"]
        execution.reject(second.id)
        store.save(execution)
        assert store.repair() == RepairReport(1, [], {})

    def test_a_store_of_the_first_release_migrates_whole(self, location, schema, sql, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(schema, "STEPS", {1: schema.STEPS[1]})
            patch.setattr("treadle.stores.sqlite.store.new_entry", lambda batch: None)
            for module in ("sqlite", "postgres"):
                patch.setattr(f"treadle.stores.{module}.store.fill_blanks", lambda store: None)
            patch.setattr(SharingStore, "_write_of", lambda store, batch: Write(batch.lines))
            with open_store(location) as old:
                old.save(execution := rendered())
                old.save(execution.fork(id="b"))
                chat(old, [["Read.", PDF], *"bcdef"])
                spaced = to_jsonl(rendered("spaced")).replace('"seq":', '"seq": ').split("\n")[:-1]
                old.append([attrs.evolve(creation("spaced"), lines=spaced)])
                logs = {row.id: old.read(row.id) for row in old.scan()}
        with open_store(location) as store:
            assert {row.id: store.read(row.id) for row in store.scan()} == logs
            assert sql(STORED)[0][0] < 0.7 * sum(len(line) for log in logs.values() for line in log)
            links = "SELECT count(*) FROM treadle_values WHERE previous IS NOT NULL"
            with renderer(store) as engine:
                last = engine.run_sync("g", id="t6", session_id="s", history="session")
            assert (last.result, sql(links)) == ("Seen 13.", [(5,)])
            for id in [*logs, "t6"]:
                store.delete(id)
            assert sql(COUNTS) == [(0, 0)]
