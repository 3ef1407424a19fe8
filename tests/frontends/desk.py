"""The app that the tests chat with. A message's first word says what its agent does."""

import re
from pathlib import Path

import anyio

from treadle import (
    Agent,
    Engine,
    ModelError,
    ModelSettings,
    OutcomeUnknown,
    Reply,
    Retry,
    ToolContext,
    ToolRequest,
    Verdict,
    ask_user,
    check,
    tool,
)


class Desk:
    """Payments go to a file, which outlasts a server. `gate` holds up a reply or a tool."""

    def __init__(self, folder):
        self._ledger, self.gate, self.requests = Path(folder, "ledger"), anyio.Event(), []
        self._ledger.touch()

    @property
    def payments(self):
        return self._ledger.read_text().split()

    def pay(self, amount):
        with self._ledger.open("a") as ledger:
            print(amount, file=ledger)


@tool(approval=True)
def refund(ctx: ToolContext[Desk], amount: int) -> str:
    """Refund an amount."""
    ctx.deps.pay(amount)
    ctx.state["refunded"] = amount
    return f"refunded {amount}"


async def slow(ctx: ToolContext[Desk]) -> dict:
    """Wait for the gate."""
    ctx.emit({"queue": 1})
    await ctx.deps.gate.wait()
    return {"served": True}


def wire() -> str:
    """Wire money."""
    raise OutcomeUnknown("The bank did not answer.")


def card() -> str:
    """Give the customer's card."""
    return "card 4242"


@check("input")
def no_spam(text):
    return Verdict.halt("It is spam.") if text == "spam" else None


@check("answer")
def mask_answer(text):
    return Verdict.replace(text.replace("4242", "****"))


@check("after_tool")
def mask_result(result):
    return Verdict.replace("card ****")


CALLS = {
    "refund": [("refund", {"amount": 120})],
    "both": [("refund", {"amount": 1}), ("refund", {"amount": 2})],
    "billing": [("ask_agent", {"agent": "billing", "task": "refund"})],
    "ask": [("ask_user", {"question": "Which order?"})],
    "locate": [("locate", {"precise": True})],
    **{name: [(name, {})] for name in ("slow", "wire", "card")},
}


class Clerk:
    """Answers with what it has been told since it last spoke."""

    name = "clerk"

    def __init__(self, desk):
        self._desk = desk

    async def generate(self, request):
        self._desk.requests.append(request)
        messages = list(request.messages)
        word = messages[-1].text.partition(" ")[0] if messages[-1].role == "user" else ""
        if word in CALLS:
            return Reply(tool_calls=[ToolRequest(*call) for call in CALLS[word]])
        if word == "outage":
            raise ModelError("The key is wrong.", "other")
        if word == "think":
            await self._desk.gate.wait()
            request.on_reasoning("Hmm.")
        if word in ("stall", "stumble") and len(self._desk.requests) == 1:
            request.on_text("Heard: " if word == "stall" else "Wrong start")
            await self._desk.gate.wait()
            if word == "stumble":
                raise ModelError("The connection broke.", "transient")
            request.on_text("stall")
            return Reply("Heard: stall")
        spoke = max((i for i, m in enumerate(messages) if m.role == "assistant"), default=-1)
        text = "Heard: " + " | ".join(message.text for message in messages[spoke + 1 :])
        for piece in re.findall(r"\S+\s*", text):
            request.on_text(piece)
        return Reply(text)


def make_engine(desk, store):
    model = Clerk(desk)
    billing = Agent("billing", model, description="Refunds.", tools=[refund])
    front = Agent(
        "front",
        model,
        tools=[refund, slow, wire, ask_user],
        delegates=[billing],
        settings=ModelSettings(show_reasoning=True),
        retry=Retry(attempts=2, initial_delay=0),
    )
    guarded = Agent("guarded", model, tools=[card], checks=[no_spam, mask_answer, mask_result])
    return Engine([front, guarded], store, deps=desk)
