"""How both SQL stores keep their search entries. A subclass supplies `location` and `sql`."""

import anyio
import pytest

from tests.stores.erasing import chat, clerk, save
from treadle import Engine, open_store
from treadle.stores import Address, RepairReport
from treadle.testing.conformance.harness import driven, ids

BLANK = "SET words = NULL, ids = NULL"


class Searching:
    @pytest.fixture
    def store(self, location):
        with open_store(location) as store:
            yield store

    def test_blank_entries_are_filled_in_a_page_at_a_time(self, store, sql, monkeypatch):
        monkeypatch.setattr("treadle.stores.searching.indexing._PAGE", 2)
        for id in "abc":
            store.save(driven(id, "pay"))
        save(store, "long", f"{'x ' * 20_000}late".replace("x", "Zanzibar", 1), tenant="t")
        sql(f"UPDATE treadle_search {BLANK}, created_at = NULL")
        sql(f"UPDATE treadle_calls {BLANK}, facets = NULL, since = NULL")
        assert store.repair() == RepairReport(4, [], {})
        assert (store.count(q="pay", since=1), store.count_calls(tool="pay", since=1)) == (3, 3)
        assert ids(store.list(q="zanzibar", tenant="t")) == ["long"]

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

    def test_a_damaged_execution_stops_no_search(self, store, sql):
        store.save(driven("a", "pay"))
        sql("UPDATE treadle_executions SET summary = '{'")
        sql("UPDATE treadle_events SET line = '{'")
        sql(f"UPDATE treadle_calls {BLANK}, call = '['")
        sql(f"UPDATE treadle_search {BLANK}")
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
