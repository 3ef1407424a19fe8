"""Treadle inside a FastAPI app of your own. It needs FastAPI and Treadle's `server` extra.

    TREADLE_TOKEN=finance:change-me uvicorn examples.fastapi_app:app
    curl -X POST 'http://127.0.0.1:8000/orders/7/complaints?text=It+came+broken'

Then open http://127.0.0.1:8000/agents/#token=change-me to approve the refund. The model is
scripted, so that this runs without a key: put "openai:gpt-6-sol" in its place.
"""

from fastapi import FastAPI

from treadle import Agent, Engine, Reply, ToolContext, ToolRequest, tool
from treadle.testing import ScriptedModel
from treadle_tools.server import create_app


@tool(approval=lambda amount: amount > 100)
def refund(ctx: ToolContext, amount: float) -> str:
    """Refund the order that the complaint is about."""
    return f"Refunded {amount:.2f} on order {ctx.context['order_id']}."


model = ScriptedModel(
    [Reply(tool_calls=[ToolRequest("refund", {"amount": 120})]), Reply("That is settled.")]
)
support = Agent("support", model, description="Handles complaints.", tools=[refund])
engine = Engine(support, store="shop.db")

app = FastAPI()
create_app(engine).mount_in(app, "/agents")


@app.post("/orders/{order_id}/complaints", status_code=202)
async def complain(order_id: str, text: str) -> dict[str, str]:
    """Your own routes only store the task. The mounted app finds it, and drives it."""
    execution = await engine.submit(text, context={"order_id": order_id})
    return {"task_id": execution.id}
