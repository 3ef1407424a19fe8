"""A short form of `python -m benchmarks.crashes`, and proof that its audit can fail."""

import shutil

import pytest

from benchmarks import crashes
from treadle import Engine, ToolContext, tool, workflow


def faults(counts):
    return {name: counts[name] for name in crashes.FAULTS if counts[name]}


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    return folder, crashes.kills(folder, 12)


def test_kills_lose_nothing_and_repeat_nothing(killed):
    _, counts = killed
    assert faults(counts) == {}
    assert counts["effects"] == 21 * counts["executions"] > 0
    assert counts["signals"] == 3 * counts["workflows"] > 0


def test_racing_approvers_pay_once(tmp_path):
    counts = crashes.races(tmp_path, approvals=8, racers=4)
    assert faults(counts) == {}
    assert counts["effects"] + counts["calls rejected"] == 8
    assert counts["decisions refused, because another came first"] == 4


@pytest.mark.slow
def test_a_payment_needs_two_of_the_racing_approvers(tmp_path):
    counts = crashes.races(tmp_path, approvals=8, racers=6, needs_two=True)
    assert faults(counts) == {}
    assert counts["payments that rightly wait for a second approver"] == 2
    assert counts["effects"] == counts["payments with two different approvers"]
    assert counts["effects"] + counts["calls rejected"] == 6

    decisions = tmp_path / "decisions"
    decisions.write_text(decisions.read_text().replace("treasurer", "controller"))
    assert faults(crashes.audit(tmp_path)) == {"payments with too few approvers": counts["effects"]}


@pytest.mark.parametrize(
    ("file", "line", "fault"),
    [
        ("effects", "job-0/__main__.0.0", "effects repeated"),
        ("effects", "job-0/stray", "effects unaccounted for"),
        ("effects", "job-0/stray.gated", "effects unapproved"),
        ("effects", None, "completed calls with no effect"),
        ("effects", None, "approved calls with no effect"),
        ("acknowledged", "job-0 9999 CallStarted 1.0", "events acknowledged and lost"),
    ],
)
def test_the_audit_notices(killed, tmp_path, file, line, fault):
    folder = shutil.copytree(killed[0], tmp_path / "copy")
    (folder / file).write_text(f"{(folder / file).read_text()}{line}\n" if line else "")
    assert fault in faults(crashes.audit(folder))


@pytest.mark.parametrize(
    ("sent", "got"), [([0, 1, 2], [0, 0, 2]), ([0, 1, 2], [0, 2]), ([0, 1, 1, 2], [0, 1, 2])]
)
def test_the_audit_notices_a_signal_used_twice_lost_or_logged_twice(tmp_path, sent, got):
    @workflow
    async def office(flow) -> list[int]:
        await flow.receive("next")
        return got

    with Engine(office, tmp_path / "runs.db") as engine:
        execution = engine.run_sync({})
        for value in sent:
            execution.signal("next", value)
        engine.resume_sync(execution)
    assert faults(crashes.audit(tmp_path)) == {"workflows given wrong signals": 1}


@pytest.mark.parametrize("keys", [[], ["a", "stray"]])
def test_the_audit_notices_state_that_is_lost_or_stray(tmp_path, keys):
    @tool
    def send(ctx: ToolContext, ticket: str) -> None:
        ctx.state.update(dict.fromkeys(keys, True))

    @workflow(tools=[send])
    async def job(flow) -> None:
        await flow.call(send, "a")

    with Engine(job, tmp_path / "runs.db") as engine:
        engine.run_sync({}, id="t")
    (tmp_path / "effects").write_text("t/a\n")
    assert faults(crashes.audit(tmp_path)) == {"states unlike their completed calls": 1}
