"""The real engine, over HTTP, with the strict mock as its provider."""

import json
import threading

import anyio
import attrs
import pytest

from tests.providers import rules
from tests.providers.mock import APIS, Answer, Broken, Call, MockProvider, Raw, Think
from treadle import Agent, Engine, Limits, ModelSettings, Retry, TaskExecution, attach, tool

pytestmark = pytest.mark.anyio

AT_ONCE = Retry(attempts=3, initial_delay=0)
BUSY = Raw({"error": {"message": "Busy"}}, 503)
DONE = Answer("Done.")


@pytest.fixture(autouse=True)
def nothing_is_refused(provider):
    yield
    assert provider.refusals == []


def look(what: str = "") -> str:
    """Look something up."""
    return f"saw {what}"


@tool(approval=True)
def pay(amount: int = 1) -> str:
    """Pay."""
    return f"paid {amount}"


def engine_for(provider, api, *script, **options):
    provider.script += script
    options = {"tools": [look, pay], "retry": AT_ONCE} | options
    return Engine([Agent("a", model=provider.model(api), **options)])


def reloaded(execution):
    return TaskExecution.from_definition(json.loads(json.dumps(execution.definition)))


def last_request(provider):
    return json.dumps(provider.bodies[-1])


async def test_tokens_over_a_tree(provider, api):
    ask = Call("ask_agent", {"agent": "child", "task": "Go"})
    provider.script += [
        Answer(ask, usage=(5, 0, 1, 0)),
        Answer("Went.", usage=(40, 60, 10, 3)),
        Answer("Done.", usage=(5, 0, 1, 0)),
    ]
    child = Agent("child", model=provider.model(api, "small"))
    execution = await Engine([Agent("a", model=provider.model(api, "big"), delegates=[child])]).run(
        "Hi"
    )
    for each in (execution, reloaded(execution)):
        counts = {
            name: (u.input, u.output, u.cached, u.reasoning) for name, u in each.tokens.items()
        }
        assert counts == {"big": (10, 2, 0, 0), "small": (100, 10, 60, 3)}


async def test_cost_and_unreported_usage(provider):
    script = Answer(Call("look"), usage=(1000, 0, 100, 0)), Answer("Done.", usage=None)
    usage = (await engine_for(provider, "openai", *script).run("Hi")).tokens["gpt-5"]
    assert (usage.input, usage.unknown, usage.cost) == (1000, 1, pytest.approx(0.00225))
    assert usage.estimated_input > 0


async def test_cancelled_during_the_third_generation(provider, tmp_path):
    arrived, release = threading.Event(), threading.Event()
    provider.script += [Answer(Call("look"))] * 2
    provider.script.append(lambda body: (arrived.set(), release.wait(30), DONE)[-1])
    agent = Agent("a", model=provider.model("openai"), tools=[look])
    async with Engine([agent], store=tmp_path / "runs.db") as engine:
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: engine.run("Hi", id="x"))
            assert await anyio.to_thread.run_sync(arrived.wait, 30)
            execution = await engine.load("x")
            execution.cancel()
            await engine.save(execution)
        release.set()
        execution = await engine.load("x")
    usage = execution.tokens["gpt-5"]
    assert (execution.halt_reason, usage.input, usage.output, usage.unknown) == (
        "cancelled",
        20,
        10,
        1,
    )


async def test_stopping_at_any_event_leaves_a_valid_history(provider, api):
    both = Answer(Think("Hm"), Call("look", {"what": "x"}), Call("pay"))
    engine = engine_for(provider, api, both, DONE)
    execution = await engine.run("Hi")
    execution.reject(execution.tool_calls_with_pending_approvals[0].id, "Too dear")
    execution = await engine.resume(execution)
    assert "Too dear" in last_request(provider) and "saw x" in last_request(provider)
    for seq in range(1, len(execution.events)):
        provider.script[:] = [DONE]
        again = await engine.resume(TaskExecution.from_events(execution.events[:seq]))
        while again.halt_reason in ("approval_required", "outcome_unknown"):
            for call in again.tool_calls_with_pending_approvals:
                again.approve(call.id)
            for call in again.tool_calls_in_doubt:
                again.resolve(call.id, error="Lost")
            again = await engine.resume(again)
        assert again.result == "Done."


async def test_a_cancelled_thread_leaves_a_valid_history(provider, api):
    provider.script += [Answer(Call("ask_agent", {"agent": "child", "task": "Pay"}))]
    provider.script += [Answer(Call("pay")), DONE]
    child = Agent("child", model=provider.model(api), tools=[pay])
    engine = Engine([Agent("a", model=provider.model(api), delegates=[child])])
    execution = await engine.run("Hi")
    execution.cancel_thread(execution.tool_calls_with_pending_approvals[0].thread_id)
    assert (await engine.resume(execution)).result == "Done."
    assert "cancelled" in last_request(provider)


@pytest.mark.parametrize("window", [1, 2, 3, 4, 5])
async def test_no_window_separates_a_result_from_its_call(provider, api, window):
    script = [Answer(*[Call("look", {"what": f"n{n}"})] * n) for n in (2, 3, 1)]
    execution = await engine_for(provider, api, *script, DONE, window=window).run("Hi")
    assert execution.result == "Done."
    assert "saw n1" in last_request(provider) and "saw n2" not in last_request(provider)


async def test_a_summary_is_a_valid_request(provider, api):
    turns = [Answer(Think("Hm"), Call("look", {"what": "word " * 200})) for _ in range(4)] + [DONE]
    provider.script += [lambda body: turns.pop(0) if "tools" in body else Answer("The gist.")] * 12
    execution = await engine_for(provider, api, summarize_at=1000).run("Hi")
    assert execution.result == "Done."
    assert "The gist." in last_request(provider)


