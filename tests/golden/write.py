"""Writes the golden files: `python -m tests.golden.write NAME...`, or `--all`.

The files of a released format are never written again. For a new event or field, add a scenario
and name only that.
"""

import json
import re
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import anyio

from tests.golden import halted, shared
from tests.golden.pins import pinned
from tests.golden.team import engine, finish
from treadle import (
    Attachment,
    Limits,
    Message,
    ProviderBlock,
    TaskExecution,
    ToolRequest,
    ToolSpec,
    open_store,
    read_jsonl,
    to_jsonl,
)
from treadle.events import ArtifactAdded, CallCompleted, CallNotRun

HERE = Path(__file__).parent
SECURE = {"secure_context": {"key": "not-a-real-key"}}
HISTORY = [
    Message("user", "Is order 0 there?"),
    Message(
        "assistant",
        tool_calls=(ToolRequest("lookup", {"order": "0"}, "h1", "call_0"),),
        id="m0",
        blocks=(ProviderBlock("openai", {"encrypted_content": "eA=="}),),
    ),
    Message("tool", "There is no order 0.", call_id="h1", is_error=True),
    Message("assistant", "It is not."),
]


def cut_at(execution, kind):
    """The log as a crash just after the first event of this type would have left it."""
    seq = next(event.seq for event in execution.events if event.type == kind)
    return TaskExecution.from_events(execution.events[:seq])


def approvals():
    files = [
        Attachment("image/png", "iVBORw==", name="label.png"),
        Attachment("application/pdf", url="https://example.com/bill.pdf"),
    ]
    execution = engine().run_sync(
        ["Refund my orders.", *files],
        id="approvals",
        context={"user": "u1", "odd": [2**70, -0.0, 1e300, "é\0😀"]},
        metadata={"tenant": 7},
        history=HISTORY,
        **SECURE,
    )
    edited, rejected, withdrawn, *_ = execution.tool_calls_with_pending_approvals
    execution.approve(edited.id, "manager", {"order": "1", "amount": 110})
    execution.reject(rejected.id, "Too much.", "manager")
    execution.approve(withdrawn.id)
    execution.reject(withdrawn.id, withdraw=True)
    time.sleep(0.01)
    engine().resume_sync(execution, **SECURE)
    execution.answer(execution.pending_questions[0].id, "No, thanks.", "customer")
    engine().resume_sync(execution, **SECURE).add_follow_up_user_message("Thank you.")
    return engine().resume_sync(execution, **SECURE)


def doubts():
    execution = engine().run_sync("Charge both cards.", "cashier", id="doubts")
    first, second, ping = execution.tool_calls_in_doubt
    execution.resolve(first.id, {"charged": True}, by="operator")
    execution.resolve(second.id, retry=True)
    execution.resolve(ping.id, error="The bank is down.")
    return engine().resume_sync(execution)


def troubles():
    troubled = engine(failures=["transient", "auth"])
    execution = troubled.run_sync("Refund.", "teller", id="troubles", limits=Limits(max_cost=2.5))
    execution.request_resume()
    execution.set_limits(max_generations=0)
    troubled.resume_sync(execution).halt("auth_required", "The token has expired.")
    execution.cancel()
    return execution


def crash():
    whole = engine().run_sync("Refund.", "teller", id="crash")
    with open_store(":memory:") as store:
        store.save(cut_at(whole, "GenerationStarted"))
        store.recover("crash")
        return engine(store).resume_sync("crash")


def not_run():
    """A drive that was cancelled between a call's start and its tool."""
    whole = engine().run_sync("Look at three orders.", "reader", id="not-run")
    *events, started = cut_at(whole, "CallStarted").events
    taken_back = CallNotRun(started.seq + 1, started.time, "__main__", None, started.call_id)
    return engine().resume_sync(TaskExecution.from_events([*events, started, taken_back]))


def attaching(id, name, media_type, data, **fields):
    """An execution whose first call attached this."""
    whole = engine().run_sync("Look at three orders.", "reader", id=id)
    *events, started = cut_at(whole, "CallStarted").events
    call = started.time, "__main__", None, started.call_id
    added = ArtifactAdded(started.seq + 1, *call, name, media_type, data, **fields)
    ended = CallCompleted(started.seq + 2, *call, {"attached": name})
    return engine().resume_sync(TaskExecution.from_events([*events, started, added, ended]))


