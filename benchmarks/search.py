"""What a search costs in a small store and in a large one: `python -m benchmarks.search`.

It times a page of 50 and the total, for executions and for waiting calls. One execution in fifty
waits for approval, and the rare word is in the oldest one alone. Last, it times the indexing that
an upgrade does.
"""

import argparse
import random
import tempfile
import timeit
from functools import partial
from pathlib import Path

import attrs

from treadle import Agent, Approval, Engine, Reply, ToolRequest, open_store, tool
from treadle.execution.state import Mention
from treadle.stores import Address, Batch
from treadle.testing import ScriptedModel

BEGAN, WAITING, TENANTS = 1e9, 50, 20
WORDS = ("order", "parcel", "invoice", "late", "broken", "please", "Straße", "возврат", "退款")
SEARCHES = {
    "no filter": {},
    "rare word": {"q": "zanzibar"},
    "common word": {"q": "customer"},
    "no hit": {"q": "unheard"},
    "three words": {"q": "退款 late strasse"},
    "agent": {"agent_id": "agent7"},
    "no such agent": {"agent_id": "nobody"},
    "tool": {"tool": "refund"},
    "no such tool": {"tool": "nothing"},
    "kind": {"kind": "approval"},
    "halt reason": {"halt_reason": "approval_required"},
    "date": {"since": BEGAN, "until": BEGAN + 500},
    "tenant": {"tenant": "t0"},
    "tenant and rare word": {"tenant": "t0", "q": "zanzibar"},
    "mine to decide": {"decidable_by": ("ann", ["finance"])},
}


@tool(approval=Approval("finance"))
def refund(to: str) -> str:
    """Refund."""
    return "Refunded."


def _real_rows():
    model = ScriptedModel([Reply(tool_calls=[ToolRequest("refund", {"to": ""})]), Reply("Done.")])
    with Engine(Agent("clerk", model, tools=[refund])) as engine:
        halted = engine.run_sync("Refund.")
        row, (call,) = halted.summary, halted.tool_calls_with_pending_approvals
        halted.approve(call.id, "ann", roles=["finance"])
        return row, call, engine.resume_sync(halted).summary


def fill(store, size):
    """Only the rows are real, as a search reads no log. One in five has had a refund approved."""
    (halted, call, completed), chance = _real_rows(), random.Random(1)

    def batch(n):
        id, waits = f"{chance.getrandbits(128):032x}", n % WAITING == 0
        shared = {"tenant": f"t{n % TENANTS}", "agent_id": f"agent{n // WAITING % 10}"}
        text = f"Customer {n or 'Zanzibar'} writes: {' '.join(chance.choices(WORDS, k=15))}"
        row = attrs.evolve(
            halted if waits else completed, id=id, input=text, created_at=BEGAN + n, **shared
        )
        its = {"execution_id": id, "arguments": {"to": f"c{n}@example.com"}, "since": BEGAN + n}
        calls = [attrs.evolve(call, **its, **shared)] if waits else []
        made = Batch(Address.of(id, row.tenant), 0, ["{}"], row, calls)
        if n % 5 == 0:
            made._mentions = [Mention(1, its["arguments"], "refund", call.id)]
        return made

    for start in range(0, size, 500):
        assert not any(store.append([batch(n) for n in range(start, min(start + 500, size))]))


def _milliseconds(work, repeat=3):
    return min(timeit.repeat(work, number=1, repeat=repeat)) * 1000


def _indexing(store, location):
    """Without the reading of the logs, which are not real here."""
    tables = ("treadle_search", "treadle_calls")
    store._update({f"UPDATE {table} SET words = NULL": [()] for table in tables})
    return _milliseconds(lambda: open_store(location).close(), repeat=1)


def measure(location, size):
    with open_store(location) as store:
        fill(store, size)
        if store.has_queue:
            store._database.run("ANALYZE")
        assert store.count(q="customer") == size and store.count_calls(q="zanzibar") == 1
        reads = (
            partial(store.list, limit=50),
            store.count,
            partial(store.open_calls, limit=50),
            store.count_calls,
        )
        times = {
            name: [_milliseconds(partial(read, **filters)) for read in reads]
            for name, filters in SEARCHES.items()
        }
        return times | {"indexing": [_indexing(store, location)]}


def compare(new_location, sizes):
    small, large = (measure(new_location(), size) for size in sizes)
    print(f"Milliseconds at {sizes[0]:,} and at {sizes[1]:,} executions")
    print(" " * 22 + "".join(f"{name:>17}" for name in ("page", "total", "calls", "calls' total")))
    for name in small:
        pairs = zip(small[name], large[name], strict=True)
        print(f"{name:22}" + "".join(f"{few:9.1f}{many:8.1f}" for few, many in pairs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="on a server that it starts")
    parser.add_argument("--sizes", type=int, nargs=2, default=(1000, 100_000))
    given = parser.parse_args()
    if given.postgres:
        from tests.postgres.server import Postgres

        with Postgres() as server:
            compare(server.new_database, given.sizes)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(lambda: Path(tempfile.mkdtemp(dir=folder), "runs.db"), given.sizes)


if __name__ == "__main__":
    main()
