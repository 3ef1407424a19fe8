"""A model's rate is shared by all of an engine's executions, and so is a refusal's pause."""

import asyncio
import random
import threading
from types import SimpleNamespace
from unittest.mock import patch

import anyio
import pytest

from tests.providers.mock import Answer, Raw
from tests.simulation.loop import VirtualLoop
from treadle import (
    Agent,
    DefinitionError,
    Engine,
    ModelError,
    ModelSettings,
    Rate,
    RateLimitError,
    Reply,
    Retry,
    TaskExecution,
    Usage,
)
from treadle.models import retries
from treadle.runtime import throttle
from treadle.testing import ScriptedModel

both_loops = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


class Timed:
    """Notes when each input was sent. It raises `errors` first, and takes `seconds` to reply."""

    def __init__(self, *errors, seconds=0, tokens=2, name="ours"):
        self.name, self.errors, self.seconds, self.tokens = name, list(errors), seconds, tokens
        self.inputs, self.times, self.open, self.most_open = [], [], [], 0

    async def generate(self, request):
        self.inputs.append(request.messages[0].text)
        self.times.append(round(anyio.current_time(), 3))
        if self.errors:
            raise self.errors.pop(0)
        self.open.append(request)
        self.most_open = max(self.most_open, len(self.open))
        try:
            await anyio.sleep(self.seconds)
        finally:
            self.open.pop()
        return Reply("Hi", usage=Usage(self.tokens, 0))


def engine_for(model, rate=None, **options):
    return Engine([Agent("a", model, **options)], rates=rate and {"ours": rate})


def refusal(seconds=None):
    return RateLimitError("Too many.", retry_after=seconds)


def in_virtual_time(main, seed=0):
    loop = VirtualLoop(random.Random(seed))
    try:
        with (
            patch.object(throttle, "time", SimpleNamespace(monotonic=loop.time)),
            patch.object(retries, "_random", loop.rng),
        ):
            return loop.run_until_complete(main())
    finally:
        loop.close()


def run_at(times, *engines):
    """Start an execution at each of these times, with the engines in turn."""

    async def one(number, at):
        await anyio.sleep(at + number * 1e-6)
        return await engines[number % len(engines)].run(str(number))

    async def main():
        return await asyncio.gather(*(one(*each) for each in enumerate(times)))

    return in_virtual_time(main)


def test_requests_are_spaced_evenly_and_go_in_order():
    model = Timed(seconds=5)
    run_at([0, 0, 0, 0, 3, 100, 100], engine_for(model, Rate(requests_per_minute=30)))
    assert model.times == [0, 2, 4, 6, 8, 100, 102]
    assert model.inputs == list("0123456")


@pytest.mark.parametrize(("jitter", "most_refused"), [(0.001, 0), (0.024, 0), (0.06, 5)])
def test_a_rate_may_be_the_very_limit_of_a_strict_window(jitter, most_refused):
    rng, arrivals, refused = random.Random(0), [-1.0] * 50, []

    async def reply(request):
        await anyio.sleep(rng.random() * jitter)
        if anyio.current_time() - arrivals[-50] < 1:
            refused.append(request)
            raise refusal(1)
        arrivals.append(anyio.current_time())
        return Reply("Hi")

    engine = engine_for(ScriptedModel(reply, "ours"), Rate(requests_per_minute=3000))
    assert {each.result for each in run_at([0] * 500, engine)} == {"Hi"}
    assert len(refused) <= most_refused
    assert refused or arrivals[-1] + 0.2 < 1.15 * 9.2  # the benchmark's latency and ideal time


def test_calls_at_once():
    model = Timed(seconds=5)
    run_at([0] * 5, engine_for(model, Rate(max_concurrency=2)))
    assert model.times == [0, 0, 5, 5, 10]


