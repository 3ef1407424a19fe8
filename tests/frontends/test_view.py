"""The view of whole logs, for the kinds of work that the protocols' own tests leave out."""

import pytest

from treadle import Agent, Engine, Flow, Reply, ToolRequest, Verdict, check, workflow
from treadle.testing import ScriptedModel
from treadle_tools.server.frontends import streams
from treadle_tools.server.frontends import updates as up
from treadle_tools.server.tasks.service import Service

pytestmark = pytest.mark.anyio


class Transcript:
    trailer, has_ended = b"", False

    def __init__(self):
        self.seen, self.lines = up.Seen(), []

    def begin(self):
        return ()

    def write(self, update):
        match update:
            case up.Piece():
                self.lines.append(f"{update.agent}: {update.text}")
            case up.CallMade(call):
                self.lines.append(f"{call.name} {call.arguments}")
            case up.CallEnded(call, outcome, result):
                self.lines.append(f"{call.name} {outcome}: {result}")
            case up.Delegate():
                self.lines.append(f"{update.agent} is {update.status}")
            case up.Completed() | up.Halted():
                self.lines.append(update)
        return ()


async def told(tmp_path, *agents):
    async with Engine(list(agents), tmp_path / "runs.db") as engine:
        execution = await engine.run("go")
        options = {"dispatcher": None, "limits": None, "history": "session", "max_streams": 1}
        service, transcript = Service(engine, has_agents=True, drive=False, **options), Transcript()
        async for _ in streams.stream(service, execution.id, transcript):
            pass
    return transcript.lines


def speaker(name, *replies, **options):
    script = [Reply(r) if isinstance(r, str) else Reply("Wait.", [r]) for r in replies]
    return Agent(name, ScriptedModel(script), description="Speaks.", **options)


def double(number: int) -> int:
    """Double a number."""
    return 2 * number


async def test_a_workflow_shows_its_steps_and_its_output(tmp_path):
    poet = speaker("poet", "A verse.")

    @workflow(delegates=[poet], tools=[double])
    async def compose(flow: Flow, topic: str) -> list[int]:
        """Compose."""
        return [await flow.call(double, len(await flow.ask(poet, topic)))]

    assert (await told(tmp_path, compose))[1:] == [
        *[
            "poet is working",
            "poet: A verse.",
            "poet is completed",
            "ask_agent succeeded: A verse.",
        ],
        *["double {'number': 8}", "double succeeded: 16", "None: [16]", up.Completed([16], None)],
    ]


async def test_only_what_checks_let_through_is_shown(tmp_path):
    checks = [
        check("before_tool", name="cap")(lambda call: Verdict.replace({"number": 1})),
        check("after_tool", name="hide")(lambda result: Verdict.send_back("No.")),
        check("answer", name="tone")(lambda t: Verdict.send_back("No.") if t == "Rude." else None),
    ]
    script = ToolRequest("double", {"number": 999}), "Rude.", "Polite."
    assert await told(tmp_path, speaker("clerk", *script, tools=[double], checks=checks)) == [
        *["double {'number': 1}", "double failed: A check withheld the result."],
        *["clerk: Polite.", up.Completed(None, None)],
    ]


async def test_an_answer_that_a_check_halts_never_shows(tmp_path):
    halt = check("answer", name="stop")(lambda text: Verdict.halt("Not that."))
    (ending,) = await told(tmp_path, speaker("clerk", "A secret.", checks=[halt]))
    assert ending.reason == "check_failed"
    assert "secret" not in ending.detail


async def test_a_handover_changes_the_speaker(tmp_path):
    handover = ToolRequest("handover_to_agent", {"agent": "back"})
    front = speaker("front", handover, transfers=[speaker("back", "Hello.")])
    assert (await told(tmp_path, front))[:-1] == [
        *["front: Wait.", "handover_to_agent {'agent': 'back'}"],
        *["handover_to_agent succeeded: Handed over to back.", "back: Hello."],
    ]
