"""How both SQL stores keep their search entries. A subclass supplies `location` and `sql`."""

import anyio
import pytest

from tests.stores.erasing import chat, clerk, save
from tests.stores.kinds import OF_B
from treadle import Engine, open_store
from treadle.stores import Address, RepairReport
from treadle.stores.searching.indexing import fill_blanks
from treadle.testing.conformance.harness import driven, ids

BLANK = "SET words = NULL, ids = NULL"


class Searching:
    @pytest.fixture
    def store(self, location):
        with open_store(location) as store:
            yield store

    @pytest.fixture
    def stored_rows(self, sql):
        both = "SELECT count(*) + (SELECT count(*) FROM treadle_mentions) FROM treadle_search"
        return lambda: sql(both)[0][0]

    def test_opening_finishes_an_upgrade_that_was_cut_off(self, store, location, sql, monkeypatch):
        monkeypatch.setattr("treadle.stores.searching.indexing._PAGE", 2)
        for id in "abc":
            store.save(driven(id, "pay"))
        (decided := store.load("c")).cancel()
        store.save(decided)
        save(store, "long", f"{'x ' * 20_000}late".replace("x", "Zanzibar", 1), tenant="t")
        sql(f"UPDATE treadle_search {BLANK}, created_at = NULL")
        sql(f"UPDATE treadle_calls {BLANK}, facets = NULL, since = NULL")
        sql(f"DELETE FROM treadle_mentions WHERE execution <> {OF_B}")
        open_store(location).close()
        assert store.repair() == RepairReport(4, [], {})
        assert (store.count(tool="pay", since=1), store.count_calls(tool="pay", since=1)) == (3, 2)
        assert ids(store.list(q="zanzibar", tenant="t")) == ["long"]

    def test_a_slow_upgrade_brings_no_erased_text_back(self, store, sql, stored_rows, monkeypatch):
        store.save(driven("a", "pay"))
        sql(f"UPDATE treadle_search {BLANK}")
        update = store._update
        monkeypatch.setattr(store, "_update", lambda w: (store.erase("a", force=True), update(w)))
        fill_blanks(store)
        assert stored_rows() == 0

    def test_only_waits_and_messages_add_rows(self, store, stored_rows):
        with Engine(clerk(), store) as engine:
            execution = engine.run_sync("note town Oslo", id="a")
            assert stored_rows() == 1
            execution.add_follow_up_user_message("pay")
            engine.resume_sync(execution)
            assert stored_rows() == 3
            execution.approve(execution.tool_calls_with_pending_approvals[0].id)
            assert engine.resume_sync(execution).result == "Done."
        assert (stored_rows(), ids(store.list(tool="pay", q="oslo"))) == (3, ["a"])
        store.erase("a")
        assert stored_rows() == 0

    def test_repair_rebuilds_mentions(self, store, sql):
        store.save(execution := driven("a", "ask_user"))
        execution.answer(execution.pending_questions[0].id, "In Bergen.")
        store.save(execution)
        sql("DELETE FROM treadle_mentions")
        assert store.repair().rebuilt == ["a"]
        assert (store.count(q="bergen", tool="ask_user"), store.repair().rebuilt) == (1, [])

    @pytest.mark.parametrize(
        "damage",
        [
            "DELETE FROM treadle_search",
            "UPDATE treadle_search SET words = 'other'",
            "UPDATE treadle_calls SET facets = ''",
        ],
    )
    def test_repair_rebuilds_an_entry(self, store, sql, damage):
        store.save(driven("a", "pay look"))
        sql(damage)
        assert store.count_calls(q="look", tool="pay") == 0
        assert store.repair().rebuilt == ["a"]
        assert (store.count_calls(q="look", tool="pay"), store.repair().rebuilt) == (1, [])

    def test_a_damaged_execution_stops_no_search(self, store, location, sql):
        store.save(driven("a", "pay"))
        sql("UPDATE treadle_executions SET summary = '{'")
        sql("UPDATE treadle_events SET line = '{'")
        sql(f"UPDATE treadle_calls {BLANK}, call = '['")
        sql(f"UPDATE treadle_search {BLANK}")
        open_store(location).close()
        store.save(driven("b", "pay"))
        assert ids(store.list(q="pay")) == ids(store.list(agent_id="clerk")) == ["b"]

    def test_rehearsals_are_listed_by_their_original(self, store):
        with Engine(clerk(), store) as engine:
            for tenant in (None, "t"):
                chat(engine, tenant=tenant, a="Hello.", b="Hello.")
                for id in "ab":
                    original = Address.of(id, tenant)
                    anyio.run(lambda o=original, id=id: engine.rehearse(o, save_as=f"of {id}"))
        assert ids(store.list(rehearsal_of="a")) == ["of a", "of a"]
        (row,) = store.list(rehearsal_of=Address.of("b", "t"))
        assert (row.id, row.tenant, store.count(rehearsal_of="b", tenant="u")) == ("of b", "t", 0)
