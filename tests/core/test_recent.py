"""Loads, decisions and followers cost what is new, and give what a whole replay gives."""

import gc
import threading
import weakref
from collections import deque
from pathlib import Path

import anyio
import pytest

from tests.core.kit import until
from treadle import (
    MAIN_THREAD_ID,
    Agent,
    Engine,
    Limits,
    Reply,
    TaskNotFoundError,
    ToolRequest,
    open_store,
    tool,
)
from treadle.execution import fold
from treadle.execution.board import BoardState
from treadle.execution.changing import checkpoints
from treadle.execution.formats import codec
from treadle.execution.state import (
    Awaited,
    Call,
    Mailbox,
    State,
    ThreadState,
    Waiting,
    WorkflowState,
)
from treadle.execution.task_execution import replica_of
from treadle.execution.usage import Tally
from treadle.runtime.drive import recent
from treadle.stores import SQLiteStore
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio

LOGS = sorted((Path(__file__).parents[1] / "golden/logs").glob("*.jsonl"))
ENDLESS = Limits(max_iterations=None)
MUTABLE = State, ThreadState, Call, BoardState, Tally, Awaited, WorkflowState, Mailbox, Waiting
LONG = 75  # turns, of four events each


def picture(value, seen=None):
    """All of a state as plain values, with which of its objects are one and the same."""
    seen = {} if seen is None else seen
    if isinstance(value, MUTABLE):
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)
        names = [name for name in getattr(value, "__slots__", ()) if name != "__weakref__"]
        names = sorted({*names, *getattr(value, "__dict__", ())} - {"listed", "unlisted"})
        return {name: picture(getattr(value, name), seen) for name in names}
    if isinstance(value, dict):
        return [(key, picture(item, seen)) for key, item in value.items()]
    if isinstance(value, list | tuple | deque):
        return type(value), [picture(item, seen) for item in value]
    return set(value) if isinstance(value, set) else value


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
def test_a_copy_at_any_point_goes_on_as_a_replay_does_and_leaves_its_original_alone(path):
    events = codec.from_lines(path.read_bytes().splitlines(), "t")
    whole = picture(fold.replay(events))
    for seq in range(1, len(events) + 1):
        checkpoint = fold.replay(events[:seq])
        before = picture(checkpoint)
        assert picture(checkpoints.copy_of(checkpoint)) == before
        assert picture(checkpoints.replay(checkpoint, events)) == whole
        assert picture(checkpoint) == before


def test_a_copy_takes_in_fields_that_it_has_never_heard_of():
    events = codec.from_lines(LOGS[0].read_bytes().splitlines(), "t")
    state = fold.replay(events[:1])
    state.mail = {"a": deque([[1]]), "b": (state.main,)}
    copy = checkpoints.copy_of(state)
    copy.mail["a"][0].append(2)
    assert state.mail["a"] == deque([[1]])
    assert copy.mail["b"][0] is copy.main is not state.main


def test_a_checkpoint_of_another_log_is_passed_over():
    one, other = (codec.from_lines(path.read_bytes().splitlines(), "t") for path in LOGS[:2])
    assert picture(checkpoints.replay(fold.replay(one[:3]), other)) == picture(fold.replay(other))


class CountingStore(SQLiteStore):
    """Counts the lines that it gives. A read of the whole of "long" waits for `gate`."""

    def __init__(self, path):
        super().__init__(path)
        self.lines, self.gate, self.is_held = 0, threading.Event(), False
        self.gate.set()

    def read(self, id, after=0):
        if (id, after) == ("long", 0):
            self.is_held = True
            assert self.gate.wait(30)
        lines = super().read(id, after)
        self.lines += len(lines)
        return lines


@tool(approval=True)
async def pay(n: int) -> str:
    """Pay."""
    return "paid"


async def rows() -> list:
    """Look something up."""
    return [{"id": 1}]


def reply(request):
    turns = int(request.messages[0].text)
    if request.turn < turns:
        return Reply(tool_calls=[ToolRequest("rows")])
    calls = [ToolRequest("pay", {"n": n}) for n in range(5)]
    return Reply(tool_calls=calls) if request.turn == turns else Reply("Done.")


def clerk(script=reply):
    return Agent("clerk", ScriptedModel(script), tools=[pay, rows])


@pytest.fixture(autouse=True)
def close_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "LEAST_INTERVAL", 16)


