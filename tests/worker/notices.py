"""What notices do on both stores. Subclasses have the fixtures `store`, `engine` and `sql`."""

import asyncio
import threading

import anyio
import pytest

from tests.postgres import app
from tests.postgres.conftest import reaches, until, working
from tests.worker.kinds import waiter_that_fails
from treadle import Agent, Engine, OutcomeUnknown, Reply, TaskExecution, ToolRequest, ask_user
from treadle.runtime.plan import outcomes
from treadle.stores import stop_notices
from treadle.stores.outbox import Outbox
from treadle.testing import ScriptedModel
from treadle_tools.worker import notifier
from treadle_tools.worker.notifier import Notifier


def wire() -> str:
    """Send money, and never learn whether it went."""
    raise OutcomeUnknown("The bank hung up.")


def refuse(notice):
    raise RuntimeError("the password is hunter2")


@pytest.mark.anyio
class Notices:
    @pytest.fixture(autouse=True)
    def _short_times(self, monkeypatch):
        monkeypatch.setattr(notifier, "POLL_SECONDS", 0.01)
        monkeypatch.setattr(notifier, "FIRST_RETRY_SECONDS", 0.005)
        monkeypatch.setattr(notifier, "GRACE_SECONDS", 0.02)

    @pytest.fixture
    def take(self, store):
        """Gives the notices that have been made since it was last called."""
        outbox = Outbox.of(store)
        (number,) = outbox.set_receivers(["test"])

        def take():
            outbox.settle(claims := outbox.claim(number, 100, 60), [])
            return [claim.notice for claim in claims]

        return take

    async def test_an_approval_and_an_end_are_told_whoever_drives(self, engine, take):
        halted = await engine.run("pay", id="a", tenant="north", metadata={"desk": 3})
        (asked,) = take()
        assert (asked.kind, asked.execution_id, asked.tenant) == ("approval", "a", "north")
        assert [asked.call] == list(halted.tool_calls_with_pending_approvals)
        assert asked.summary.metadata == {"desk": 3}

        await engine.approve(asked.address, asked.call.id)
        done = await engine.resume(asked.address)
        await engine.forget(asked.address, "pay")
        (end,) = take()
        assert (end.kind, end.call, end.seq) == ("finished", None, len(done.events))

        await engine.send(asked.address, "more")
        await engine.resume(asked.address)
        (again,) = take()
        assert again.kind == "finished"
        assert len({asked.id, end.id, again.id}) == 3

    async def test_questions_and_doubts_are_told_and_so_is_a_second_doubt(self, store, take):
        calls = [ToolRequest("ask_user", {"question": "Which?"}), ToolRequest("wire", {})]
        agent = Agent("a", ScriptedModel([Reply(tool_calls=calls)]), tools=[ask_user, wire])
        async with Engine(agent, store) as engine:
            await engine.run("Go", id="a")
            doubt, question = sorted(take(), key=lambda notice: notice.kind)
            assert (doubt.kind, question.kind) == ("doubt", "question")
            assert question.call.detail == "Which?"
            await engine.resolve("a", doubt.call.id, retry=True)
            await engine.resume("a")
            (second,) = take()
            assert (second.kind, second.id != doubt.id) == ("doubt", True)
            await engine.cancel("a")
            assert [(n.kind, n.summary.halt_reason) for n in take()] == [("finished", "cancelled")]

    async def test_a_halt_is_told_only_if_it_needs_somebody(self, store, take, monkeypatch):
        monkeypatch.setattr(outcomes, "pause_in_outage", lambda halts: 3600)
        async with Engine(waiter_that_fails("other", "transient"), store) as engine:
            await engine.run("1", id="broken")
            retrying = await engine.run("1", id="retries")
            assert (await engine.run("3600", id="waits")).halt_reason == "waiting"
            assert [(n.kind, n.execution_id) for n in take()] == [("halted", "broken")]

            retrying.halt("error", "No worker has its agent.")
            await engine.save(retrying)
            assert [n.summary.halt_detail for n in take()] == ["No worker has its agent."]

    async def test_a_follow_up_that_is_saved_whole_is_told(self, store, take):
        with Engine(app.clerk) as storeless:
            store.save(execution := await storeless.run("one"))
            execution.send("two")
            store.save(await storeless.resume(execution))
        assert [notice.kind for notice in take()] == ["finished"] * 2

    async def test_a_store_that_never_had_a_receiver_keeps_none(self, engine, store, sql):
        async with working(store):
            await engine.submit("pay", id="a")
            await reaches(store, "a", "approval_required")
        await engine.run("hello")
        assert sql("SELECT count(*) FROM treadle_notices") == [(0,)]

    async def test_a_rehearsal_makes_none_and_metadata_cannot_pose_as_one(self, engine, take, sql):
        await engine.run("hello", id="a", metadata={"rehearsal_of": "\0 \\u é"})
        assert len(take()) == 1
        sql("""UPDATE treadle_executions SET summary = '{"rehearsal_of":"b"}'""")
        sql("UPDATE treadle_executions SET halt_reason = 'cancelled'")
        assert take() == []

    async def test_saving_the_same_log_again_makes_none(self, engine, store, take):
        done = await engine.run("hello", id="a")
        store.save(TaskExecution.from_events(done.events))
        assert len(take()) == 1

    async def test_a_repair_repeats_none(self, engine, store, take, sql):
        await engine.run("pay", id="a")
        await engine.run("hello", id="b")
        assert len(take()) == 2
        sql("UPDATE treadle_executions SET halt_reason = NULL")
        assert (store.repair().rebuilt, take()) == (["a", "b"], [])
        await engine.cancel("a")
        assert len(take()) == 1

    async def test_deleting_an_execution_deletes_its_notices(self, engine, store, take, sql):
        await engine.run("pay", id="a")
        await engine.run("pay", id="a", tenant="north")
        await engine.run("pay", id="a", tenant="south")
        store.delete("a")
        store.erase(tenant="south", force=True)
        assert sql("SELECT count(*) FROM treadle_notices") == [(1,)]
        assert [notice.tenant for notice in take()] == ["north"]

    async def test_a_damaged_notice_is_still_delivered(self, engine, take, sql):
        await engine.run("pay", id="a")
        sql("UPDATE treadle_notices SET call = '{'")
        assert [(n.kind, n.execution_id, n.call) for n in take()] == [("approval", "a", None)]

    async def test_a_worker_tells_each_receiver_under_one_id(self, engine, store):
        plain, awaited = [], []

        async def hear(notice):
            awaited.append(notice)

        async with working(store, notify=[plain.append, hear, lambda n: hear(n)]):
            await engine.submit("hello")
            await until(lambda: plain and len(awaited) == 2)
        assert awaited == plain * 2

    async def test_a_failure_is_tried_again_under_the_same_id(self, engine, sql):
        seen, failures = [], [RuntimeError(), SystemExit(), asyncio.CancelledError()]

        async def flaky(notice):
            seen.append(notice)
            if failures:
                raise failures.pop()

        async with Notifier(engine, [flaky]).running():
            await engine.run("hello")
            await until(lambda: sql("SELECT count(*) FROM treadle_notices") == [(0,)])
        assert seen == seen[:1] * 4

    async def test_a_stuck_receiver_holds_up_nobody(self, engine, store, sql):
        freed, seen = threading.Event(), []
        try:
            async with working(store, notify=[lambda _: freed.wait(), refuse, seen.append]):
                for _ in range(2 * notifier.AT_ONCE):
                    await engine.submit("hello")
                await until(lambda: len(seen) == 2 * notifier.AT_ONCE)
        finally:
            freed.set()
        assert sql("SELECT count(*), count(claim) FROM treadle_notices") == [(32, 0)]

    async def test_a_delivery_that_takes_too_long_fails(self, engine, store, monkeypatch):
        monkeypatch.setattr(notifier, "DELIVERY_SECONDS", 0.005)

        async def hang(notice):
            await anyio.sleep_forever()

        async with Notifier(engine, [hang]).running():
            await engine.run("hello")
            (failing,) = await until(Outbox.of(store).failing)
        assert failing.error == "It raised TimeoutError."

    async def test_what_keeps_failing_is_shown_and_is_tried_at_a_restart(self, engine, store, sql):
        outbox, seen = Outbox.of(store), []
        async with Notifier(engine, [refuse]).running():
            await engine.run("hello")
            assert await until(outbox.failing) == [("refuse", 1, "It raised RuntimeError.")]
        sql("UPDATE treadle_notices SET due_at = due_at + 3600")
        async with Notifier(engine, [seen.append]).running():  # mended, and under another name
            await until(lambda: seen and not outbox.failing())

    async def test_processes_share_the_work_and_a_dead_ones_claim_lapses(self, engine, store, sql):
        outbox = Outbox.of(store)
        (number,) = outbox.set_receivers(["test"])
        for id in "abc":
            await engine.run("hello", id=id)
        dead, living = outbox.claim(number, 2, 60), outbox.claim(number, 2, 60)
        assert [claim.notice.execution_id for claim in (*dead, *living)] == ["a", "b", "c"]
        outbox.settle(living, [])
        assert (outbox.set_receivers(["test"]), outbox.claim(number, 2, 60)) == ([number], [])

        sql("UPDATE treadle_notices SET due_at = due_at - 61")
        assert [c.notice for c in outbox.claim(number, 2, 60)] == [c.notice for c in dead]
        outbox.settle([], [(claim, 0, "It thawed.") for claim in dead])
        assert outbox.claim(number, 2, 60) == []

    async def test_receivers_keep_their_notices_as_the_list_changes(self, engine, store, sql):
        outbox = Outbox.of(store)
        first, second = outbox.set_receivers(["first", "second"])
        await engine.run("hello")
        *kept, third = outbox.set_receivers(["second", "first", "third"])
        assert (kept, outbox.claim(third, 1, 60)) == ([second, first], [])
        assert outbox.set_receivers(["second"]) == [second]
        assert sql("SELECT receiver FROM treadle_notices") == [(second,)]
        stop_notices(store)
        await engine.run("hello")
        assert sql("SELECT receiver FROM treadle_notices") == []
