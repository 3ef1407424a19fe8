"""Agents to talk to: one whose replies a test can hold in mid-sentence, and a workflow."""

from datetime import date
from typing import Literal

import anyio

from treadle import Agent, Engine, Flow, Reply, ToolContext, ToolRequest, ask_user, tool, workflow

ANSWER = "Order **1042** is refunded.\n\n- $148 goes back to the card\n- It takes *two* days"


@tool(approval=True)
def refund(ctx: ToolContext[list], order: str, amount: float) -> str:
    """Refund an order.

    Args:
        amount: In US dollars.
    """
    ctx.deps.append(order)
    return "Refunded."


@workflow
async def restock(
    flow: Flow,
    sku: str,
    count: int,
    by: date,
    price: float = 9.5,
    speed: Literal["slow", "fast"] = "slow",
    is_gift: bool = False,
    shelves: list[int] | None = None,
) -> str:
    """Order more of an item.

    Args:
        price: In US dollars.
    """
    return f"{count} of {sku} by {by:%d %B} at {price}, {speed}, {is_gift}, {shelves}"


class Clerk:
    """Says what the user has written so far. A "Slowly" gets half a reply until `go_on` is set."""

    name = "clerk"

    def __init__(self):
        self.go_on = anyio.Event()

    async def generate(self, request):
        last = request.messages[-1]
        if last.role == "tool":
            return Reply(ANSWER if last.text == "Refunded." else f"You said {last.text}")
        if last.text.startswith("Refund"):
            return Reply(tool_calls=[ToolRequest("refund", {"order": "1042", "amount": 148})])
        if last.text == "Ask":
            return Reply(tool_calls=[ToolRequest("ask_user", {"question": "Which colour?"})])
        if last.text == "Slowly":
            request.on_text("Half <b>of")
            await self.go_on.wait()
            return Reply("Half <b>of it, and the rest.")
        said = [each for each in request.messages if each.role == "user"]
        files = [f"{file.name} as {file.media_type}" for file in last.attachments]
        return Reply("Heard " + " | ".join([*(each.text for each in said), *files]))


def make_desk(store, clerk, refunded):
    about = "Answers customers, and refunds their orders."
    support = Agent("support", clerk, description=about, tools=[refund, ask_user])
    sales = Agent("sales", clerk, description="Knows the catalogue.")
    return Engine([support, sales, restock], store, deps=refunded)
