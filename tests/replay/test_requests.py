"""The log gives back what each model call was sent."""

import itertools
import json
import random

import attrs
import pytest

from tests.core.kit import Bank, Script, agent, ask, call, events_of, hand_to, reloaded, reply
from tests.golden.test_golden import HERE
from treadle import (
    Agent,
    Attachment,
    Engine,
    Limits,
    Message,
    ModelSettings,
    TaskExecutionError,
    ToolRequest,
    Verdict,
    check,
    open_store,
    read_jsonl,
    to_jsonl,
    tool,
)
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio

FIELDS = ["agent_id", "thread_id", "turn", "instructions", "settings", "output_schema", "purpose"]


def essence(request):
    return [getattr(request, name) for name in FIELDS], [*request.tools], [*request.messages]


def logged(execution):
    return [execution.request_at(e.seq) for e in events_of(execution, "GenerationStarted")]


def notes(count):
    return [*(call("note", text=f"{n} " * 200) for n in range(count)), "Done."]


@attrs.frozen
class Total:
    sum: int


async def test_it_is_what_every_kind_of_call_was_sent(tmp_path):
    sent = []
    scripts = {"a": [ask("b"), hand_to("c")], "b": ['{"sum": 1}'], "c": notes(8)}

    def answer(request):
        sent.append(essence(request))
        is_turn = request.purpose == "turn"
        return reply(scripts[request.agent_id][request.turn] if is_turn else "a")

    forced = ModelSettings(temperature=0.5, tool_choice="required", extra={"seed": 1})
    shown = {"window": 9, "summarize_at": 500, "max_result_chars": 300}
    b = Agent("b", instructions=lambda ctx: f"In {ctx.thread_id}.", output=Total)
    c = Agent("c", instructions="Note it. " * 100, tools=[Bank().note], settings=forced, **shown)
    team = [Agent("a", delegates=[b], transfers=[c]), Agent("z")]
    engine = Engine(team, tmp_path / "runs.db", model=ScriptedModel(answer))
    execution = await engine.run("Go.", route=True)
    assert {fields[-1] for fields, _, _ in sent} == {"turn", "routing", "summary"}
    for copy in (execution, reloaded(execution), engine.store.load(execution.id), execution.fork()):
        assert [essence(request) for request in logged(copy)] == sent


async def test_each_distinct_text_is_logged_once():
    turns = iter(range(99))
    model = Script(*notes(9))
    instructions = lambda ctx: ("Even. ", "Odd. ")[next(turns) % 2] * 50  # noqa: E731
    execution = await Engine(Agent("a", model, instructions=instructions, tools=[Bank().note])).run(
        "Go."
    )
    text = to_jsonl(execution)
    assert (text.count("Even. " * 49), text.count("Odd. " * 49), text.count("properties")) == (
        1,
        1,
        1,
    )
    assert [r.instructions for r in logged(execution)] == [r.instructions for r in model.requests]


async def bytes_stored(path, turns, instructions):
    steps = [call("note", text=f"Note {n}.") for n in range(turns)]
    noter = agent("a", *steps, "Done.", instructions=instructions, tools=[Bank().note])
    execution = await Engine(noter).run("Go.", limits=Limits(max_iterations=None))
    assert execution.result == "Done."
    with open_store(path) as store:
        store.save(execution)
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("texts", "most"), [(1, 1200), (2, 1200), (999, 6000)])
async def test_a_turn_takes_the_same_room_however_many_came_before(tmp_path, texts, most):
    """The instructions, of 2 kB, are fixed, or alternate, or are new at every turn."""

    def instructions(ctx):
        return random.Random(next(turns) % texts).randbytes(1000).hex()

    turns = itertools.count()
    sizes = [await bytes_stored(tmp_path / f"{n}.db", n, instructions) for n in (0, 80, 160)]
    early, late = (sizes[1] - sizes[0]) / 80, (sizes[2] - sizes[1]) / 80
    assert late <= most and late < 1.3 * early


async def test_a_store_keeps_long_instructions_once_for_all_executions(tmp_path):
    with Engine(agent("a", "Done.", instructions="Policy 17. " * 100), tmp_path / "a") as engine:
        for _ in range(5):
            await engine.run("Go.")
    assert (tmp_path / "a").read_bytes().count(b"Policy 17. " * 50) <= 2