@pytest.fixture
def counted(tmp_path):
    with CountingStore(tmp_path / "runs.db") as store:
        yield store


@pytest.fixture
def engine(counted):
    with Engine(clerk(), counted) as engine:
        yield engine


@pytest.fixture
def folds(monkeypatch):
    """The events that are folded from a log, as against being recorded."""
    folded, apply = [], fold.apply
    monkeypatch.setattr(fold, "apply", lambda state, e: (folded.append(e), apply(state, e))[1])
    return folded


async def halted(engine, turns=LONG, id="long"):
    execution = await engine.run(str(turns), id=id, limits=ENDLESS)
    return [call.id for call in execution.tool_calls_with_pending_approvals]


def assert_is_as_stored(execution, store):
    stored = replica_of(store.load(execution.id)).state
    assert picture(checkpoints.copy_of(replica_of(execution).state)) == picture(stored)


async def test_a_decision_on_what_was_just_held_reads_and_folds_only_what_is_new(
    engine, counted, folds
):
    first, *others = await halted(engine)
    await engine.approve("long", first)
    counted.lines, folds[:] = 0, []
    for call_id in others[:-1]:
        await engine.approve("long", call_id)
        await engine.wake("long")
    assert counted.lines < 20 and len(folds) < 20
    await engine.reject("long", others[-1])
    assert_is_as_stored(await engine.wake("long"), counted)


async def test_an_execution_that_was_driven_is_let_go_with_no_garbage_collection(engine):
    gc.disable()
    try:
        execution = weakref.ref(await engine.run("0", limits=ENDLESS))
        await until(lambda: execution() is None)
    finally:
        gc.enable()


async def test_no_two_callers_share_a_state(engine, counted):
    calls = await halted(engine)
    kept = await engine.load("long")
    threads = (await engine.load("long")).threads  # a view that outlasts its execution
    head = len(kept.events)
    decided = [await engine.approve("long", call_id) for call_id in calls[:2]]
    (await engine.load("long")).cancel()  # and never saved
    assert len(kept.events) == len(threads[MAIN_THREAD_ID].events) == head
    assert [len(each.events) for each in decided] == [head + 1, head + 2]
    assert_is_as_stored(await engine.load("long"), counted)


async def test_a_view_of_threads_keeps_its_state_from_the_next_caller(engine):
    (call_id, *_) = await halted(engine, 0)
    threads = (await engine.load("long")).threads
    head = len(threads[MAIN_THREAD_ID].events)
    await engine.approve("long", call_id)
    assert len(threads[MAIN_THREAD_ID].events) == head


async def test_two_engines_that_held_one_execution_do_not_both_pass_it_on(engine, counted):
    with Engine(clerk(), counted) as other:
        await halted(engine, 0)
        await other.save(await engine.load("long"))
        gc.collect()
        one, another = await engine.load("long"), await other.load("long")
        one.cancel()
        assert not another.modified
        assert_is_as_stored(another, counted)


async def test_a_task_that_is_given_again_keeps_its_state_to_itself(engine):
    (call_id, *_) = await halted(engine, 0)
    again = await engine.submit("0", id="long")
    await engine.approve("long", call_id)
    assert len(again.tool_calls_with_pending_approvals) == 5


async def test_a_load_sees_what_others_have_saved_deleted_and_made_anew(engine, counted):
    (call_id, *_) = await halted(engine, 1)
    with Engine(clerk(), counted.location) as other:
        await other.reject("long", call_id)
        assert_is_as_stored(await engine.load("long"), counted)
        other.store.delete("long")
        await halted(other, 3)
        assert_is_as_stored(await engine.load("long"), counted)
        other.store.delete("long")
    with pytest.raises(TaskNotFoundError, match="There is no execution 'long'"):
        await engine.load("long")


@pytest.mark.parametrize("bound", [("MOST_EXECUTIONS", 2), ("MOST_BYTES", 250_000)])
async def test_what_is_remembered_is_bounded(engine, counted, monkeypatch, bound):
    monkeypatch.setattr(recent, *bound)
    for id in "abc":
        await engine.run("0", id=id, context={"text": "x" * 100_000})
    for id, is_remembered in (("c", True), ("b", True), ("a", False)):
        counted.lines = 0
        await engine.load(id)
        assert (counted.lines == 1) == is_remembered


