"""The agents that wrote the golden logs. A change here makes the logs fail to verify."""

import time

import attrs

from tests.golden.errands import errand, stamp
from treadle import (
    Agent,
    Approval,
    Attachment,
    Engine,
    Message,
    ModelError,
    OutcomeUnknown,
    Price,
    ProviderBlock,
    Reply,
    Retry,
    ToolContext,
    ToolRequest,
    Usage,
    Verdict,
    ask_user,
    check,
    tool,
)
from treadle.testing import Clock, ScriptedModel

USED = Usage(10, 5)


def say(text, **fields):
    return Reply(text, **{"usage": USED, **fields})


def call(name, **arguments):
    return ToolRequest(name, arguments)


def calls(*requests):
    return Reply(tool_calls=requests, usage=USED)


@tool(approval=lambda amount: amount > 100)
async def refund(order: str, amount: int, currency: str = "EUR") -> dict:
    """Refund an order."""
    return {"order": order, "refunded": amount, "currency": currency}


@tool(name="refund", approval=True)
async def old_refund(order: str, amount: int) -> str:
    """Refund an order."""
    return "refunded"


@tool(approval=True, approval_timeout=0.001)
async def rush() -> str:
    """Ship at once."""
    return "shipped"


@tool(approval=Approval("finance", 2, ["clerk"], "It is large."))
async def wire(amount: int) -> str:
    """Send money."""
    return "sent"


async def charge(card: str) -> str:
    """Charge a card."""
    raise OutcomeUnknown("The bank did not answer.")


@tool(idempotent=True)
async def ping() -> str:
    """Ask whether the bank is there."""
    raise OutcomeUnknown("No answer.")


@tool(sequential=True)
async def receipt(ctx: ToolContext) -> str:
    """Write a receipt."""
    ctx.add_artifact("receipt.txt", "Paid: 5 €\u2028\0", "text/plain")
    ctx.add_artifact("stamp.png", b"\x89PNG", "image/png")
    return "written"


async def lookup(order: str) -> str:
    """Find an order."""
    if order == "0":
        raise ValueError("There is no order 0.")
    return f"Order {order} was shipped. " * 20


async def photograph(ctx: ToolContext, order: str) -> list[str | Attachment]:
    """Take a picture of a parcel."""
    ctx.state["seen"] = order
    return [f"Parcel {order}. " * 60, Attachment("image/png", "iVBORw==", name="parcel.png")]


@check("input")
async def tidy(text):
    return Verdict.replace(text.replace("4111", "****"), "card number")


@check("before_model")
async def watch(request):
    return None


@check("before_model")
async def remind(request):
    messages = [*request.messages, Message("user", "Be brief.")]
    return Verdict.replace(attrs.evolve(request, messages=messages))


@check("before_tool")
async def trim(request):
    return Verdict.replace({"order": request.arguments["order"].strip()})


@check("after_tool")
async def shorten(result):
    return Verdict.replace(result.value[:20])


@check("answer")
async def polite(text):
    return Verdict.send_back("Be polite.") if "No." in text else None


@attrs.frozen
class Finding:
    order: str
    late: bool


