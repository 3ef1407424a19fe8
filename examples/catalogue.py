"""A workflow that has a page of a shop's catalogue written, approved and printed.

    treadle run examples/catalogue.py kitchen --id spring

Code makes the plan, so even a small model can do the work: one copywriter for each product, side
by side. A person reads the page before money is spent on it. The execution then waits, with no
process, for the printer's webhook, whose handler needs one line:

    await engine.signal("spring", "printed", {"tracking": "ZX-1"}, key=delivery_id)

To play the printer yourself: treadle signal spring printed '{"tracking": "ZX-1"}'

Kill it at any point and resume it. The function runs again from its top, but finished steps give
their logged results, so no finished text is written again and no page is ordered twice.

A folder stands in for the printer: print-orders, or the one that PRINT_ORDERS names.
"""

import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from treadle import Agent, Engine, Flow, ModelSettings, StepError, ToolContext, tool, workflow


@dataclass
class Product:
    name: str
    facts: str
    price: float


STOCK = {
    "kitchen": [
        Product("Kettle", "steel, boils in two minutes", 39.00),
        Product("Mug", "blue stoneware, keeps tea warm", 18.00),
        Product("Pan", "cast iron, lasts a lifetime", 54.50),
    ],
    "office": [
        Product("Desk lamp", "brass, warm light", 45.50),
        Product("Chair", "oak, with a wool seat", 380.00),
    ],
}


def list_products(section: str) -> list[Product]:
    """The products in stock. Stock changes, so the workflow reads it in a step, which is logged."""
    if section not in STOCK:
        raise LookupError(f"There is no section {section!r}. There are: {', '.join(STOCK)}.")
    return STOCK[section]


# With the same key, an order that a crash cut off can safely be sent again.
@tool(approval=True, idempotent=True)
def order_print(ctx: ToolContext, page: str) -> None:
    """Send a page to the printer. A real order would name a webhook for `ctx.execution_id`."""
    orders = Path(os.environ.get("PRINT_ORDERS", "print-orders"))
    orders.mkdir(exist_ok=True)
    (orders / f"{ctx.idempotency_key}.txt").write_text(page, encoding="utf-8")


copywriter = Agent(
    "copywriter",
    model="local",
    instructions="Describe the product in one short sentence. Use only the facts given.",
    settings=ModelSettings(max_output_tokens=80),
)


@workflow(delegates=[copywriter], tools=[list_products, order_print])
async def catalogue(flow: Flow, section: str) -> str:
    """Write and print the catalogue's page for a section of the shop."""
    products = await flow.call(list_products, section)
    texts = await flow.gather(
        *(flow.ask(copywriter, f"{product.name}: {product.facts}.") for product in products),
        return_exceptions=True,
    )
    # Prices never pass through the model, and one failed text does not cost us the page.
    page = "\n".join(
        f"{product.name}, ${product.price:.2f}: "
        + (product.facts if isinstance(text, StepError) else text)
        for product, text in zip(products, texts, strict=True)
    )
    try:
        await flow.call(order_print, page)
        parcel = await flow.receive("printed", timeout=timedelta(days=7))
    except StepError as error:
        if error.kind == "rejected":
            return "The page was not approved, so nothing was printed."
        if error.kind == "timed_out":
            return "The page was ordered, but the printer has not answered in a week."
        raise
    # A signal's value is whatever was sent, and every replay gets the same, so it is checked.
    if not isinstance(parcel, dict) or "tracking" not in parcel:
        return "The page is printed, but the printer gave no tracking number."
    return f"The page is printed, and on its way as parcel {parcel['tracking']}."


engine = Engine([catalogue])