@pytest.mark.parametrize(
    ("used", "times"),
    [(10, [0, 0, 1, 1]), (400, [0, 0, 60, 60]), (5000, [0, 0, 60, 60])],
    ids=["less than was set aside", "as much", "more than the rate"],
)
def test_tokens_are_set_aside_and_then_counted(used, times):
    model, settings = Timed(seconds=1, tokens=used), ModelSettings(max_output_tokens=400)
    run_at([0] * 4, engine_for(model, Rate(tokens_per_minute=1000), settings=settings))
    assert model.times == times


def test_a_call_past_the_whole_rate_gets_a_minute_alone():
    model = Timed(tokens=5000)
    run_at([0] * 3, engine_for(model, Rate(tokens_per_minute=100)))
    assert model.times == [0, 60, 120]


def test_one_refusal_pauses_all_and_they_come_back_by_degrees():
    model = Timed(refusal(20))
    engine = engine_for(model, retry=Retry(initial_delay=0))
    executions = run_at([0, *[1] * 50, 100, 100], engine)
    assert {each.result for each in executions} == {"Hi"}
    assert model.times[:3] == [0, 20, 20.1] and 21 < model.times[-3] < 22
    assert model.times[-2:] == [100, 100] and not engine._resources.pool.throttles.by_key


def test_a_refusal_lowers_the_rate_for_a_minute():
    model = Timed(refusal(5))
    engine = engine_for(model, Rate(requests_per_minute=60), retry=Retry(initial_delay=0))
    run_at([0, 10, 10, 70, 70], engine)
    assert model.times == [0, 5, 10, 11.05, 70, 71]


def test_a_refused_call_keeps_its_place():
    model = Timed(refusal(5))
    run_at([0] * 4, engine_for(model, Rate(requests_per_minute=6)))
    assert model.inputs == list("00123")


@pytest.mark.parametrize(
    ("error", "pauses"),
    [
        (refusal(), True),
        (ModelError("Busy.", "transient", retry_after=3), True),
        (ModelError("Broken.", "transient"), False),
        (ModelError("No credit.", retry_after=3), False),
        (refusal(3600), False),
    ],
)
def test_what_pauses(error, pauses):
    model = Timed(error)
    run_at([0, 0.1], engine_for(model))
    assert (model.times[model.inputs.index("1")] > 0.1) == pauses


def test_a_pause_spares_a_fallback_of_the_same_name_and_an_impatient_agent_takes_it():
    model, spare = Timed(refusal(30)), Timed()
    run_at([0, 1, 31], engine_for(model, fallback_model=spare, retry=Retry(attempts=1)))
    assert (model.times, spare.times) == ([0, 31], [0, 1])


def test_the_deadline_covers_the_wait():
    model = Timed()
    engine = engine_for(model, Rate(requests_per_minute=1), retry=Retry(deadline=5))
    _, late = run_at([0, 0], engine)
    assert model.inputs == ["0"]
    assert late.halt_cause == "transient" and "was not sent" in late.halt_detail


def test_an_engine_with_other_options_shares_the_rate():
    model, rate = Timed(), Rate(requests_per_minute=60)
    engine = engine_for(model, rate)
    run_at([0] * 3, engine, engine.with_options(deps=1), engine.with_options(rates={"ours": rate}))
    assert model.times == [0, 0, 1]


@pytest.mark.parametrize("first", [Reply, refusal(60)], ids=["queued", "backing off"])
@pytest.mark.parametrize("how", ["stop", "halt", "cancel"])
def test_waiting_ends_at_once_and_no_usage_is_unknown(how, first):
    model = Timed() if first is Reply else Timed(first, first)
    engine = engine_for(model, Rate(requests_per_minute=1) if first is Reply else None)
    execution, stop = TaskExecution.from_task("leaves"), threading.Event()

    async def main():
        runs = [engine.run("0"), engine.run("1"), engine.resume(execution, stop=stop)]
        runs = runs if first is Reply else runs[::-1]
        tasks = [await started(run) for run in (*runs, engine.run("2"))]
        await anyio.sleep(5)
        {"stop": stop.set, "halt": execution.halt, "cancel": execution.cancel}[how]()
        await anyio.sleep(0.11)
        assert sum(task.done() for task in tasks) == (2 if first is Reply else 1)
        await asyncio.gather(*tasks)

    async def started(run):
        task = asyncio.ensure_future(run)
        await anyio.sleep(0.001)
        return task

    in_virtual_time(main)
    assert model.inputs.count("leaves") == (first is not Reply)
    assert execution.usage == Usage()
    assert "GenerationFailed" in [event.type for event in execution.events]
    assert anyio.run(engine.verify, execution).ok
    if how != "cancel":
        assert engine_for(Timed()).resume_sync(execution).result == "Hi"


