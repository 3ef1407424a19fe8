"""The catalogue example, killed halfway, with a scripted model and with the real local one."""

import multiprocessing
import os
import signal
import sys

import pytest

from examples.catalogue import engine as example
from treadle import Reply
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio

SCRIPTED = ScriptedModel([Reply("A fine thing.")])


def run_until_a_text_is_written(store, model):
    def die(event):
        if event.type == "ThreadCompleted":
            os.kill(os.getpid(), signal.SIGKILL)

    example.with_options(store=store, model=model, on_event=die).run_sync("kitchen", id="spring")


def of_type(execution, name):
    return [event for event in execution.events if event.type == name]


@pytest.fixture
def orders(tmp_path, monkeypatch):
    monkeypatch.setenv("PRINT_ORDERS", str(tmp_path / "orders"))
    return tmp_path / "orders"


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL")
@pytest.mark.parametrize(
    "model", [SCRIPTED, pytest.param(None, marks=pytest.mark.real_model)], ids=["scripted", "local"]
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_nothing_finished_runs_again_after_a_kill(model, orders, tmp_path, anyio_backend):
    store = tmp_path / "runs.db"
    child = multiprocessing.get_context("spawn").Process(
        target=run_until_a_text_is_written, args=(store, model)
    )
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL

    async with example.with_options(store=store, model=model) as engine:
        killed = await engine.load("spring")
        finished = {event.thread_id for event in of_type(killed, "ThreadCompleted")}
        assert finished and len(of_type(killed, "ThreadOpened")) == 3

        execution = await engine.resume("spring")
        [call] = execution.tool_calls_with_pending_approvals
        page = call.arguments["page"]
        assert not orders.exists()
        assert any(killed.threads[id].result in page for id in finished)

        await engine.approve("spring", call.id, by="editor")
        execution = await engine.resume("spring")
        assert [wait.detail for wait in execution.waits] == ["printed"]

        for _ in range(2):  # a webhook may be delivered twice
            await engine.signal("spring", "printed", {"tracking": "ZX-1"}, key="delivery-1")
        execution = await engine.resume("spring")

    assert execution.result == "The page is printed, and on its way as parcel ZX-1."
    assert [order.read_text(encoding="utf-8") for order in orders.iterdir()] == [page]
    assert not finished & {event.thread_id for event in execution.events[len(killed.events) :]}
    assert len(of_type(execution, "GenerationCompleted")) == 3
    assert len(of_type(execution, "CallStarted")) == 2  # the stock and the order


async def test_a_rejected_page_is_not_printed(orders):
    engine = example.with_options(model=SCRIPTED)
    execution = await engine.run("office")
    execution.reject(execution.tool_calls_with_pending_approvals[0].id)
    assert "not approved" in (await engine.resume(execution)).result
    assert not orders.exists()


async def test_a_signal_with_no_tracking_number_still_ends_it(orders):
    engine = example.with_options(model=SCRIPTED)
    execution = await engine.run("office")
    execution.approve(execution.tool_calls_with_pending_approvals[0].id)
    execution.signal("printed")
    assert "no tracking number" in (await engine.resume(execution)).result
