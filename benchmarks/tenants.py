"""What one tenant's lists cost beside few and many others: `python -m benchmarks.tenants`.

Every tenant has the same ids, sessions and metadata, and the measured one's tasks are spread
through the store. Work is SQLite's count of instructions, or the buffers that PostgreSQL touches.
With `--erase` it times erasing a tenant, a session's first turn and a session, at two sizes.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import attrs

from treadle import Agent, Engine, Message, Reply, ToolRequest, open_store, tool
from treadle.execution.data.deferred import evolve
from treadle.stores import Address, Batch
from treadle.stores.large.packing import continued, lines_of
from treadle.testing import ScriptedModel

OURS, TASKS_OF_OURS, TASKS_OF_OTHERS = "ours", 60, 20
FILTERS = {
    "all": {},
    "status": {"status": "halted"},
    "two statuses": {"status": ["halted", "completed"]},
    "absent status": {"status": "pending"},
    "session": {"session_id": "s1"},
    "session and status": {"session_id": "s1", "status": "halted"},
    "metadata": {"metadata": {"plan": "gold"}},
    "metadata and status": {"metadata": {"plan": "gold"}, "status": "halted"},
}
OF_TASKS = {
    "halt reason": {"halt_reason": "approval_required"},
    "session and halt reason": {"session_id": "s1", "halt_reason": "approval_required"},
}
SEARCHES = {"word": {"q": "pay"}, "absent word": {"q": "none"}, "tool": {"tool": "pay"}}
ONLY_OF_LIST = {"sessions": {"first_of_session": True}, "due": {"due_by": 4e9}}
LISTS = {
    f"{method}: {name}": (method, filters)
    for method, each in {
        "list": FILTERS | OF_TASKS | SEARCHES | ONLY_OF_LIST,
        "list_by_update": FILTERS | OF_TASKS,
        "open_calls": FILTERS | SEARCHES,
    }.items()
    for name, filters in each.items()
}


@tool(approval=True)
def pay() -> str:
    """Pay."""
    return "Paid."


def _agent():
    def reply(request):
        is_payment = request.messages[-1].text == "Pay."
        return Reply(tool_calls=[ToolRequest("pay", {})]) if is_payment else Reply("Done.")

    return Agent("clerk", ScriptedModel(reply), tools=[pay], window=4)


def fill(store, others, ours=TASKS_OF_OURS):
    """A third of the tasks wait for approval. Only their rows are real, as lists read no log."""
    with Engine(_agent()) as engine:
        kinds = [engine.run_sync(text) for text in ("Pay.", "Hello.", "Hello.")]
    rows = [(each.summary, each.tool_calls_with_pending_approvals) for each in kinds]
    sizes = {OURS: ours} | {f"t{n}": TASKS_OF_OTHERS for n in range(others)}
    order = sorted((n / size, tenant, n) for tenant, size in sizes.items() for n in range(size))
    batches = []
    for position, (_, tenant, n) in enumerate(order):
        row, calls = rows[n % 3]
        row = attrs.evolve(
            row,
            id=f"task-{n}",
            tenant=tenant,
            session_id=f"s{n // 4}",
            metadata={"plan": "gold" if n % 2 else "free"},
            updated_at=1e9 + position,
            deadline=3e9 if calls else None,
        )
        calls = [attrs.evolve(call, execution_id=row.id, tenant=tenant) for call in calls]
        batches.append(Batch(Address.of(row.id, tenant), 0, ["{}"], row, calls))
    for start in range(0, len(batches), 500):
        assert not any(store.append(batches[start : start + 500]))


def _instructions(store, read):
    steps = []
    store._reader.set_progress_handler(lambda: steps.append(1), 1)
    read()
    store._reader.set_progress_handler(None, 1)
    return len(steps)


def _buffers(store, read):
    touched, select = [], store._select

    def explained(statement, values):
        ((plans,),) = select(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}", values)
        touched.append(sum(plans[0]["Plan"][f"Shared {how} Blocks"] for how in ("Hit", "Read")))
        return []

    with patch.multiple(store, _select=explained, _select_for=lambda _, *sql: explained(*sql)):
        read()
    return sum(touched)


def reads_of(store):
    return {
        name: partial(getattr(store, method), tenant=OURS, limit=10, **filters)
        for name, (method, filters) in LISTS.items()
    }


def work_of(store):
    """For a page of each list."""
    count = _buffers if store.has_queue else _instructions
    return {name: count(store, read) for name, read in reads_of(store).items()}


def _seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _lists(location, others):
    with open_store(location) as store:
        fill(store, others)
        if store.has_queue:
            store._database.run("ANALYZE")
        work, reads = work_of(store), reads_of(store)
        return {n: (work[n], min(_seconds(reads[n]) for _ in range(20))) for n in LISTS}


def compare_lists(new_location, sizes):
    print(f"Work and microseconds, beside {sizes[0]:,} and {sizes[1]:,} other tenants")
    few, many = (_lists(new_location(), others) for others in sizes)
    for name in LISTS:
        (work, seconds), (more_work, more_seconds) = few[name], many[name]
        print(f"{name:42}{work:7}{more_work:7}{seconds * 1e6:9.0f}{more_seconds * 1e6:7.0f}")


def fill_session(store, turns):
    """Each task is a copy of one real log, with its own input and all before it as history."""
    with Engine(_agent(), ":memory:") as engine:
        real = engine.run_sync("Hello.", session_id="s", history="session")
    (created, *rest), row, chain, batches = real.events, real.summary, None, []
    for n in range(turns):
        asked, id = Message("user", f"Turn {n}."), f"t{n}"
        events = [evolve(created, id=id, input=asked)]
        events += [evolve(e, messages=chain or ()) if e.type == "HistoryAdded" else e for e in rest]
        batches.append(Batch(id, 0, lines_of(events), attrs.evolve(row, id=id)))
        chain = continued(chain, [asked, Message("assistant", "Done.")])
        if len(batches) == 10 or n == turns - 1:
            assert not any(store.append(batches))
            batches = []


def time_erasing(new_location, sizes):
    def report(what, *ids, **filters):
        began = time.process_time()
        seconds = _seconds(partial(store.erase, *ids, force=True, **filters))
        print(f"{size:7,} {what:12}{seconds:7.2f} s, {time.process_time() - began:.2f} s of CPU")

    for size in sizes:
        with open_store(new_location()) as store:
            fill(store, 0, size)
            report("tenant", tenant=OURS)
            fill_session(store, size)
            report("first turn", "t0")
            assert len(store.load(f"t{size - 1}").threads["__main__"].messages) == 2 * (size - 1)
            report("session", session_id="s")
            assert not store.list()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="on a server that it starts")
    parser.add_argument("--erase", action="store_true")
    parser.add_argument("--sizes", type=int, nargs=2, help="other tenants, or tasks to erase")
    given = parser.parse_args()
    measure, sizes = (time_erasing, (1000, 10_000)) if given.erase else (compare_lists, (50, 5000))
    if given.postgres:
        from tests.postgres.server import Postgres

        with Postgres() as server:
            measure(server.new_database, given.sizes or sizes)
    else:
        with tempfile.TemporaryDirectory() as folder:
            measure(lambda: Path(tempfile.mkdtemp(dir=folder), "runs.db"), given.sizes or sizes)


if __name__ == "__main__":
    main()
