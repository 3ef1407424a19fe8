"""An app for the tests of chat. A message that is a JSON list names the calls to make."""

import json
import time
from pathlib import Path

import anyio

from treadle import (
    Agent,
    Engine,
    ModelError,
    ModelSettings,
    Reply,
    ToolContext,
    ToolRequest,
    Verdict,
    Wait,
    ask_user,
    attach,
    check,
    tool,
)
from treadle.testing import ScriptedModel


def note(text):
    with open("effects.txt", "a") as effects:
        effects.write(f"{text}\n")


@tool(approval=True)
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    note(f"{order} {amount}")
    return f"Refunded {amount}."


@tool(in_doubt_on=TimeoutError)
def wire() -> str:
    """Pay, through a bank that never answers."""
    note("wire")
    raise TimeoutError


def slow(ctx: ToolContext) -> str:
    """Work until the file `go` exists."""
    note("slow")
    ctx.emit("half way")
    while not Path("go").exists():
        time.sleep(0.01)
    Path("go").unlink()
    return "Slow work done."


def count(ctx: ToolContext) -> str:
    """Count its own calls."""
    print("a tool's own print")
    ctx.state["count"] = ctx.state.get("count", 0) + 1
    return f"Count {ctx.state['count']} for {ctx.context.get('user')}."


def scan() -> list:
    """Return a file."""
    return ["Scanned.", attach(b"Dear sir", "text/plain", "letter.txt")]


def render() -> Wait:
    """Wait for a signal."""
    return Wait("rendered")


async def talk(request):
    last = request.messages[-1]
    if last.role == "tool":
        results = [message.text for message in request.messages if message.role == "tool"]
        return Reply(f"Results: {' | '.join(results)}")
    if last.text.startswith("["):
        return Reply(tool_calls=[ToolRequest(*call) for call in json.loads(last.text)])
    if last.text == "ramble":
        request.on_text("Once upon a time")
        await anyio.sleep_forever()
    if last.text == "fail" and not Path("mended").exists():
        raise ModelError("The model is unwell.")
    heard = [each.text for each in request.messages if each.role == "user" and each.text[0] != "["]
    return Reply(f"Heard: {' / '.join([*heard, *(each.name for each in last.attachments)])}")


@check("answer")
def no_prices(text: str) -> Verdict | None:
    return Verdict.replace("No comment.\nAsk the shop.") if "$" in text else None


@check("input")
def no_threats(text: str) -> Verdict | None:
    return Verdict.halt("That is a threat.") if "or else" in text else None


billing = Agent("billing", ScriptedModel(talk), tools=[refund])
guarded = Agent("guarded", ScriptedModel(talk), checks=[no_prices, no_threats])
desk = Agent(
    "desk",
    ScriptedModel(talk, reasoning="Let me see."),
    tools=[refund, wire, slow, count, scan, render, ask_user],
    delegates=[billing],
    transfers=[guarded],
    settings=ModelSettings(show_reasoning=True),
)
engine = Engine([desk, guarded])
