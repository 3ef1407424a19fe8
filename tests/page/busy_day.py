"""A shop's agents on a day when many calls wait. An input's first word says what they do."""

from datetime import date
from decimal import Decimal
from itertools import cycle, islice
from typing import Literal

from treadle import (
    Agent,
    Approval,
    Engine,
    ModelError,
    OutcomeUnknown,
    Reply,
    Retry,
    ToolContext,
    ToolRequest,
    ask_user,
    tool,
)
from treadle.testing import ScriptedModel
from treadle_tools.server import Principal, create_app

PEOPLE = {
    "maria": Principal("maria", roles=["finance"]),
    "support": Principal("support"),
    "auditor": Principal("auditor", can={"read"}),
}
CUSTOMERS = [
    "Ada Okafor",
    "Jürgen Weiß",
    "Mei Tanaka",
    "Олена Шевченко",
    "Sam Reyes",
    "Noor Haddad",
]
REQUESTS = [
    "Refund order {order} for {customer}. The kettle arrived cracked, as the photos show.",
    "Pay invoice {order} from {customer}, who delivered on Monday.",
    "Refund order {order}: {customer} was charged twice.",
    "Ask {customer} what to do about order {order}, which is out of stock.",
    "Wire the deposit for order {order} back to {customer}.",
]


class Books:
    """What the tools have done, and whether the provider answers."""

    def __init__(self):
        self.refunds, self.provider_is_up = [], False


@tool(approval=True)
def refund(
    ctx: ToolContext[Books],
    order: str,
    amount: float,
    by: date,
    to: Literal["card", "voucher"] = "card",
) -> str:
    """Refund an order to the customer. It cannot be taken back.

    Args:
        amount: In US dollars, with tax.
        by: The day by which the money must arrive.
    """
    ctx.deps.refunds.append((order, amount, by.isoformat(), to))
    return "Refunded."


@tool(approval=Approval("finance", 2, reason="Payments to suppliers need a second look."))
def pay(invoice: str, amount: Decimal) -> str:
    """Pay a supplier's invoice.

    Args:
        amount: In euros.
    """
    return "Paid."


def wire(order: str, cents: int) -> str:
    """Send money by bank transfer.

    Args:
        cents: In US cents.
    """
    raise OutcomeUnknown("The bank did not answer in time.")


def call_for(text):
    order = next((word for word in text.replace(":", " ").split() if word[0].isdigit()), "7")
    order = order.strip(".,")
    return {
        "Refund": ("refund", {"order": order, "amount": 120, "by": "2027-01-08", "to": "card"}),
        "Pay": ("pay", {"invoice": order, "amount": "4471.10"}),
        "Wire": ("wire", {"order": order, "cents": 25000}),
        "Ask": ("ask_user", {"question": "Would you like to wait a week, or have a refund?"}),
    }.get(text.partition(" ")[0])


def make_shop(store, books):
    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return Reply(last.text)
        if call := call_for(last.text):
            return Reply(tool_calls=[ToolRequest(*call)])
        if last.text.startswith("Garble"):
            raise ModelError("No such model.", "invalid_request")
        if not books.provider_is_up:
            raise ModelError("The key has expired.", "auth")
        return Reply("Done.")

    options = {"tools": [refund, pay, wire, ask_user], "retry": Retry(attempts=1)}
    agents = [Agent(name, ScriptedModel(reply), **options) for name in ("billing", "returns")]
    return Engine(agents, store, deps=books)


async def fill_inbox(engine, count):
    """Tasks `t0`, `t1` and so on, for the orders from 1000 on. `returns` has every third."""
    for n, (request, customer) in enumerate(islice(zip(cycle(REQUESTS), cycle(CUSTOMERS)), count)):
        text = request.format(order=1000 + n, customer=customer)
        await engine.run(text, id=f"t{n}", agent="billing" if n % 3 else "returns")


def app_of(engine):
    async def sign_in(request):
        return PEOPLE.get(request.headers.get("authorization", "").removeprefix("Bearer "))

    return create_app(engine, authenticate=sign_in, shutdown_seconds=0)
