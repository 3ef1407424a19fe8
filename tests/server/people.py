"""A bank with a two-person rule, served to people of two tenants and to an operator."""

from contextlib import asynccontextmanager

import anyio
import httpx2

from treadle import Agent, Approval, Engine, Reply, ToolContext, ToolRequest, tool
from treadle.testing import ScriptedModel
from treadle_tools.server import Principal, TaskDialer, create_app

PERMISSIONS = ("read", "submit", "decide", "manage")
PEOPLE = {
    "operator": Principal("operator"),
    "clerk": Principal("clerk", roles=["finance"], tenant="north"),
    "controller": Principal("controller", roles=["finance"], tenant="north"),
    "treasurer": Principal("treasurer", roles=["finance"], tenant="north"),
    "intern": Principal("intern", tenant="north"),
    "rival": Principal("rival", roles=["finance"], tenant="south"),
    **{
        f"no-{p}": Principal(f"no-{p}", roles=["finance"], tenant="north", can={*PERMISSIONS} - {p})
        for p in PERMISSIONS
    },
}


def two_people(ctx: ToolContext) -> Approval:
    return Approval("finance", 2, exclude=[ctx.submitted_by], reason="It is a lot.")


@tool(approval=two_people)
def pay(ctx: ToolContext[list], amount: int) -> str:
    """Pay."""
    ctx.deps.append((ctx.tenant, amount))
    return "paid"


@tool(approval=True)
def note() -> str:
    """Write a note."""
    return "noted"


async def stall() -> str:
    """Never end."""
    await anyio.sleep_forever()


def reply(request):
    last = request.messages[-1]
    word = last.text.partition(" ")[0]
    if last.role == "user" and word in ("pay", "note", "stall", "locate"):
        return Reply(tool_calls=[ToolRequest(word, {"amount": 9000} if word == "pay" else {})])
    return Reply(" | ".join(message.text for message in request.messages))


def make_bank(store, paid):
    return Engine(Agent("bank", ScriptedModel(reply), tools=[pay, note, stall]), store, deps=paid)


async def sign_in(request):
    return PEOPLE.get(request.headers.get("authorization", "").removeprefix("Bearer "))


def app_of(engine, **options):
    return create_app(engine, **{"authenticate": sign_in, "shutdown_seconds": 0, **options})


class Office:
    """Calls the app in this process, so a stream is read only once it has ended."""

    def __init__(self, app, client):
        self.app, self.client = app, client

    def dialer(self, who):
        return TaskDialer("http://app", who, client=self.client)

    async def call(self, who, method, path, body=None, **headers):
        headers |= {"Authorization": f"Bearer {who}", "A2A-Version": "1.0"}
        with anyio.fail_after(30):
            return await self.client.request(method, path, json=body, headers=headers)

    async def settled(self, who, task, **options):
        record = await self.dialer(who).create(task, **options)
        with anyio.fail_after(30):
            return await self.dialer(who).wait(record.task_id, **options)


@asynccontextmanager
async def office_of(app):
    transport = httpx2.ASGITransport(app, raise_app_exceptions=False)
    async with (
        app.lifespan(),
        httpx2.AsyncClient(transport=transport, base_url="http://app", trust_env=False) as client,
    ):
        yield Office(app, client)
