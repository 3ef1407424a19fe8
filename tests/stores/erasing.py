"""What erasing does in both SQL stores. A subclass supplies `location` and `stored`."""

from functools import partial

import anyio
import pytest

from tests.stores.conftest import claim
from treadle import (
    Agent,
    Attachment,
    Engine,
    Reply,
    TaskBusyError,
    TaskConflictError,
    TaskExecution,
    TaskExecutionError,
    TaskNotFoundError,
    ToolContext,
    ToolRequest,
    open_store,
    to_jsonl,
    tool,
)
from treadle.stores import NO_TENANT, Address, Erasure
from treadle.stores.outbox import Outbox
from treadle.testing import ScriptedModel

SECRET = "zq-secret-4111"
FILE = Attachment("image/png", "c2VjcmV0" * 1000, name="card.png")


@tool
def note(ctx: ToolContext, key: str, text: str) -> str:
    """Add to a list of notes."""
    ctx.state[key] = [*ctx.state.get(key, []), text]
    return f"Noted {text}."


@tool(approval=True)
def pay() -> str:
    """Pay."""
    return "Paid."


def clerk(shown=None, **options):
    """Its summaries repeat all that they cover, and its answers quote nothing."""

    def script(request):
        last = request.messages[-1]
        if request.purpose == "summary":
            return Reply(last.text)
        if shown is not None:
            shown[:] = [message.text for message in request.messages]
        match last.text.split() if last.role == "user" else ():
            case ["note", key, text, *_]:
                return Reply(tool_calls=[ToolRequest("note", {"key": key, "text": text})])
            case ["pay"]:
                return Reply(tool_calls=[ToolRequest("pay", {})])
        return Reply("Done.")

    return Agent("clerk", ScriptedModel(script), tools=[note, pay], **options)


def chat(engine, history="conversation", session_id="s", tenant=None, **inputs):
    for id, input in inputs.items():
        last = engine.run_sync(input, id=id, session_id=session_id, history=history, tenant=tenant)
    return last


def save(store, id, text=SECRET, **options):
    (execution := TaskExecution.from_task(text, id=id, **options)).cancel()
    store.save(execution)


