"""An app that variables change, and that notes each call of its model and tools.

An input is an amount to refund, and may go on with words that the answer repeats.
"""

import os
import signal

from treadle import (
    Agent,
    Engine,
    ModelError,
    Price,
    Reply,
    ToolRequest,
    Usage,
    Verdict,
    check,
    tool,
)
from treadle.testing import ScriptedModel

LIMIT = int(os.environ.get("TILL_LIMIT", 100))


def note(name, text):
    with open(name, "a") as file:
        print(text, file=file)


def look_up(amount: int) -> str:
    """Find the order."""
    note("effects.txt", f"look_up {amount}")
    return "Delivered."


@tool(approval=lambda amount: amount > LIMIT)
def refund(amount: int) -> str:
    """Refund the order."""
    note("effects.txt", f"refund {amount}")
    return f"Refunded {amount}."


@check("input")
def no_cards(text):
    return Verdict.halt("It has a card.") if "TILL_CARDS" in os.environ and "card" in text else None


def reply(request):
    amount, _, words = request.messages[0].text.partition(" ")
    if (place := f"{amount}/{request.turn}") == os.environ.get("TILL_FAILS_AT"):
        raise ModelError("The provider is down.")
    if place == os.environ.get("TILL_SIGNAL_AT"):
        os.kill(os.getpid(), signal.Signals[os.environ["TILL_SIGNAL"]])
    note("replies.txt", place)
    paid = min(int(amount), 50) if "at most 50" in request.instructions else int(amount)
    calls = [
        ToolRequest("look_up", {"amount": int(amount)}),
        ToolRequest("refund", {"amount": paid}),
    ]
    if request.turn < len(calls):
        return Reply(tool_calls=[calls[request.turn]], usage=Usage(90, 10))
    polite = " Thank you." * ("polite" in request.instructions)
    return Reply((words or request.messages[-1].text) + polite, usage=Usage(90, 10))


clerk = Agent(
    "clerk",
    ScriptedModel(reply, name="small"),
    instructions=os.environ.get("TILL_PROMPT", "Handle refunds."),
    tools=[look_up, refund],
    checks=[no_cards],
)
engine = Engine(clerk, prices={} if "TILL_NO_PRICE" in os.environ else {"small": Price(1000, 1000)})
