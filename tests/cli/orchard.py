"""An app that has only workflows, for the tests of every surface."""

from datetime import timedelta

from treadle import Agent, Flow, Reply, Retry, ToolContext, tool, workflow
from treadle.testing import ScriptedModel

ATTEMPTS = []


async def pick(ctx: ToolContext, tree: int) -> int:
    """Pick a tree's apples."""
    ctx.state["picked"] = ctx.state.get("picked", 0) + 1
    return tree


@tool(retry=Retry(3, initial_delay=0.001))
async def weigh() -> int:
    """Weigh the crate. Every other attempt fails."""
    ATTEMPTS.append(None)
    if len(ATTEMPTS) % 2:
        raise OSError("The scales are off.")
    return 40


@workflow(tools=[weigh], delegates=[Agent("clerk", ScriptedModel(lambda _: Reply("Labelled.")))])
async def ship(flow: Flow, farm: str) -> str:
    await flow.gather(flow.call(weigh), flow.ask("clerk", f"Label a crate from {farm}."))
    _, value = await flow.first(flow.receive("paid"), flow.sleep(timedelta(days=2)))
    return f"{farm}: {value}"


@workflow(tools=[pick, ship])
async def harvest(flow: Flow, farm: str, trees: int = 2) -> str:
    """Pick every tree, and ship the apples once they are paid for."""
    for tree in range(trees):
        await flow.call(pick, tree)
    return await flow.ask(ship, farm)