@pytest.mark.parametrize("seed", range(10))
def test_the_rate_holds_through_refusals_and_cancels(seed):
    rng = random.Random(seed)
    model = Timed(*(refusal(rng.choice([None, 2])) for _ in range(3)), seconds=rng.random() * 5)
    engine = engine_for(model, Rate(requests_per_minute=60, max_concurrency=3))

    async def one(number):
        await anyio.sleep(rng.random() * 10)
        with anyio.move_on_after(rng.random() * 20 if number % 2 else None):
            assert (await engine.run(str(number))).result == "Hi"

    async def main():
        await asyncio.gather(*map(one, range(30)))

    in_virtual_time(main, seed)
    assert model.most_open <= 3
    assert all(b - a > 0.97 for a, b in zip(model.times, model.times[1:], strict=False))


def test_loops_of_both_kinds_share_one_rate():
    model = Timed(seconds=0.002)
    engine = engine_for(model, Rate(requests_per_minute=60_000, max_concurrency=1))

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(15):
                group.start_soon(engine.run, "Hello")

    loops = [
        threading.Thread(target=anyio.run, args=[main], kwargs={"backend": kind}, daemon=True)
        for kind in ("asyncio", "trio", "asyncio")
    ]
    for loop in loops:
        loop.start()
    for loop in loops:
        loop.join(30)
    assert (len(model.inputs), model.most_open) == (45, 1)


@pytest.mark.anyio
@both_loops
async def test_a_cancel_from_the_store_ends_the_wait(tmp_path):
    def note_it(event, execution):
        if event.type == "GenerationStarted" and execution.id == "second":
            waits.set()

    waits, rates = anyio.Event(), {"ours": Rate(requests_per_minute=1)}
    with Engine([Agent("a", Timed())], tmp_path / "db", rates=rates, on_event=note_it) as engine:
        await engine.run("first")
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: engine.run("second", id="second"))
            await waits.wait()
            other = await engine.load("second")
            other.cancel()
            await engine.save(other)
        execution = await engine.load("second")
    assert (execution.halt_reason, execution.usage) == ("cancelled", Usage())


@pytest.mark.anyio
async def test_an_adapters_429_pauses(provider, api):
    provider.script += [Raw({"error": {"message": "Slow down"}}, 429), Answer("Hi")]
    model = provider.model(api)
    engine = engine_for(model, retry=Retry(initial_delay=0.01))
    assert (await engine.run("Hello")).result == "Hi"
    assert engine._resources.pool.throttle_of(model)


def test_a_key_with_a_prefix_is_for_that_provider_alone():
    rate = Rate(max_concurrency=1)
    pool = Engine([Agent("a", Timed())], rates={"openai:x": rate, "y": rate})._resources.pool
    models = {key: pool.get(key) for key in ("openai:x", "azure:x", "openai:y", "azure:y")}
    found = {key: pool.throttle_of(model) for key, model in models.items()}
    assert found["azure:x"] is None and found["openai:x"] is pool.throttle_of(Timed(name="x"))
    assert found["openai:y"] is found["azure:y"] is not found["openai:x"]


def test_wrong_rates():
    with pytest.raises(DefinitionError, match=r"Rate\(requests_per_minute=\) must be a whole"):
        Rate(requests_per_minute=0)
    for rates in (Rate(max_concurrency=1), {"ours": 50}, {Timed(): Rate()}):
        with pytest.raises(DefinitionError, match="rates must map each model's name"):
            Engine([Agent("a", Timed())], rates=rates)
