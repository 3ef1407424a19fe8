"""How the engine counts attempts: mends, deadlines, and what a reply leaves in the log."""

import itertools
import threading

import anyio
import pytest

from tests.providers import wire
from tests.providers.mock import Answer, Call, Drip, Raw
from tests.providers.test_engine import BUSY, DONE, look, reloaded
from treadle import (
    Agent,
    Citation,
    Engine,
    ModelError,
    ModelSettings,
    Price,
    Reply,
    Retry,
    Usage,
    Verdict,
    check,
)
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio

ONCE = Retry(attempts=1, initial_delay=60)


def failed_attempts(execution):
    return [event for event in execution.events if event.type == "AttemptFailed"]


async def test_a_mend_is_logged_and_is_no_retry(provider):
    provider.script += [Answer(Call("look")), DONE, DONE]
    model, spare = provider.model("openai", "gpt-6-sol"), ScriptedModel(["Spare"])
    engine = Engine(Agent("a", model, tools=[look], retry=ONCE, fallback_model=spare))
    first, second = await engine.run("Hi"), await engine.run("Hi")
    assert (first.result, second.result, failed_attempts(second)) == ("Done.", "Done.", [])
    [mend] = failed_attempts(first)
    assert (mend.delay, "tools to the Responses API" in mend.error) == (0, True)
    assert (await engine.verify(first)).ok


async def test_the_retries_are_whole_after_a_mend(provider):
    provider.script += [BUSY, DONE]
    model, retry = provider.model("openai", "gpt-6-sol"), Retry(attempts=2, initial_delay=0)
    assert (await Engine(Agent("a", model, tools=[look], retry=retry)).run("Hi")).result == "Done."


async def test_routing_with_a_model_that_cannot_be_forced(provider):
    provider.script += [Answer(Call("handover_to_agent", {"agent": "b"})), DONE]
    model = provider.model("anthropic", "claude-sonnet-5-5")
    agents = [Agent(name, model, description=name, retry=ONCE) for name in "ab"]
    execution = await Engine(agents).run("Hi", route=True)
    assert (execution.result, execution.active_thread.agent_id) == ("Done.", "b")


async def test_routing_keeps_the_agents_settings_but_not_its_limit(provider):
    provider.script += [Answer(Call("handover_to_agent", {"agent": "b"})), DONE]
    extra = {"service_tier": "flex", "max_tokens": 5, "tool_choice": "none"}
    settings = ModelSettings(reasoning_effort="low", max_output_tokens=5, extra=extra)
    model = provider.model("openai", "ours")
    agents = [Agent("a", model, description="a", settings=settings), Agent("b", model)]
    await Engine(agents).run("Hi", route=True)
    routing = provider.bodies[0]
    assert (routing["reasoning_effort"], routing["service_tier"]) == ("low", "flex")
    assert routing["tool_choice"]["function"] == {"name": "handover_to_agent"}
    assert "max_tokens" not in routing


async def test_executions_that_meet_one_refusal_together_all_go_on(provider):
    def refuse(body):
        together.wait(30)
        return Raw({"error": {"message": "Use 'max_completion_tokens' instead"}}, 400)

    async def run():
        executions.append(await engine.run("Hi"))

    together, executions = threading.Barrier(8), []
    provider.script += [refuse] * 8 + [DONE] * 8
    model, limited = provider.model("openai", "ours"), ModelSettings(max_output_tokens=9)
    engine = Engine(Agent("a", model, settings=limited, retry=ONCE))
    async with anyio.create_task_group() as group:
        for _ in range(8):
            group.start_soon(run)
    assert [(e.result, len(failed_attempts(e))) for e in executions] == [("Done.", 1)] * 8


async def test_a_model_that_mends_for_ever_is_stopped():
    def refuse(request):
        raise ModelError("Mended again", "transient", mended=True)

    execution = await Engine(Agent("a", ScriptedModel(refuse), retry=ONCE)).run("Hi")
    assert (execution.halt_reason, len(failed_attempts(execution))) == ("error", 20)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_deadline_ends_a_stream_that_goes_on_for_ever(provider):
    provider.script.append(Drip(itertools.repeat(wire.sse([wire.chunk(content="x")]))))
    agent = Agent("a", provider.model("openai"), retry=Retry(deadline=0.3))
    execution = await Engine(agent).run("Hi")
    assert (execution.halt_cause, failed_attempts(execution)) == ("transient", [])
    assert "deadline" in execution.halt_detail


async def test_the_fallback_has_a_deadline_of_its_own():
    class Slow:
        def __init__(self, name, seconds):
            self.name, self.seconds = name, seconds

        async def generate(self, request):
            await anyio.sleep(self.seconds)
            return Reply(self.name)

    agent = Agent("a", Slow("slow", 60), fallback_model=Slow("spare", 0), retry=Retry(deadline=0.3))
    assert (await Engine(agent).run("Hi")).result == "spare"


async def test_no_wait_is_begun_that_would_pass_the_deadline(provider):
    provider.script.append(Raw("Later", 429, {"Retry-After": 100}))
    agent = Agent("a", provider.model("openai"), retry=Retry(deadline=90))
    execution = await Engine(agent).run("Hi")
    assert ("Later" in execution.halt_detail, failed_attempts(execution)) == (True, [])


async def test_citations_are_logged_with_their_reply():
    sources = Citation("https://example.com", "Tea", "It is hot.", 0, 3), Citation(title="Notes")
    execution = await Engine(Agent("a", ScriptedModel([Reply("Hot", citations=sources)]))).run("Hi")
    assert reloaded(execution).active_thread.messages[-1].citations == sources


async def test_a_replaced_answer_loses_its_citations():
    model = ScriptedModel([Reply("Hot", citations=[Citation(quote="It is hot.")])])

    @check("answer")
    def redact(text: str):
        return Verdict.replace("Warm")

    execution = await Engine(Agent("a", model, checks=[redact])).run("Hi")
    assert (execution.result, execution.active_thread.messages[-1].citations) == ("Warm", ())


@pytest.mark.parametrize(("key", "name"), [("groq:m", "m"), ("mistral:7b", "mistral:7b")])
async def test_a_prices_key_may_have_any_prefix_or_look_as_if_it_had(key, name):
    model = ScriptedModel([Reply("Hi", usage=Usage(1_000_000, 0))], name=name)
    execution = await Engine(Agent("a", model), prices={key: Price(2, 0)}).run("Hi")
    assert execution.usage.cost == 2


@pytest.mark.parametrize(("prices", "cost"), [(None, 7), ({"m": Price(2, 0)}, 2)])
async def test_a_reported_charge_gives_way_to_the_users_own_price(provider, prices, cost):
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0, "cost": 7, "cost_details": {}}
    provider.script.append(Raw({"choices": [{"message": {"content": "Hi"}}], "usage": usage}))
    execution = await Engine(Agent("a", provider.model("openai", "m")), prices=prices).run("Hi")
    assert execution.usage.cost == cost


async def test_a_cost_that_the_users_own_model_gives_stands():
    model = ScriptedModel([Reply("Hi", usage=Usage(1_000_000, 0, cost=7))], name="m")
    assert (await Engine(Agent("a", model), prices={"m": Price(2, 0)}).run("Hi")).usage.cost == 7