@pytest.mark.parametrize("api", ["anthropic", "openai-responses", "gemini"])
async def test_signed_reasoning_survives_a_halt_and_a_reload(provider, api, stream):
    settings = ModelSettings(reasoning_effort="low", stream=stream)
    thought = "Pay \u2028 «now» \0"
    execution = await engine_for(
        provider, api, Answer(Think(thought), Call("pay")), settings=settings
    ).run("Hi")
    execution = reloaded(execution)
    execution.approve(execution.tool_calls_with_pending_approvals[0].id)
    assert (
        await engine_for(provider, api, DONE, settings=settings).resume(execution)
    ).result == "Done."
    assert rules.sign(thought) in last_request(provider)


@pytest.mark.parametrize("other", APIS)
async def test_a_handover_to_another_provider(provider, api, other):
    handover = Call("handover_to_agent", {"agent": "b"})
    provider.script += [Answer(Think("Hm"), Call("look"), handover), DONE]
    settings = ModelSettings(reasoning_effort="low")
    second = Agent("b", model=provider.model(other), settings=settings)
    first = Agent("a", model=provider.model(api), tools=[look], transfers=[second])
    assert (await Engine([first]).run("Hi")).result == "Done."


async def test_a_thread_outlives_reasoning_that_is_bound_to_old_instructions():
    handover = Call("handover_to_agent", {"agent": "b"})
    with MockProvider(Answer(Think("Hm"), handover), DONE, binds=True) as provider:
        model = provider.model("anthropic")
        second = Agent("b", model=model, instructions="Two", tools=[look], retry=AT_ONCE)
        first = Agent("a", model=model, instructions="One", transfers=[second])
        assert (await Engine([first]).run("Hi")).result == "Done."
        assert len(provider.refusals) == 1


async def test_a_huge_result_is_an_excerpt_and_an_overflow_a_halt(provider, api):
    def dump() -> str:
        """Dump everything."""
        return "x" * 2_000_000

    too_long = Raw({"error": {"message": "prompt is too long"}}, 400)
    execution = await engine_for(provider, api, Answer(Call("dump")), too_long, tools=[dump]).run(
        "Hi"
    )
    assert (execution.halt_reason, len(provider.bodies)) == ("context_overflow", 2)
    assert len(last_request(provider)) < 200_000 and "excerpt" in last_request(provider)
    assert len(execution.active_thread.messages[-1].text) == 2_000_000


@pytest.mark.parametrize(
    "answer",
    [
        *(Answer(Call("pay", text)) for text in ('{"amount": 1', "null", "[]")),
        Answer(Call("pay", {}), stop="length"),
        Answer(Call("no such.tool")),
    ],
    ids=["cut", "null", "list", "length", "unknown"],
)
async def test_a_bad_call_gets_an_error_and_asks_no_approval(provider, api, answer):
    engine = engine_for(provider, api, answer, DONE, settings=ModelSettings(stream=True))
    execution = await engine.run("Hi")
    assert execution.result == "Done."
    assert [m.is_error for m in execution.active_thread.messages if m.role == "tool"] == [True]


async def test_a_forced_choice_is_released(provider, api):
    settings = ModelSettings(tool_choice="look", reasoning_effort="low")
    await engine_for(provider, api, Answer(Call("look")), DONE, settings=settings).run("Hi")
    choices = [body.get("tool_choice") or body.get("toolConfig") for body in provider.bodies]
    assert ["look" in str(choice) for choice in choices] == [True, False]


async def test_a_typed_answer_and_an_attachment(provider, api):
    @attrs.frozen
    class Verdict:
        cat: bool

    picture = attach(b"GIF89a....")
    engine = engine_for(provider, api, Answer("Yes"), Answer('{"cat": true}'), output=Verdict)
    execution = await engine.run(["A cat?", picture])
    assert execution.output == Verdict(True)
    assert picture.data in last_request(provider)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_broken_stream_is_reset_and_tried_again(provider, api):
    half = Broken(Answer("This answer will never be heard to its very end."), drop=True)
    engine, shown, most = engine_for(provider, api, BUSY, half, DONE), "", ""
    async with engine.stream("Hi") as stream:
        async for item in stream:
            if item.type == "TextDelta":
                shown += item.text
            elif item.type == "TextReset":
                shown, most = "", shown
    assert (most[:4], shown, stream.execution.result) == ("This", "Done.", "Done.")
    assert stream.execution.stats.generations == 1


@pytest.mark.parametrize(
    ("failure", "requests"),
    [
        (BUSY, 3),
        (Raw("Later", 429, {"Retry-After": 3600}), 1),
        (Raw("No", 400), 1),
        (Raw("Who?", 401), 1),
    ],
)
async def test_a_failure_halts_and_can_be_resumed(provider, failure, requests):
    engine = engine_for(provider, "openai", *[failure] * requests, DONE)
    execution = await engine.run("Hi", limits=Limits(max_generations=1))
    assert (execution.halt_reason, len(provider.bodies)) == ("error", requests)
    assert f"HTTP {failure.status}" in execution.halt_detail
    assert (await engine.resume(execution)).result == "Done."


async def test_the_fallback_model_takes_over_in_mid_thread(provider):
    script = Answer(Think("Hm"), Call("look")), BUSY, BUSY, BUSY, DONE
    engine = engine_for(provider, "anthropic", *script, fallback_model=provider.model("openai"))
    execution = await engine.run("Hi")
    assert (execution.result, execution.tokens["gpt-5"].input) == ("Done.", 10)