def not_stored():
    note = "The artifact 'all.csv' was not stored, because it is larger than 32 MiB."
    return attaching("not-stored", "all.csv.not-stored.txt", "text/plain", note, is_note=True)


def workflow():
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    execution = engine().run_sync({"label": "books"}, "errand", id="workflow", start_at=tomorrow)
    return anyio.run(finish, engine(), execution)


def checked_workflow():
    return engine().run_sync("books", "stamp", id="checked-workflow")


def outage():
    """A fork, out of its session, of an execution that servers would try again."""
    down = engine(failures=["transient", "transient"])
    return down.run_sync("Refund.", "teller", session_id="s1").fork(id="outage")


def deploy():
    return engine().resume_sync(engine(old=True).run_sync("Refund.", "teller", id="deploy"))


def fork():
    return engine().run_sync("Refund.", "teller", id="parent").fork(id="fork")


def threads():
    execution = engine().run_sync("Where is order 7?", id="threads", route=True)
    execution.cancel_thread(execution.active_thread_id)
    return engine().resume_sync(execution)


def session():
    with engine(":memory:") as stored:
        stored.run_sync("Hello.", "writer", session_id="s1")
        text = "My card is 4111."
        return stored.run_sync(text, "guard", id="session", session_id="s1", history="session")


def conversation():
    """The second task of one, which is interrupted while a delegate waits for approval."""
    session = {"session_id": "s1", "history": "conversation"}
    scroll = ToolSpec("scroll", "Scroll the page.", {"type": "object"})
    with engine(":memory:") as stored:
        anyio.run(finish, stored, stored.run_sync("Hello.", "host", **session))
        execution = stored.run_sync("Order 7.", id="conversation", client_tools=[scroll], **session)
        label = Attachment("image/png", "iVBORw==", name="label.png")
        execution.send(["Stop. Look at it.", label], interrupt=True, key="m1", by="customer")
        stored.resume_sync(execution)
        execution.answer(execution.pending_questions[0].id, "Yes.", key="m2")
        stored.resume_sync(execution).send("Thank you.")
        return stored.resume_sync(execution)


def erased():
    session = {"session_id": "s1", "history": "session"}
    with engine(":memory:") as stored:
        for id in ("kept", "gone", "erased"):
            stored.run_sync(f"This is {id}.", "writer", id=id, **session)
        stored.store.erase("gone")
        return stored.store.load("erased")


def _treasury(id):
    """A tenant's conversation, whose first task remembers an approval."""
    session = {"session_id": "s1", "history": "conversation", "tenant": "north"}
    with engine(":memory:") as stored:
        first = stored.run_sync("Pay.", "treasury", id="remembers", submitted_by="clerk", **session)
        first.approve(first.tool_calls_with_pending_approvals[0].id, "manager", remember=True)
        large, larger = stored.resume_sync(first).tool_calls_with_pending_approvals
        first.approve(large.id, "controller", {"amount": 7000}, roles=["finance"])
        first.reject(larger.id, by="controller", roles=["finance"])
        anyio.run(finish, stored, first)
        second = stored.run_sync("Again.", id="remembered", **session)
        second.forget("refund", by="manager")
        return {"remembers": first, "remembered": anyio.run(finish, stored, second)}[id]


def remembers():
    return _treasury("remembers")


def remembered():
    return _treasury("remembered")


def rehearsal():
    """Its original's approver had changed a call's arguments."""
    original = engine().run_sync("Refund.", "teller", id="original")
    (call,) = original.tool_calls_with_pending_approvals
    original.approve(call.id, "manager", {"order": "7", "amount": 110})
    with engine(":memory:") as stored:
        rehearse = partial(stored.rehearse, stored.resume_sync(original), save_as="rehearsal")
        return anyio.run(rehearse).execution


def rewritten():
    return engine().run_sync("Look at three orders.", "censor", id="rewritten")


def steered():
    execution = engine().run_sync("Refund.", "teller", id="steered")
    execution.send("Be quick.", follow_up=False)
    return anyio.run(finish, engine(), execution)


def workflow_by_text():
    return engine().run_sync("books", "stamp", id="workflow-by-text")


def summary():
    return engine().run_sync("Look at three orders.", "reader", id="summary")


def board():
    return engine().run_sync("Write a line.", "leader", id="board")


def edition():
    """Begun by the first release, and ended by the second edition of the reading rules."""
    return engine().resume_sync(read_jsonl(HERE / "logs" / "board.jsonl").execution.at(10))


