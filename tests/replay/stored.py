"""A stored rehearsal can be read, and nothing else. A subclass supplies `location`."""

import pytest

from tests.core.kit import Bank, agent, call, waiting
from treadle import Engine, OutcomeUnknown, Rehearsal, TaskConflictError, Wait, ask_user
from treadle.stores.outbox import Outbox
from treadle_tools.cli import main


def charge() -> None:
    raise OutcomeUnknown()


def render() -> Wait:
    return Wait("done", timeout=3600)


LIVE = {"ask_user": {"question": "Well?"}, "charge": {}, "render": {}}
ENDINGS = {
    "an answer": "Done.",
    "no twin": call("pay", amount=2),
    **{name: call(name, **arguments) for name, arguments in LIVE.items()},
}


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("ending", "save_as"), [*((ending, "r") for ending in ENDINGS), ("ask_user", None)]
)
class StoredRehearsals:
    async def test_it_is_read_and_nothing_else(self, location, ending, save_as, capsys):
        """Its live tools leave a question, a doubt or a wait open."""
        tools = [(bank := Bank()).pay(approval=True), ask_user, charge, render]
        before = Engine(agent("a", call("pay", amount=1), "Done.", tools=tools))
        original = await before.run("Go.", session_id="s")
        original.approve(waiting(original).id, by="maria", remember=True)
        await before.resume(original)

        today = agent("a", call("pay", amount=1), ENDINGS[ending], tools=tools)
        async with Engine(today, location) as engine:
            store, outbox = engine.store, Outbox.of(engine.store)
            (receiver,) = outbox.set_receivers(["test"])
            rehearsal = await engine.rehearse(original, live=list(LIVE), save_as=save_as)
            await engine.save(new := rehearsal.execution)
            await self.refuses_all(engine, new)

            assert Rehearsal.of(await engine.load(new.id), original).matched == rehearsal.matched
            assert store.heads([new.id]) == {new.id: len(new.events)} and len(bank.paid) == 1
            assert store.summary(new.id).finished and store.wake_ups() == []
            assert [*store.open_calls(), *store.open_calls(kind="wait")] == []
            assert [*store.list(due_by=1e12), *store.list(session_id="s")] == []
            assert (await engine.backtest([new.id])).executions == 0
            assert outbox.claim(receiver, 10, 60) == []

            await engine.save(original)  # to show that notices and audits are at work
            (claim,) = outbox.claim(receiver, 10, 60)
            assert claim.notice.execution_id == original.id
        assert main(["audit", "--format", "jsonl", "--store", str(location)]) == 0
        (row,) = capsys.readouterr().out.splitlines()
        assert original.id in row

    async def refuses_all(self, engine, new):
        id, length = new.id, len(new.events)
        last = [event.call_id for event in new.events if event.type == "CallMatched"][-1]
        for drive in (engine.resume, engine.wake):
            assert len((await drive(id)).events) == length
        for decide in (
            lambda: engine.approve(id, last),
            lambda: engine.reject(id, last),
            lambda: engine.answer(id, last, "Yes."),
            lambda: engine.resolve(id, last, retry=True),
            lambda: engine.signal(id, "done"),
            lambda: engine.send(id, "Go on."),
            lambda: engine.cancel(id),
            lambda: engine.rehearse(id),
        ):
            with pytest.raises(TaskConflictError, match=r"rehearsal|has ended"):
                await decide()
        loaded = await engine.load(id)
        for refused in (loaded.fork, loaded.at(2).fork, loaded.request_resume):
            with pytest.raises(TaskConflictError, match="rehearsal"):
                refused()
