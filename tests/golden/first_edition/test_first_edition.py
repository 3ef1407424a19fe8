"""A reply that the first release asked for is read by its rules, and the next one by today's."""

from pathlib import Path

import anyio
import attrs
import pytest

from tests.features.helpers import approve_all, of_type, reloaded, results
from tests.golden.first_edition import team
from treadle import Engine, open_store, read_jsonl, to_jsonl
from treadle.testing import assert_replays

HERE = Path(__file__).parent
every_log = pytest.mark.parametrize("name", [agent.name for agent in team.AGENTS])


def logged(name):
    return read_jsonl(HERE / f"{name}.jsonl").execution


@every_log
def test_it_verifies_and_exports_byte_for_byte(name):
    assert_replays(team.engine(), logged(name))
    assert to_jsonl(logged(name)).encode() == (HERE / f"{name}.jsonl").read_bytes()


@every_log
def test_it_resumes_from_every_event_and_still_verifies(name):
    whole, engine = logged(name), team.engine()
    for event in whole.events:
        execution = engine.resume_sync(whole.at(event.seq))
        assert not any(asked.replaces for asked in of_type(execution, "ApprovalRequested"))
        assert_replays(engine, reloaded(execution))


@pytest.mark.parametrize("forked", [False, True])
def test_its_approvals_stand(forked):
    engine, execution = team.engine(), logged("calls")
    assert anyio.run(engine.obstacles, execution) == []
    execution = engine.resume_sync(approve_all(execution.fork() if forked else execution))
    assert results(execution)[1:] == ["2030-01-02 09:30 for 2", "Approve"]
    # The near miss that was refused before is now taken, and the union's members have names.
    execution = engine.resume_sync(approve_all(execution))
    assert results(execution)[3:] == ["2030-01-02 09:30 for 2", "Refuse"]
    assert_replays(engine, reloaded(execution))


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("drafted", team.Refund(900)),
        ("alike", team.Approve("Fine.")),
        ("swallowed", team.NoFlight()),
    ],
)
def test_its_output_stays_what_it_was(name, output):
    with open_store(":memory:") as store:
        store.save(logged(name))
        assert anyio.run(Engine(team.AGENTS, store).load, name).output == output


def test_an_answer_that_it_could_not_read_is_asked_for_again_and_read():
    assert team.engine().resume_sync(logged("unread")).output == team.Refund(90)


def test_verify_still_sees_a_change_of_the_agents():
    drafted = next(agent for agent in team.AGENTS if agent.name == "drafted")
    engine = Engine(attrs.evolve(drafted, output=team.Flight))
    assert anyio.run(engine.verify, logged("drafted")).divergence.kind == "instructions"
