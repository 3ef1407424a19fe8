"""The workflows that wrote golden logs. A change here makes those fail to verify."""

from dataclasses import dataclass
from datetime import timedelta

from treadle import Flow, Retry, ToolContext, Wait, check, tool, workflow


@dataclass
class Parcel:
    label: str
    weight: int = 1


@tool(retry=Retry(2, initial_delay=0.001))
async def weigh() -> int:
    """Weigh the parcel."""
    raise OSError("The scales are off.")


async def pack(ctx: ToolContext, label: str) -> Parcel:
    """Pack a parcel."""
    ctx.state["packing"] = label
    return {"label": label}


async def ship(ctx: ToolContext) -> Wait:
    """Ship the parcel, and wait for the carrier."""
    ctx.state.pop("packing", None)
    return Wait("delivered")


@workflow(tools=[pack, weigh, ship])
async def send(flow: Flow, label: str) -> str:
    parcel = await flow.call(pack, label)
    await flow.gather(flow.call(weigh), flow.call(ship), return_exceptions=True)
    return parcel.label


@workflow(delegates=[send])
async def errand(flow: Flow, label: str, days: int = 2) -> list[str]:
    if flow.patched("complaints"):
        await flow.first(flow.receive("complaint"), flow.sleep(timedelta(days=days)))
    return [await flow.ask(send, label)]


@workflow(checks=[check("answer", name="any")(lambda text: None)])
async def stamp(flow: Flow, label: str) -> str:
    return label.upper()
