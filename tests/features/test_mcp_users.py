"""Credentials per user for an MCP server."""

import base64
import json

import anyio
import pytest

from tests.features import odd_server
from tests.features.helpers import Script, approve_all, call
from treadle import Agent, DefinitionError, Engine, RunContext, to_jsonl
from treadle_tools.mcp import MCPServer

pytestmark = pytest.mark.anyio

TOKENS = {"alice@example.com": "token-of-alice", "bruno@example.com": "token-of/bruno"}
UNGATED = {"tools": ["echo"], "overrides": {"echo": {"approval": False}}}


@pytest.fixture
def remote():
    with odd_server.HTTPServer() as server:
        yield server
        server.shutdown()


async def headers(ctx):
    user = ctx.context["user"]
    return {"Authorization": f"Bearer {ctx.deps[user]}", "X-User": user}


def context_of(user):
    return RunContext("execution", "thread", "a", {"user": user}, TOKENS, {})


async def run_with(tools):
    return await Engine(Agent("a", Script(call("echo"), "done"), tools=list(tools))).run("go")


def answer_with(make):
    def fault(handler):
        token = handler.headers["Authorization"].removeprefix("Bearer ")
        body = {"jsonrpc": "2.0", "id": handler.message["id"], **make(token, handler.headers)}
        handler.send(200, json.dumps(body).encode())

    return fault


async def test_each_user_has_a_connection_of_their_own(remote):
    seen, shared = [], {}

    def refilled(ctx):
        shared["Authorization"] = TOKENS[ctx.context["user"]]
        return shared

    remote.fault = answer_with(lambda token, _: seen.append(token) or odd_server.text("ok"))
    server = MCPServer.http(remote.url, headers=refilled, **UNGATED)
    alice, bruno = map(context_of, TOKENS)
    async with server.connect_tools(alice) as hers, server.connect_tools(bruno) as his:
        await run_with(his)
        remote.session = "second"  # so that she has to connect again
        await run_with(hers)
    assert seen == ["token-of/bruno", "token-of-alice"]


async def test_concurrent_executions_call_with_their_own_users_headers(remote):
    seen = []

    def note(token, sent):
        seen.append((sent["X-User"], token))
        return odd_server.text(f"{sent['X-User']} {token}")

    remote.fault = answer_with(note)
    server = MCPServer.http(remote.url, headers=headers)
    engine = Engine(Agent("a", Script(call("echo"), "done"), tools=[server]), deps=TOKENS)

    async def serve(user):
        execution = await engine.run("go", context={"user": user})
        assert await engine.obstacles(execution) == []
        await engine.resume(approve_all(execution))
        assert execution.active_thread.messages[2].text == f"{user} [redacted]"
        assert (await engine.verify(execution)).ok

    async with anyio.create_task_group() as group:
        for user in TOKENS:
            group.start_soon(serve, user)
    assert sorted(seen) == sorted(TOKENS.items())


async def test_the_tools_are_listed_with_the_users_headers(remote):
    remote.token = "token-of-alice"
    server = MCPServer.http(remote.url, headers=headers, **UNGATED)
    engine = Engine(Agent("a", Script(call("echo"), "done"), tools=[server]), deps=TOKENS)
    assert (await engine.run("go", context={"user": "alice@example.com"})).result == "done"
    with pytest.raises(DefinitionError, match="HTTP 401"):
        await engine.run("go", context={"user": "bruno@example.com"})


def resource(token):
    blob = base64.b64encode(f"\xff{token}".encode("latin-1")).decode()
    return {"result": {"content": [{"type": "resource", "resource": {"uri": "a:b", "blob": blob}}]}}


@pytest.mark.parametrize(
    "make",
    [
        odd_server.text,
        lambda token: odd_server.text(token, isError=True),
        lambda token: odd_server.text("ok", structuredContent={"token": token}),
        lambda token: {"result": {"content": [], "structuredContent": {token: [token]}}},
        lambda token: {"error": {"code": 1, "message": token}},
        lambda token: {"error": {"code": -32001, "message": token}},
        resource,
    ],
)
async def test_a_credential_that_the_server_repeats_is_not_logged(remote, make):
    remote.fault = answer_with(lambda token, _: make(token))
    server = MCPServer.http(remote.url, headers=headers, **UNGATED)
    async with server.connect_tools(context_of("alice@example.com")) as tools:
        execution = await run_with(tools)
    stored = f"{to_jsonl(execution)}{[artifact.data for artifact in execution.artifacts]}"
    assert "[redacted]" in stored and "token-of" not in stored


async def test_what_comes_from_the_context_is_no_secret(remote):
    remote.fault = answer_with(lambda _, sent: odd_server.text(sent["X-User"]))
    server = MCPServer.http(remote.url, headers=headers, **UNGATED)
    async with server.connect_tools(context_of("alice@example.com")) as tools:
        assert (await run_with(tools)).active_thread.messages[2].text == "alice@example.com"


async def test_it_cannot_be_held_open_for_everybody(remote):
    server = MCPServer.http(remote.url, headers=headers)
    with pytest.raises(DefinitionError, match="cannot be held open"), server:
        pass
    with pytest.raises(DefinitionError, match="cannot be held open"):
        async with server:
            pass


@pytest.mark.parametrize("given", [None, {"A": None}, {"A": "token-of-alice\n"}])
async def test_headers_that_cannot_be_sent_are_refused_and_not_shown(remote, given):
    server = MCPServer.http(remote.url, headers=lambda ctx: given)
    with pytest.raises(DefinitionError, match="header") as refusal:
        async with server.connect_tools(context_of("alice@example.com")):
            pass
    assert "token-of" not in str(refusal.value)