def later():
    """With an event of some later version, which this one may skip."""
    events = TaskExecution.from_task("Hello.", "writer", id="later").events
    added = {"seq": 2, "type": "NoteAdded", "time": events[0].time, "thread_id": "__main__"}
    return TaskExecution.from_events([*events, {**added, "skippable": True, "note": "x"}])


def database():
    path = HERE / "store-1.db"
    path.unlink(missing_ok=True)
    with engine(path) as stored:
        stored.run_sync("Refund.", "teller", id="halted", session_id="s1", metadata={"tenant": 7})
        stored.run_sync("Charge both cards.", "cashier", id="in-doubt")
        stored.run_sync("Write a line.", "leader", id="completed")
        loaded = {row.id: stored.store.load(row.id) for row in stored.store.list()}
    (HERE / "store-1.db-owners").rmdir()
    write_pins(path, {id: pinned(execution) for id, execution in loaded.items()})


def fill(location):
    """Store what `shared.check` expects, and give a digest of each log."""
    session = {"session_id": "s1", "history": "session"}
    with engine(location) as stored:
        stored.run_sync([shared.TEXT, shared.PDF], "writer", id="asked", **session)
        stored.run_sync("And then?", "writer", id="again", **session)
        asking = stored.run_sync("Refund.", "teller", id="halted", **session)
        stored.store.save(asking.fork(id="fork"))
        stored.store.save(TaskExecution.from_task("Thanks.", "writer", id="queued", **session))
        stored.store.save(attaching("file", "a.pdf", "application/pdf", shared.DATA, binary=True))
        stored.store.save(TaskExecution.from_task("Hi.", "writer", id="long", context=shared.TEXT))
        stored.run_sync({"label": "books"}, "errand", id="sleeps")
        return shared.digests(stored.store)


def database_2():
    write_sqlite("store-2.db", fill)


def halted_database_2():
    write_sqlite("halted-2.db", halted.fill)


def halted_database_7():
    write_sqlite("halted-7.db", halted.fill)


def postgres_3():
    write_postgres("rows-3.sql", fill)


def halted_postgres_3():
    write_postgres("halted-3.sql", halted.fill, "-t procrastinate_jobs*")


def halted_postgres_9():
    write_postgres("halted-9.sql", halted.fill, "-t procrastinate_jobs*")


def write_sqlite(name, fill):
    (path := HERE / name).unlink(missing_ok=True)
    write_pins(path, fill(path))
    (HERE / f"{name}-owners").rmdir()


def write_postgres(name, fill, more_tables=""):
    from tests.postgres.server import Postgres, find_programs

    path = HERE.parent / "postgres" / "golden" / name
    options = "--data-only --column-inserts -t treadle_* -T treadle_version -T treadle_steps"
    with Postgres() as server:
        write_pins(path, fill(url := server.new_database()))
        command = [find_programs() / "pg_dump", *options.split(), *more_tables.split(), url]
        dump = subprocess.run(command, capture_output=True, check=True).stdout
    rows = re.findall(rb"^(?:INSERT|SELECT pg_catalog\.setval\().*?\);$", dump, re.M | re.S)
    path.write_bytes(b"\n".join([b"-- From pg_dump, by tests/golden/write.py.", *rows, b""]))


def write_pins(path, pins):
    path.with_suffix(".json").write_bytes(json.dumps(pins, indent=1).encode() + b"\n")


LOGS = [
    approvals,
    doubts,
    troubles,
    crash,
    deploy,
    fork,
    threads,
    session,
    summary,
    board,
    edition,
    later,
    not_run,
    workflow,
    outage,
    not_stored,
    checked_workflow,
    conversation,
    steered,
    rehearsal,
    rewritten,
    remembers,
    remembered,
    workflow_by_text,
    erased,
]
STORES = [
    database,
    database_2,
    halted_database_2,
    halted_database_7,
    postgres_3,
    halted_postgres_3,
    halted_postgres_9,
]

if __name__ == "__main__":
    wanted = set(sys.argv[1:]) or sys.exit(__doc__)
    for scenario in LOGS:
        if wanted & {scenario.__name__, "--all"}:
            execution, path = scenario(), HERE / "logs" / f"{scenario.__name__}.jsonl"
            path.write_bytes(to_jsonl(execution).encode())
            write_pins(path, pinned(execution))
    for write in STORES:
        if wanted & {write.__name__, "--all"}:
            write()