async def test_it_is_what_a_check_made_of_the_request_and_the_log_stays_linear():
    @check("before_model")
    def mask(request):
        masked = [attrs.evolve(m, text=m.text.upper()) for m in request.messages]
        messages = [*masked, Message("user", f"Turn {request.turn}.")]
        return Verdict.replace(attrs.evolve(request, instructions="Masked.", messages=messages))

    sizes = []
    for count in (20, 40):
        model = Script(*notes(count))
        execution = await Engine(Agent("a", model, tools=[Bank().note], checks=[mask])).run("Go.")
        assert list(map(essence, logged(reloaded(execution)))) == list(map(essence, model.requests))
        sizes.append(len(to_jsonl(execution)))
    assert sizes[1] < 2.2 * sizes[0]


async def test_secrets_and_credentials_are_left_out():
    @check("before_model")
    def add(request):
        messages = [*request.messages, Message("user", "Use sk-very-secret.")]
        return Verdict.replace(attrs.evolve(request, messages=messages))

    extra = {"mcp_servers": [{"authorization_token": "other-secret"}], "max_tokens": 5}
    options = {"instructions": "Key: sk-very-secret", "settings": ModelSettings(extra=extra)}
    engine = Engine(agent("a", "Done.", checks=[add], **options))
    execution = await engine.run("Go.", secure_context={"key": "sk-very-secret"})
    assert "-secret" not in to_jsonl(execution)
    (request,) = logged(execution)
    assert request.instructions == "Key: [redacted]" and request.settings.extra["max_tokens"] == 5


async def test_a_secret_is_in_no_part_of_a_request():
    secret = 'sk-"véry"-hidden'

    @check("before_model")
    def add(request):
        file = Attachment("image/png", url=f"https://files.example/?key={secret}", name=secret)
        asked = ToolRequest("look", {"key": secret}, "x")
        added = Message("user", "", attachments=(file,)), Message("assistant", "", (asked,))
        added += (Message("tool", secret, call_id="x"),)
        return Verdict.replace(attrs.evolve(request, messages=[*request.messages, *added]))

    def look(key: str = secret) -> str:
        return secret

    model = ScriptedModel(lambda request: reply("Done." if request.turn else call("look")))
    looker = Agent(
        "a",
        model,
        instructions=lambda ctx: f"Use {ctx.secure_context['key']}.",
        tools=[tool(look, description=f"It takes {secret}.")],
        settings=ModelSettings(extra={"user": secret, secret: 1}),
        checks=[add],
    )
    execution = await Engine(looker).run("Go.", secure_context={"key": secret})
    assert len(logged(execution)) == 2
    for request in logged(execution):
        assert "hidden" not in repr(essence(request))


async def test_an_engine_can_leave_instructions_out():
    engine = Engine(agent("a", "Done.", instructions="Our own words."), log_instructions=False)
    execution = await engine.run("Go.")
    assert "own words" not in to_jsonl(execution) and await engine.verify(execution)
    assert logged(execution)[0].instructions == "[not logged]"


async def test_an_old_log_has_none_and_another_event_is_refused():
    execution = read_jsonl(HERE / "logs" / "board.jsonl").execution
    assert set(logged(execution)) == {None}
    with pytest.raises(TaskExecutionError, match="Only GenerationStarted"):
        execution.request_at(1)


async def test_verify_shows_each_change_as_a_diff_and_can_go_on():
    def team(words, limit, description):
        pay = Bank().pay(approval=lambda amount: amount > limit, description=description)
        steps = call("pay", amount=5), call("pay", amount=6), "Done."
        return Engine(agent("a", *steps, instructions=f"Be kind.\n{words}", tools=[pay]))

    execution = await team("Be brief.", 9, "Pay.").run("Go.")
    today = team("Be thorough.", 1, "Send money.")
    assert len((await today.verify(execution)).divergences) == 1
    tools, words, *rules = (await today.verify(execution, keep_going=True)).divergences
    assert words.diff.splitlines()[-3:] == [" Be kind.", "-Be brief.", "+Be thorough."]
    assert f'+  "description": {json.dumps("Send money.")},' in tools.diff.splitlines()
    assert [each.kind for each in rules] == ["approval", "approval"]


async def test_what_was_logged_of_requests_goes_with_an_erased_turn():
    @check("before_model")
    def shout(request):
        loud = [attrs.evolve(m, text=m.text.upper()) for m in request.messages]
        return Verdict.replace(attrs.evolve(request, messages=[*request.messages, *loud]))

    engine = Engine(agent("a", "Done.", checks=[shout]), ":memory:")
    for id in ("private", "second"):
        await engine.run(f"The {id} words.", id=id, session_id="s", history="conversation")
    await engine.erase("private")
    later = await engine.load("second")
    assert "private" not in to_jsonl(later).lower() and logged(later) == [None]
