"""A shop's support team, which answers questions and makes refunds.

    treadle run examples/refunds.py "Order 1042 arrived broken. Please refund it."
    treadle run examples/refunds.py "Where is order 1041?"
    treadle chat examples/refunds.py

Any model can misread a message, or be talked round by it, so no prompt guards the money. Code does:

- The agent that answers questions has no tool that pays.
- Every refund waits for a person, however small it is.
- A refund is never more than what is left of the price, and a call that is tried again pays once.

The orders are in a SQLite file: orders.db in the current folder, or the one that ORDERS_DB names.
In a real shop, pass the signed-in customer as `context`, and look up only that customer's orders.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from attrs import evolve

from treadle import (
    Agent,
    Engine,
    ModelSettings,
    Request,
    ToolContext,
    ToolRequest,
    Verdict,
    check,
    tool,
)

SEED = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT, cents INTEGER);
CREATE TABLE IF NOT EXISTS parcels (order_id INTEGER PRIMARY KEY, status TEXT);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id INTEGER, cents INTEGER);
INSERT OR IGNORE INTO orders VALUES
    (1041, 'mug', 1800), (1042, 'espresso machine', 24900),
    (1043, 'desk lamp', 4550), (1044, 'office chair', 38000);
INSERT OR IGNORE INTO parcels VALUES
    (1041, 'in transit'), (1042, 'delivered'), (1043, 'delivered'), (1044, 'delivered');
"""


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    """One transaction on the orders file, which is seeded on first use."""
    with closing(sqlite3.connect(os.environ.get("ORDERS_DB", "orders.db"))) as db, db:
        db.executescript(SEED + "BEGIN IMMEDIATE;")
        yield db


def look_up_order(order_id: int) -> dict[str, Any]:
    """Look up an order."""
    query = "SELECT item, cents, status FROM orders JOIN parcels ON order_id = id WHERE id = ?"
    with database() as db:
        order = db.execute(query, [order_id]).fetchone()
    if order is None:
        raise LookupError(f"There is no order {order_id}.")
    item, cents, status = order
    return {"order_id": order_id, "item": item, "price": cents / 100, "status": status}


def objection(db: sqlite3.Connection, order_id: int, amount: float) -> str | None:
    """Why this refund cannot be made, if it cannot."""
    order = db.execute("SELECT cents FROM orders WHERE id = ?", [order_id]).fetchone()
    if order is None:
        return f"No refund was made: there is no order {order_id}."
    [(refunded,)] = db.execute("SELECT total(cents) FROM refunds WHERE order_id = ?", [order_id])
    left = (order[0] - refunded) / 100
    if not 0.01 <= amount <= left:
        return f"No refund of ${amount:.2f} was made: ${left:.2f} is left to refund."
    return None


# A payment that times out may have gone through, so a person settles it, not the model.
@tool(approval=True, in_doubt_on=TimeoutError)
def refund(ctx: ToolContext, order_id: int, amount: float) -> str:
    """Refund an amount in dollars for an order."""
    key = ctx.idempotency_key  # the same for every attempt at this call
    with database() as db:
        if not db.execute("SELECT 1 FROM refunds WHERE key = ?", [key]).fetchone():
            # An approval can take days, and another refund may have been paid meanwhile.
            if reason := objection(db, order_id, amount):
                raise ValueError(reason)
            db.execute("INSERT INTO refunds VALUES (?, ?, ?)", [key, order_id, round(amount * 100)])
    return f"Refunded ${amount:.2f} for order {order_id}."


@check("before_tool")
def refund_is_possible(call: ToolRequest) -> Verdict | None:
    """Nobody is asked to approve a refund that would fail."""
    if call.name != "refund":
        return None
    with database() as db:
        reason = objection(db, **call.arguments)
    return Verdict.send_back(reason) if reason else None


look_up_first = ModelSettings(tool_choice="look_up_order")  # it holds for the first call only
hand_over = ModelSettings(tool_choice="handover_to_agent")


@check("before_model")
def new_messages_go_to_support(request: Request) -> Verdict:
    """A conversation stays with its last agent, but the next message may ask for a refund.

    A small model chooses badly between answering and handing over, so it is given no choice.
    """
    is_new = request.messages[-1].role == "user"
    tools = [each for each in request.tools if (each.name == "handover_to_agent") == is_new]
    settings = hand_over if is_new else request.settings
    reason = "support routes this one" if is_new else "this one is routed already"
    return Verdict.replace(evolve(request, tools=tools, settings=settings), reason)


order_info = Agent(
    "order_info",
    model="local",
    description="Questions and complaints about an order.",
    instructions="Look up the order, then answer the customer in one sentence.",
    tools=[look_up_order],
    transfers=["support"],
    checks=[new_messages_go_to_support],
    settings=look_up_first,
)

refunds = Agent(
    "refunds",
    model="local",
    description="Requests for a refund or money back.",
    instructions=(
        "You handle refunds. Look up the order, then call refund once, for the amount that the "
        "customer asks for, or else the full amount. Then say what happened in one sentence."
    ),
    tools=[look_up_order, refund],
    checks=[refund_is_possible],
    settings=look_up_first,
)

support = Agent(
    "support",
    model="local",
    instructions=(
        "You are a shop's support agent. If the customer asks for a refund or for money back, "
        "hand over to refunds. Otherwise hand over to order_info."
    ),
    transfers=[order_info, refunds],
    settings=hand_over,
)

engine = Engine([support])