SCRIPTS = {
    "clerk": [
        Reply(
            "Let me see.",
            [
                ToolRequest("refund", '{"order": "1", "amount": 120}', id="call_1"),
                *(call("refund", order=order, amount=500) for order in "23"),
                call("refund", order="4", amount=5),
                call("rush"),
                ToolRequest("refund", '{"order": "5", "amo'),
            ],
            Usage(250, 100, cached=200, cache_write=20, reasoning=40),
            blocks=[ProviderBlock("anthropic", {"type": "thinking", "signature": "c2ln"})],
        ),
        calls(call("receipt"), call("ask_user", question="Anything else?")),
        say("Refunded.", usage=None),
        say("You are wel", stop_reason="length"),
    ],
    "cashier": [
        calls(call("charge", card="a"), call("charge", card="b"), call("ping")),
        say("Charged."),
    ],
    "teller": [calls(call("refund", order="7", amount=120)), say("Refunded.")],
    "desk": [
        calls(*(call("ask_agent", agent=name, task="Order 7.") for name in ("analyst", "teller"))),
        calls(call("handover_to_agent", agent="guard")),
    ],
    "analyst": [say("It is late."), say('{"order": "7", "late": true}')],
    "guard": [
        calls(call("lookup", order=" 7 "), call("lookup", order="0")),
        say("No."),
        say("It has shipped."),
    ],
    "reader": [*(calls(call("lookup", order=order)) for order in "123"), say("All shipped.")],
    "leader": [
        calls(
            call("create_task", title="Draft", description="One line.", assignee="writer"),
            call("create_task", title="Edit", assignee="quitter", depends_on=["t1"]),
            call("add_task_note", task_id="t1", note="Be brief."),
            call("execute_tasks"),
        ),
        say("Done?"),
        calls(
            call("update_task_status", task_id="t2", status="completed", result="I did it."),
            call("mark_all_complete", summary="Drafted and edited."),
        ),
        say("Done."),
    ],
    "host": [
        calls(*(call("ask_agent", agent=name, task="Order 7.") for name in ("teller", "writer"))),
        calls(call("photograph", order="7")),
        calls(call("ask_user", question="Is that it?")),
        *[say("Good.")] * 3,
    ],
    "treasury": [
        calls(call("refund", order="7", amount=120)),
        calls(call("wire", amount=9000), call("wire", amount=8000)),
        say("Sent."),
    ],
    "writer": [say("A draft.")],
    "quitter": [calls(call("report_failure", reason="I cannot."))],
}
SCRIPTS["censor"] = SCRIPTS["reader"]
ENGINE_REPLIES = {"routing": say("desk"), "summary": say("Earlier orders were shipped.")}


def engine(store=None, *, failures=(), old=False):
    """`failures` are the kinds of error that the first model calls meet."""
    failures = list(failures)

    def reply(request):
        if failures:
            raise ModelError("The provider said no.", failures.pop(0))
        return ENGINE_REPLIES.get(request.purpose) or SCRIPTS[request.agent_id][request.turn]

    teller = Agent("teller", tools=[old_refund if old else refund], retry=Retry(2, 0.001))
    analyst = Agent("analyst", description="Finds facts.", output=Finding, sees_request=True)
    guard = Agent("guard", tools=[lookup], checks=[tidy, watch, trim, shorten, polite])
    agents = [
        Agent("clerk", instructions="Handle refunds.", tools=[refund, rush, receipt, ask_user]),
        Agent("cashier", tools=[charge, ping]),
        Agent("desk", delegates=[analyst, teller], transfers=[guard]),
        Agent("reader", tools=[lookup], summarize_at=250, window=6, max_result_chars=400),
        Agent("leader", mode="tasks", delegates=[Agent("writer"), Agent("quitter")]),
        Agent("host", tools=[photograph, ask_user], delegates=[teller, "writer"], summarize_at=400),
        Agent("treasury", tools=[refund, wire]),
        Agent("censor", tools=[lookup], checks=[remind]),
        guard,
        errand,
        stamp,
    ]
    model = ScriptedModel(reply, name="small")
    return Engine(agents, store, model=model, prices={"small": Price(1, 2)})


async def finish(engine, execution):
    """Decide whatever waits, and resume, until the execution has ended or stays stuck."""
    with Clock() as clock:
        return await _finish(engine, execution, clock)


async def _finish(engine, execution, clock):
    for _ in range(8):
        if execution.summary.finished:
            break
        for each in execution.tool_calls_with_pending_approvals:
            if each.deadline is None:
                for number in range(each.policy.count):
                    name = f"approver-{number}" if each.policy.role else None
                    execution.approve(each.id, name, roles=filter(None, [each.policy.role]))
            else:
                execution.reject(each.id)
        for each in execution.tool_calls_in_doubt:
            execution.resolve(each.id, {"label": "books"} if each.name == "pack" else "done")
        for each in execution.pending_questions:
            execution.answer(each.id, "No.")
        if execution.halt_reason == "waiting" and execution.wake_at:
            clock.advance(execution.wake_at - time.time() + 1)
        elif execution.waits:
            wait = execution.waits[0]
            execution.signal(wait.detail, "At the door.", key=wait.id, by="carrier")
        execution.set_limits(max_generations=None)
        await engine.resume(execution, secure_context={"key": "not-a-real-key"})
    return execution
