"""Workflows, waits and signals over HTTP, on any store. Subclasses have the fixture `orchard`."""

from datetime import UTC, datetime, timedelta

import anyio
import pytest

from treadle_tools.server import DialError, TaskDefinition


async def asleep(site, id):
    with anyio.fail_after(60):
        while not (record := await site.dialer.get(id)).waits or not record.halt_reason:
            await anyio.sleep(0.01)
    return record


@pytest.mark.anyio
class Workflows:
    async def test_a_waiting_task_is_working_until_its_signal_comes(self, orchard):
        dialer = orchard.dialer
        await dialer.create(TaskDefinition({"farm": "Elm", "trees": 3}, "t"))
        record = await asleep(orchard, "t")
        assert (record.state, record.halt_reason, record.waiting) == ("working", "waiting", [])
        waits = [(wait.signal, wait.deadline_ms) for wait in record.waits]
        assert waits == [("paid", None), (None, record.wake_at_ms)]
        (row,) = (await dialer.list(state="working")).items
        assert row.wake_at_ms == record.wake_at_ms
        assert (await dialer.list(state="input_required")).items == []
        assert (await dialer.approvals()).items == []
        assert (await orchard.http.get("/tasks/t/result")).status_code == 202
        with anyio.move_on_after(0.1) as waited:
            await dialer.wait("t")
        assert waited.cancelled_caught

        sent = []
        with anyio.fail_after(60):
            async for item in dialer.stream("t"):
                if item.data.get("reason") == "waiting":
                    await dialer.signal("t", "paid", 5, key="k")
                elif item.data["type"] == "SignalSent":
                    sent.append(item.data["by"])
        assert (item.result, sent) == ("Elm: 5", ["finance"])
        done = await dialer.wait("t")
        assert (done.waits, done.wake_at_ms) == ([], None)
        assert await dialer.signal("t", "paid", 5, key="k") == done
        again = await orchard.http.post("/tasks/t/signals/paid", headers={"Idempotency-Key": "k"})
        assert again.status_code == 200
        with pytest.raises(DialError, match="409"):
            await dialer.signal("t", "paid", 5, key="other")

    async def test_a_task_starts_at_its_time_and_keeps_an_early_signal(self, orchard):
        start = datetime.now(UTC) + timedelta(seconds=1)
        record = await orchard.dialer.create(TaskDefinition("Oak", "t", start_at=start))
        assert (record.state, record.wake_at_ms) == ("working", int(start.timestamp() * 1000))
        await orchard.dialer.signal("t", "not/awaited")
        await orchard.dialer.signal("t", "paid", "early")
        with anyio.fail_after(60):
            done = await orchard.dialer.wait("t")
        assert done.history[-1].text == "Oak: early"
        assert done.history[-1].created_at_ms >= record.wake_at_ms

    async def test_what_is_wrong_is_refused_before_anything_is_written(self, orchard):
        for body, named in (
            ({"input": {}}, "farm"),
            ({"input": {"farm": "Elm", "trees": "x"}}, "trees"),
            ({"input": {"farm": "Elm", "tress": 1}}, "tress"),
            ({"input": ["Elm"]}, "input"),
            ({"input": "Elm", "start_at": "2100-01-01T09:00:00"}, "start_at"),
            ({"input": "Elm", "start_at": 5}, "start_at"),
        ):
            answer = await orchard.http.post("/tasks", json=body)
            assert (answer.status_code, named in answer.text) == (422, True), answer.text
        assert (await orchard.dialer.list()).items == []
        assert (await orchard.http.post("/tasks/t/signals/paid")).status_code == 404
        keys = {"json": {"key": "a"}, "headers": {"Idempotency-Key": "b"}}
        assert (await orchard.http.post("/tasks/t/signals/paid", **keys)).status_code == 422