class Erasing:
    @pytest.fixture
    def shown(self):
        return []

    @pytest.fixture
    def engine(self, location, shown):
        """It has a store object of its own, and so stands for another process."""
        with Engine(clerk(shown), location) as engine:
            yield engine

    @pytest.fixture
    def store(self, location):
        with open_store(location) as store:
            yield store

    @pytest.mark.parametrize("chosen", [(["a", "b"], {}), ([], {"session_id": "s"})])
    def test_rehearsals_go_with_their_original(self, engine, store, stored, chosen):
        chat(engine, a=SECRET.upper(), b="Hello.")
        chat(engine, session_id="other", c="Hello.")
        chat(engine, tenant="t", a="Hello.")
        for id in "abc":
            anyio.run(partial(engine.rehearse, id, save_as=f"of {id}"))
        anyio.run(partial(engine.rehearse, "a", save_as="of a", tenant="t"))
        assert SECRET in stored()  # in lower case, as the search entries hold it

        ids, filters = chosen
        done = store.erase(*ids, **filters, tenant=NO_TENANT)
        assert done == Erasure(["a", "b", "of a", "of b"])
        assert SECRET not in stored().lower()
        assert [row.id for row in store.list()] == ["of a", "of c", "a", "c"]

    def test_a_rehearsal_of_a_later_task_loses_the_turn(self, engine, store, stored):
        chat(engine, a=SECRET, b="Hello.")
        anyio.run(partial(engine.rehearse, "b", save_as="of b"))
        assert store.erase("a") == Erasure(["a"], ["of b", "b"])
        assert SECRET not in stored() and store.repair().rebuilt == []

    @pytest.mark.parametrize("history", ["session", "conversation"])
    def test_later_tasks_lose_the_turn_and_go_on(self, engine, store, stored, shown, history):
        long = f"note cards {SECRET} {'x' * 40_000}"
        turns = {"a": "note town Oslo", "b": [long, FILE], "c": "note cards more", "d": "pay"}
        halted = chat(engine, history, **turns)
        store.save(halted.fork(id="fork"))
        store.save(store.load("fork").fork(4, id="fork of fork"))
        assert SECRET in stored() and FILE.data[:64] in stored()

        rewritten = ["c", "fork", "fork of fork", "d"]
        assert store.erase("b", dry_run=True) == store.erase("b") == Erasure(["b"], rewritten)
        assert SECRET not in stored() and FILE.data[:64] not in stored()
        assert store.repair().rebuilt == []

        for id in ("d", "fork"):
            (call,) = anyio.run(engine.load, id).tool_calls_with_pending_approvals
            anyio.run(engine.approve, id, call.id)
            assert engine.resume_sync(id).result == "Done."
            assert {"note town Oslo", "note cards more"} < set(shown) and SECRET not in str(shown)
        last = chat(engine, history, e="And now?")
        assert {"note town Oslo", "pay"} < set(shown) and SECRET not in str(shown) + stored()
        assert last.state == ({"town": ["Oslo"]} if history == "conversation" else {})

        report = anyio.run(engine.verify, "d")
        assert report.divergence.kind == "erased"
        assert anyio.run(lambda: engine.verify("d", after=report.divergence.seq))
        assert anyio.run(engine.verify, "a") and anyio.run(engine.verify, "e")

    def test_summaries_made_from_it_go(self, location, store, stored, shown):
        with Engine(clerk(shown, summarize_at=200), location) as engine:
            turns = {f"t{n}": f"Turn {n}. {'word ' * 60}" for n in range(6)}
            chat(engine, first=SECRET, **turns)
            assert any("summary" in text and SECRET in text for text in shown)
            store.erase("first")
            assert SECRET not in stored()
            assert chat(engine, last="Go on.").result == "Done."
            assert any("summary" in text for text in shown) and SECRET not in str(shown)

    def test_an_earlier_turn_that_is_the_same_stays(self, engine, store, shown):
        chat(engine, a="Yes.", b="Yes.", c="No.")
        assert store.erase("b").rewritten == ["c"]
        chat(engine, d="Well?")
        assert shown == ["Yes.", "Done.", "No.", "Done.", "Well?"]

    def test_what_a_cancelled_task_had_run_goes(self, engine, store, stored):
        execution = chat(engine, "session", a=f"note cards {SECRET}")
        execution.send("pay")
        engine.resume_sync(execution).cancel()
        store.save(execution)
        assert SECRET in to_jsonl(chat(engine, "session", b="Well?"))
        store.erase("a")
        assert SECRET not in stored()

    def test_no_copy_in_memory_is_served_or_written_back(self, engine, store, stored):
        held = chat(engine, a=SECRET, b="pay")
        erased = store.load("a")
        store.erase("a")
        assert SECRET not in to_jsonl(anyio.run(engine.load, "b"))
        with pytest.raises(TaskNotFoundError):
            anyio.run(engine.load, "a")
        held.approve(held.tool_calls_with_pending_approvals[0].id)
        for use in (store.save, engine.resume_sync):
            with pytest.raises(TaskConflictError, match="Load it again"):
                use(held)
        erased.send("More.")
        with pytest.raises(TaskNotFoundError):
            store.save(erased)
        assert SECRET not in stored()

    def test_a_read_that_an_erasure_overtakes_starts_again(self, engine, store, monkeypatch):
        chat(engine, a=SECRET, b="Hello.")
        monkeypatch.setattr("treadle.stores.sharing._LINES_PER_PAGE", 5)
        read = store._stored_lines

        def overtaken(id, after, most):
            if after and store.find("a"):
                engine.store.erase("a")
            return read(id, after, most)

        monkeypatch.setattr(store, "_stored_lines", overtaken)
        assert SECRET not in to_jsonl(store.load("b")) and not store.find("a")

    @pytest.mark.parametrize("has_history", [True, False])
    def test_a_later_task_that_is_driven_stops_it_whole(self, engine, store, has_history):
        chat(engine, a=SECRET, b="Hello.")
        if has_history:
            chat(engine, c="pay")
        else:
            anyio.run(lambda: engine.submit("Hi.", id="c", session_id="s", history="session"))
        claim(store, "c")
        before = store.heads(list("abc"))
        with pytest.raises(TaskBusyError, match="'c' is being driven"):
            store.erase("a")
        assert store.heads(list("abc")) == before

    def test_a_task_that_comes_meanwhile_is_rewritten_too(self, engine, store, stored, monkeypatch):
        chat(engine, a=SECRET, b="Hello.")
        commit = store._erase
        monkeypatch.setattr(store, "_erase", lambda c: (chat(engine, c="Late."), commit(c)))
        assert store.erase("a").rewritten == ["b", "c"]
        assert SECRET not in stored()

    def test_a_session_goes_with_its_forks_and_a_task_names_them(self, engine, store, stored):
        store.save(chat(engine, tenant="x", a=SECRET, b="Hello.").fork(id="f"))
        chat(engine, tenant="y", a="Hello.")
        a, b, f = (Address.of(id, "x") for id in "abf")
        assert store.erase("b", tenant="x") == Erasure([b], copies=[f])
        assert store.erase(session_id="s", tenant=NO_TENANT) == Erasure()
        assert store.erase(session_id="s", tenant="x", force=True) == Erasure([a, f])
        assert [row.tenant for row in store.list()] == ["y"] and SECRET not in stored()

    def test_filters_narrow_each_other(self, store, stored):
        save(store, "a", tenant="x", metadata={"user": SECRET})
        save(store, "b", tenant="x")
        save(store, "c", "Hello.", tenant="y", metadata={"user": 7})
        assert store.erase(tenant="x", metadata={"user": 7}) == Erasure()
        assert store.erase(metadata={"user": SECRET}).erased == [Address.of("a", "x")]
        assert store.erase("b", "c") == Erasure(missing=["b", "c"])
        assert store.erase(tenant="x").erased == [Address.of("b", "x")]
        assert [row.id for row in store.list()] == ["c"] and SECRET not in stored()

    def test_it_refuses_no_filter_and_unfinished_work(self, engine, store, stored):
        save(store, "done", metadata={"k": 1})
        engine.run_sync("pay", id="waits", metadata={"k": 1}, context=SECRET)
        for filters in ({}, {"metadata": {}}, {"tenant": NO_TENANT}, {"tenant": ""}):
            with pytest.raises(TaskExecutionError, match=r"Say what|tenant must"):
                store.erase(**filters)
        with pytest.raises(TaskConflictError, match="'waits' is unfinished"):
            store.erase(metadata={"k": 1})
        assert len(store.list()) == 2
        anyio.run(lambda: engine.erase(metadata={"k": 1}, force=True))
        assert SECRET not in stored() and not store.open_calls()

    def test_undelivered_notices_go_and_a_rewrite_causes_none(self, engine, store, stored, sql):
        Outbox.of(store).set_receivers(["hook"])
        chat(engine, a=SECRET, b="pay")
        notices = "SELECT kind, summary FROM treadle_notices ORDER BY n"
        of_a, of_b = sql(notices)
        assert SECRET in of_a[1]
        store.erase("a")
        assert sql(notices) == [of_b] and SECRET not in stored()

    def test_a_damaged_task_takes_all_later_history_with_it(self, engine, store, stored, sql):
        chat(engine, a=f"note cards {SECRET}", b="Hello.")
        of_a = "(SELECT n FROM treadle_executions WHERE id = 'a')"
        sql(f"UPDATE treadle_events SET line = '{{' WHERE seq = 4 AND execution = {of_a}")
        sql("UPDATE treadle_executions SET summary = NULL WHERE id = 'a'")
        assert store.erase("a", force=True) == Erasure(["a"], ["b"])
        assert SECRET not in stored() and store.load("b").result == "Done."
