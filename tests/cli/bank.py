"""An app with policies. A message that is a JSON list names the calls to make."""

import json

from treadle import (
    Agent,
    Approval,
    Engine,
    Flow,
    Reply,
    ToolContext,
    ToolRequest,
    ask_user,
    tool,
    workflow,
)
from treadle.testing import ScriptedModel


def rule(ctx: ToolContext, amount: int) -> Approval | bool:
    return amount <= 1000 or Approval("finance", 2, [ctx.submitted_by], "A large sum.")


@tool(approval=rule)
def refund(ctx: ToolContext, order: str, amount: int) -> str:
    """Refund an order."""
    with open("effects.txt", "a") as effects:
        print(order, amount, *filter(None, [ctx.tenant]), file=effects)
    return f"Refunded {amount}."


@tool(approval=True, approval_timeout=60)
def hurry() -> str:
    """Ask, with a minute to answer."""
    return "Done."


@tool(in_doubt_on=TimeoutError)
def wire(amount: int) -> str:
    """Pay, through a bank that never answers."""
    raise TimeoutError


def talk(request):
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("["):
        return Reply(tool_calls=[ToolRequest(*call) for call in json.loads(last.text)])
    return Reply(" / ".join(each.text for each in request.messages if each.role != "assistant"))


@workflow(tools=[refund])
async def payout(flow: Flow, order: str) -> str:
    """Refund an order with no model."""
    return await flow.call(refund, order, 5)


teller = Agent("teller", ScriptedModel(talk), tools=[refund, hurry, wire, ask_user])
engine = Engine([teller, payout])
