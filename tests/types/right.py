"""User code that must pass mypy and pyright. It is never run."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, assert_type

import attrs

from treadle import (
    Agent,
    Delta,
    Engine,
    Event,
    Flow,
    Question,
    StepError,
    Stream,
    TaskExecution,
    TextDelta,
    ToolContext,
    Wait,
    tool,
    workflow,
)


@dataclass
class Report:
    title: str


@dataclass
class Refusal:
    reason: str


writer = Agent("writer", output=Report)
lister = Agent("lister", output=list[Report])
talker = Agent("talker")
either = Agent("either", output=Report | Refusal)
maybe = Agent("maybe", output=Report | None)
named: Agent[Report | Refusal] = Agent("named", output=Report | Refusal)
others = [
    Agent("none", output=None),
    Agent("choice", output=Literal["yes", "no"]),
    Agent("noted", output=Annotated[int, "a count"]),
]


class Specialist(Agent):
    pass


assert_type(Specialist("specialist"), Specialist)
special: Specialist = Specialist("specialist", output=Report)
assert_type(attrs.evolve(writer, name="editor"), Agent[Report])
assert_type(writer.output, Any)
engine = Engine([writer, lister, talker, either, maybe, named, *others])


@tool(approval=True)
def publish(title: str, copies: int = 1) -> Report:
    return Report(title * copies)


@tool
async def count(ctx: ToolContext[Report], word: str) -> int:
    return ctx.deps.title.count(word)


def stamp(ctx: ToolContext, word: str) -> str:
    return ctx.idempotency_key + word


async def fetch(url: str) -> list[str]:
    return [url]


async def render(scene: str) -> Wait:
    return Wait(scene)


def cached(title: str) -> Report | Wait:
    return Wait(title)


def confirm() -> Question:
    return Question("Sure?")


class Shop:
    @tool
    def price(self, item: str) -> float:
        return len(item)


@workflow
async def double(flow: Flow, number: int) -> int:
    return 2 * number


@workflow(delegates=[writer, talker, double], tools=[publish, count, stamp, fetch, render])
async def research(flow: Flow, topic: str) -> Report:
    assert_type(await flow.ask(writer, topic), Report)
    assert_type(await flow.ask(lister, input=topic), list[Report])
    assert_type(await flow.ask(talker, topic), Any)
    assert_type(await flow.ask("writer", topic), Any)
    assert_type(await flow.ask(double, number=2), int)

    assert_type(await flow.call(count, "bee"), int)
    assert_type(await flow.call(stamp, word="bee"), str)
    assert_type(await flow.call(fetch, "url"), list[str])
    assert_type(await flow.call(Shop().price, "tea"), float)
    assert_type(await flow.call(render, "intro"), Any)
    assert_type(await flow.call(cached, topic), Report)
    assert_type(await flow.call("search", query=topic), Any)
    (await flow.call(confirm)).strip()

    steps = [flow.ask(writer, word) for word in topic.split()]
    assert_type(await flow.gather(*steps), list[Report])
    assert_type(await flow.gather(*steps, return_exceptions=True), list[Report | StepError])
    await flow.gather(flow.ask(writer, topic), flow.call(count, "bee"), flow.sleep(1))
    assert_type(await flow.first(flow.sleep(1), flow.receive("paid")), tuple[int, Any])
    return await flow.call(publish, title=topic)


async def outputs() -> None:
    execution = await engine.run("bees", writer)
    assert_type(execution.output, Report)
    assert_type(execution.fork().output, Report)
    assert_type((await engine.resume(execution)).output, Report)
    assert_type((await engine.submit("bees", writer)).output, Report)
    assert_type((await engine.run({"topic": "bees"}, research)).output, Report)
    assert_type(engine.run_sync("bees", lister).output, list[Report])
    assert_type(engine.resume_sync(execution).output, Report)
    assert_type(engine.run_sync("bees", named).output, Report | Refusal)

    # Each member of a union must stay possible.
    if isinstance(answer := engine.run_sync("bees", either).output, Refusal):
        print(answer.reason)
    if engine.run_sync("bees", maybe).output is None:
        print("nothing")


async def outputs_of_no_known_type() -> None:
    assert_type((await engine.run("bees")).output, Any)
    assert_type((await engine.run("bees", "writer")).output, Any)
    assert_type((await engine.run("bees", talker)).output, Any)
    assert_type((await engine.resume("id")).output, Any)
    assert_type(TaskExecution.from_task("bees").output, Any)


async def streams() -> None:
    async with engine.stream("bees", writer) as stream:
        async for item in stream:
            if item.type == "TextDelta":
                assert_type(item, TextDelta)
            elif item.type == "ApprovalRequested":
                assert_type(item.call_id, str)
    assert_type(stream.execution.output, Report)

    with engine.stream_sync(stream.execution) as blocking:
        for item in blocking:
            match item.type:
                case "GenerationCompleted":
                    assert_type(item.usage.total, int)
                case _:
                    pass
    assert_type(blocking.execution.output, Report)


async def without_type_arguments(agents: list[Agent], stream: Stream) -> TaskExecution:
    agents += [writer, talker, research]
    seen: list[Event | Delta] = []
    async for item in stream:
        seen.append(item)
        if isinstance(item, Event):
            print(item.seq)
    return await engine.run("bees", writer)
