"""Files that a tool returns for the model to look at."""

import base64
import json

import pytest

from tests.core.kit import Script, agent, call, reloaded
from treadle import Agent, Attachment, Engine, Flow, TaskExecution, Verdict, attach, check, workflow
from treadle.execution.data.deferred import held

pytestmark = pytest.mark.anyio

PNG = attach(b"\x89PNG\r\n\x1a\n" + bytes(90_000), name="shot.png")


async def result_of(value, store=None, **options):
    def look():
        return value

    engine = Engine(agent("a", call("look"), "Seen.", tools=[look]), store, **options)
    execution = await engine.run("Look.")
    assert await engine.verify(execution)
    execution = engine.store.load(execution.id) if store else reloaded(execution)
    return execution.threads["__main__"].messages[2]


@pytest.mark.parametrize("store", [None, ":memory:"])
@pytest.mark.parametrize(("value", "text"), [(PNG, ""), (["A.", PNG, "B."], "A.\n\nB.")])
async def test_the_result_has_them_and_its_text_does_not(value, text, store):
    result = await result_of(value, store)
    assert (result.text, result.attachments) == (text, (PNG,))


async def test_a_store_keeps_the_file_once(tmp_path):
    def look():
        return PNG

    engine = Engine(agent("a", call("look"), call("look"), "Seen.", tools=[look]), tmp_path / "a")
    execution = await engine.run("Look.")
    ended = [e for e in engine.store.load(execution.id).events if e.type == "CallCompleted"]

    assert len({held(e.attachments[0], "data").hash for e in ended}) == 1


@pytest.mark.parametrize("wrong", [Attachment("image/png"), Attachment("image/png", "not base64!")])
async def test_one_that_cannot_be_stored_is_no_failure(wrong):
    result = await result_of(wrong)
    assert "The tool ran" in result.text and not result.is_error and not result.attachments


async def test_secrets_are_taken_out():
    secure = {"key": "sk-very-secret"}
    result = await result_of(attach(b"key=sk-very-secret", "text/plain"), secure_context=secure)
    assert b"sk-very" not in base64.b64decode(result.attachments[0].data)


@pytest.mark.parametrize(
    ("verdict", "kept"), [(None, 1), (Verdict.replace("x"), 0), (Verdict.send_back("No."), 0)]
)
async def test_a_check_sees_them_and_any_change_drops_them(verdict, kept):
    seen = []
    guard = check("after_tool")(lambda result: seen.extend(result.attachments) or verdict)
    assert len((await result_of(PNG, checks=[guard])).attachments) == kept and seen == [PNG]


async def test_verify_notices_another_file():
    engine = Engine(agent("a", call("look"), "Seen.", tools=[_look]))
    text = json.dumps((await engine.run("Look.")).definition).replace("AAAAAAAA", "AAAABAAA", 1)
    report = await engine.verify(TaskExecution.from_definition(json.loads(text)))
    assert report.divergence.kind == "messages"


def _look() -> Attachment:
    return PNG


_look.__name__ = "look"


@pytest.mark.parametrize(("keep", "shown"), [(0, [0, 0, 1]), (2, [0, 1, 1]), (None, [1, 1, 1])])
async def test_old_ones_can_be_left_out(keep, shown):
    model = Script(*[call("look")] * 3, "Seen.")
    engine = Engine(Agent("a", model, tools=[_look], keep_attachments=keep))
    execution = await engine.run(["Look.", PNG])
    first, *rest = model.requests[-1].messages
    assert [len(m.attachments) for m in rest[1::2]] == shown and first.attachments
    assert ("No longer shown: shot.png" in rest[1].text) == (keep is not None)
    assert model.requests[1].messages[2].attachments and await engine.verify(execution)
    other = Engine(Agent("a", model, tools=[_look], keep_attachments=1 if keep else 2))
    assert not await other.verify(execution)


async def test_a_workflow_is_given_one_as_a_value():
    @workflow(tools=[_look])
    async def code(flow: Flow) -> str:
        return (await flow.call(_look)).name

    assert (await Engine(code).run("Go.")).result == "shot.png"