@pytest.mark.parametrize("is_made_anew", [False, True])
async def test_a_log_that_is_deleted_between_two_pages_is_not_given_in_part(
    engine, counted, monkeypatch, is_made_anew
):
    await halted(engine)
    with Engine(clerk()) as elsewhere:
        anew = await elsewhere.run(str(LONG - 1), id="long", limits=ENDLESS)
    read_page = counted._stored_lines

    def read_and_delete(*where):
        monkeypatch.setattr(counted, "_stored_lines", read_page)
        page = read_page(*where)
        counted.delete("long")
        if is_made_anew:
            counted.save(anew)
        return page

    monkeypatch.setattr(counted, "_stored_lines", read_and_delete)
    assert counted.read("long") == (list(map(codec.to_line, anew.events)) if is_made_anew else [])


async def test_decisions_that_meet_a_busy_drive_refold_little(counted, folds):
    worst = 0

    async def meddle(request):
        nonlocal worst
        if request.turn > LONG - 5:
            worst = max(worst, len(folds))
            with open_store(counted.location) as other:
                execution = other.load("long")
                execution.set_limits(max_delegations=request.turn)
                other.save(execution)
            folds.clear()
        return reply(request)

    with Engine(clerk(meddle), counted) as engine:
        execution = await engine.run(str(LONG), id="long", limits=ENDLESS)
    assert execution.limits.max_delegations == LONG
    assert 0 < worst < 50
    assert_is_as_stored(execution, counted)


async def test_a_decision_that_is_overtaken_refolds_little(engine, counted, folds):
    first, second, *_ = await halted(engine)
    late = await engine.load("long")
    await engine.approve("long", first)
    late.approve(second)
    folds.clear()
    await engine.save(late)
    assert 0 < len(folds) < 50
    assert_is_as_stored(late, counted)


async def test_readers_of_a_long_log_share_the_work_and_hold_nobody_up(engine, counted, folds):
    with Engine(clerk(), counted.location) as other:
        await halted(other)
    head, loaded, followed = counted.heads(["long"])["long"], [], []

    async def load():
        loaded.append(await engine.load("long"))

    async def follow():
        followed.append([event async for event in engine.follow("long")])

    counted.gate.clear()
    async with anyio.create_task_group() as group:
        for reader in (load, follow) * 5:
            group.start_soon(reader)
        try:
            with anyio.fail_after(20):
                for _ in range(3):
                    await engine.wake((await engine.submit("0")).id)
            assert counted.is_held and not (loaded or followed)
        finally:
            counted.lines, folds[:] = 0, []
            counted.gate.set()
    assert counted.lines < 2 * head + 20 and len(folds) < 2 * head
    assert len({id(replica_of(each).state) for each in loaded}) == 5
    assert all(events == list(loaded[0].events) for events in followed)
    followed[0][-2].arguments["n"] = "changed"
    assert followed[1][-2].arguments == {"n": 4}


@pytest.mark.parametrize("turns", [0, 5, LONG + 20])
async def test_a_follower_does_not_go_on_in_another_execution_of_its_id(engine, turns):
    old = await engine.run("1", id="t")
    follower = engine.follow("t", through_halts=True)
    assert [await anext(follower) for _ in old.events] == old.events
    engine.store.delete("t")
    await engine.run(str(turns), id="t", limits=ENDLESS)
    with pytest.raises(TaskNotFoundError, match="deleted"), anyio.fail_after(5):
        await anext(follower)


async def test_a_load_does_not_block_its_loop_while_another_catches_up(engine, monkeypatch):
    await engine.submit(str(LONG + 20), id="long", limits=ENDLESS)
    with Engine(clerk(), engine.store.location) as other:
        await other.resume("long")
    gc.collect()
    folding, go_on, apply, in_time = threading.Event(), threading.Event(), fold.apply, []

    def slowly(state, event):
        if event.seq == 100:
            folding.set()
            in_time.append(go_on.wait(3))
        return apply(state, event)

    monkeypatch.setattr(fold, "apply", slowly)
    async with anyio.create_task_group() as group:
        group.start_soon(engine.load, "long")
        await anyio.to_thread.run_sync(folding.wait, 20)
        group.start_soon(engine.load, "long")
        await anyio.wait_all_tasks_blocked()
        go_on.set()
    assert in_time and all(in_time)
