"""Mistakes in user code. Both checkers report an `ignore` that has no error to silence."""

from treadle import Agent, Flow

from .right import Refusal, Report, count, double, engine, fetch, publish, research, stamp, writer


async def outputs() -> None:
    print((await engine.run("bees", writer)).output.titel)  # type: ignore[attr-defined]
    print(engine.run_sync("bees", research).output.titel)  # type: ignore[attr-defined]
    async with engine.stream("bees", writer) as stream:
        async for item in stream:
            if item.type == "CallStarted":
                print(item.text)  # type: ignore[attr-defined]
    print(stream.execution.output.titel)  # type: ignore[attr-defined]


async def steps(flow: Flow) -> None:
    print((await flow.ask(writer, "bees")).titel)  # type: ignore[attr-defined]
    print((await flow.gather(flow.ask(writer, "bees")))[0].titel)  # type: ignore[attr-defined]
    await flow.ask(writer, 7)  # type: ignore[call-overload]
    await flow.ask(double, "two")  # type: ignore[call-overload]
    await flow.call(publish, titel="bees")  # type: ignore[call-overload]
    await flow.call(publish, "bees", copies="two")  # type: ignore[arg-type, misc]
    await flow.call(count, 7)  # type: ignore[call-overload]
    await flow.call(stamp)  # type: ignore[call-overload]
    await flow.call(fetch, 7)  # type: ignore[call-overload]
    await flow.gather([flow.sleep(1)])  # type: ignore[call-overload]


def other_agent(agent: Agent[Report]) -> Agent[Refusal]:
    return agent  # type: ignore[return-value]


Agent("writer", output=Report, instruction="Write.")  # type: ignore[call-overload]
