"""Whoever reads a task is not shown what its models were sent."""

import attrs
import pytest

from tests.core.kit import Bank, agent, call
from treadle import Engine, Message, ModelSettings, Verdict, check, to_jsonl

pytestmark = pytest.mark.anyio

PRIVATE = "private instructions", "private description", "private setting", "private message"


@check("before_model")
def remind(request):
    messages = [*request.messages, Message("user", PRIVATE[3])]
    return Verdict.replace(attrs.evolve(request, messages=messages))


async def test_no_stream_and_no_record_has_a_part_of_a_request(serve, tmp_path):
    options = {
        "instructions": PRIVATE[0],
        "tools": [Bank().pay(description=PRIVATE[1])],
        "settings": ModelSettings(extra={"user": PRIVATE[2]}),
        "checks": [remind],
    }
    with Engine(agent("a", call("pay", amount=1), "Paid.", **options), tmp_path / "a") as engine:
        http, version = (await serve(engine)).http, {"A2A-Version": "1.0"}
        http.timeout = 60  # the first A2A request imports its library
        message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Pay."}]}
        shown = [await http.post("/a2a/message:stream", json={"message": message}, headers=version)]
        (row,) = await engine.list()
        for path in ("/tasks/{}/stream", "/tasks/{}", "/a2a/tasks/{}"):
            shown.append(await http.get(path.format(row.id), headers=version))
        log = to_jsonl(await engine.load(row.id))
    assert all(text in log for text in PRIVATE) and "GenerationStarted" in shown[1].text
    for response in shown:
        assert "Paid." in response.text and "private" not in response.text
