"""Who may call each route, and how they sign in."""

import json
import re
from contextlib import nullcontext

import pytest
from starlette.routing import Mount

from tests.server.people import PEOPLE, PERMISSIONS, app_of, office_of
from treadle import DefinitionError
from treadle_tools.cli import main
from treadle_tools.cli.commands import serve
from treadle_tools.server import DialError, Principal, TaskDefinition
from treadle_tools.server.viewing.static import page_routes

pytestmark = pytest.mark.anyio

OPEN = {"/health", "/health/live", "/openapi.json", "/.well-known/agent-card.json"}
NEEDS = {
    None: ["GET /me"],
    "read": [
        *("GET /tasks", "GET /approvals", "GET /sessions", "GET /sessions/x", "GET /page/inbox"),
        *(f"GET /tasks/x{rest}" for rest in ("", "/result", "/stream", "/artifacts/x")),
        *(f"GET /page/tasks/x/{rest}" for rest in ("timeline", "moment", "artifact")),
        *(f"GET /page/tasks/x/{rest}" for rest in ("turn", "relatives", "comparison")),
        *(f"GET /page/tasks/x/{rest}" for rest in ("search", "attachment")),
        *("GET /ag-ui/x/messages", "GET /ai-sdk/x/messages"),
        "POST /page/briefings",
        *("POST /ag-ui", "POST /ai-sdk", "GET /ai-sdk/x/stream", "POST /page/tasks/x/calls/x"),
    ],
    "submit": [
        *("POST /tasks", "POST /sessions", "GET /page/agents"),
        *(f"POST /tasks/x/{rest}" for rest in ("messages", "cancel", "calls/x/answer")),
    ],
    "decide": [f"POST /tasks/x/{rest}" for rest in ("calls/x/approve", "calls/x/reject", "forget")],
    "manage": [
        *("POST /resume", "DELETE /sessions/x", "POST /tasks/x/fork"),
        *("GET /page/tasks/x/request", "GET /page/tasks/x/log"),
        *(f"POST /tasks/x/{rest}" for rest in ("calls/x/resolve", "signals/x", "limits", "resume")),
    ],
}
# What a request needs to get past the checks of its form.
BODIES = {
    "fork": {"at": 1},
    "answer": {"text": "Yes."},
    "resolve": {"retry": True},
    "messages": {"text": "Hi."},
    "forget": {"tool": "note"},
    "/page/briefings": {"tasks": [["x", None], ["x", "north"]]},
    "/resume": {"halted": "error"},
    "/page/tasks/x/calls/x": {"since_ms": 1},
}
QUERIES = {"request": "?at=1", "log": "?at=1", "artifact": "?index=0"}


def routes_of(app):
    """Every route that has data, with `x` for each id. A2A's are walked by its own test."""
    assert [route.path for route in app.routes if isinstance(route, Mount)] == ["/a2a"]
    public = {*OPEN, "/a2a", *(route.path for route in page_routes())}
    return [
        f"{method} {re.sub(r'{[a-z_]+}', 'x', route.path)}"
        for route in app.routes
        if route.path not in public
        for method in route.methods - {"HEAD"}
    ]


async def test_every_route_needs_a_caller_and_exactly_its_own_permission(office):
    needs = {route: permission for permission, routes in NEEDS.items() for route in routes}
    assert sorted(routes_of(office.app)) == sorted(needs), "say in NEEDS who may call a new route"
    for route, needed in needs.items():
        assert (await office.call("stranger", *route.split())).status_code == 401
        for permission in PERMISSIONS:
            answer = await office.call(f"no-{permission}", *route.split())
            assert (answer.status_code == 403) == (permission == needed), (route, permission)
            assert answer.status_code < 500


async def test_no_route_tells_another_tenants_task_from_none(office, bank):
    async def answers():
        found = {}
        for method, path in map(str.split, routes_of(office.app)):
            last = path.rpartition("/")[2]
            query = QUERIES.get(last, "") if path.startswith("/page") else ""
            body = BODIES.get(path) or BODIES.get(last)
            if (method, path) != ("POST", "/sessions"):  # it makes up an id
                answer = await office.call("rival", method, path + query, body)
                found[method, path] = answer.status_code, answer.text
            named = await office.call("rival", method, f"{path}?tenant=north", body)
            assert named.status_code == 404, path
        return found

    before = await answers()
    assert {status for (_, path), (status, _) in before.items() if "/tasks/x" in path} == {404}
    for who in ("clerk", "operator"):
        await office.settled(who, TaskDefinition("pay", "x", "x"))
    heads = bank.store.heads([row.address for row in bank.store.list()])
    assert await answers() == before
    assert bank.store.heads(list(heads)) == heads


async def test_without_read_a_change_tells_only_how_the_task_stands(office, bank):
    task = TaskDefinition("pay secret", "t", metadata={"note": "secret"})
    (call,) = (await office.settled("clerk", task)).waiting
    blind = office.dialer("no-read")
    for record in (await blind.create(task), await blind.approve("t", call.call_id)):
        assert (record.state, record.waiting) == ("input_required", [])
        assert "secret" not in repr(record)
    assert bank.store.open_calls().items[0].approved_by == ("no-read",)


async def test_authenticate_may_be_sync_replaces_tokens_and_fails_closed(bank):
    def authenticate(request):
        who = request.headers["authorization"].split()[1]
        return 1 / 0 if who == "raises" else {"true": True, **PEOPLE}.get(who)

    async with office_of(app_of(bank, authenticate=authenticate, token="old")) as office:
        assert await office.dialer("clerk").me() == PEOPLE["clerk"]
        for who, status in (("old", 401), ("raises", 500), ("true", 500)):
            assert (await office.call(who, "GET", "/tasks")).status_code == status


async def test_a_token_may_have_any_name_but_an_odd_one_passes_no_exclusion(bank):
    name = "Maria\N{NO-BREAK SPACE}L."
    async with office_of(app_of(bank, authenticate=None, token={name: "t"})) as office:
        (call,) = (await office.settled("t", TaskDefinition("note", "n"))).waiting
        approved = await office.dialer("t").approve("n", call.call_id)
        assert f"Approved by {name}." in [message.text for message in approved.history]
    app = app_of(bank, authenticate=lambda request: Principal(name, roles=["finance"]))
    async with office_of(app) as office:
        (call,) = (await office.settled("t", TaskDefinition("pay", "p"))).waiting
        with pytest.raises(DialError, match="403"):
            await office.dialer("t").approve("p", call.call_id)


async def test_another_site_cannot_act_with_a_cookie(bank):
    app = app_of(bank, authenticate=lambda request: PEOPLE.get(request.cookies.get("who")))
    async with office_of(app) as office:
        for site, status in (("same-origin", 201), ("cross-site", 403)):
            headers = {"Cookie": "who=clerk", "Sec-Fetch-Site": site}
            assert (await office.client.post("/sessions", headers=headers)).status_code == status


@pytest.mark.parametrize(
    "wrong", [{"tenant": ""}, {"roles": "finance"}, {"can": "read"}, {"can": ["write"]}]
)
def test_a_principal_that_could_be_misread_is_refused(wrong):
    with pytest.raises(DefinitionError):
        Principal("clerk", **wrong)


ENTRY = '[[tokens]]\nname = "clerk"\ntoken = "s3cret"\n'


async def test_serve_takes_principals_from_a_file(bank, tmp_path, monkeypatch):
    apps, file = [], tmp_path / "tokens.toml"
    terms = 'roles = ["finance"]\ntenant = "nörth"\ncan = ["read"]\n'
    file.write_text(ENTRY + terms, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setenv("TREADLE_TOKEN", "old")
    monkeypatch.setattr("treadle_tools.server.process.tune_interpreter", lambda: None)
    monkeypatch.setattr(serve, "_run", lambda app, *_: apps.append(app))
    monkeypatch.setattr(serve, "_leave_behind", lambda threads: None)
    monkeypatch.setattr(serve, "choose_store", lambda location: nullcontext(bank.store))
    assert main(["serve", "--port", "0", "--tokens", str(file)]) == 0
    async with office_of(*apps) as office:
        me = {"name": "clerk", "roles": ["finance"], "tenant": "nörth", "can": ["read"]}
        assert json.loads((await office.call("s3cret", "GET", "/me")).text) == me
        assert (await office.call("old", "GET", "/me")).status_code == 401


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ENTRY + 'tennant = "north"', "unknown field `tennant`"),
        (ENTRY + 'tenant = ""', "tenant must be"),
        (ENTRY + 'roles = "finance"', "tokens[0].roles"),
        (ENTRY + 'can = ["write"]', "no permission 'write'"),
        (ENTRY + ENTRY.replace("clerk", "intern"), "same token"),
        (ENTRY.replace('"s3cret"', "s3cret"), "line 3"),
        ("", "missing required field `tokens`"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_shows_no_token(text, words, tmp_path, capsys):
    (tmp_path / "tokens.toml").write_text(text)
    assert main(["serve", "--port", "0", "--tokens", str(tmp_path / "tokens.toml")]) == 1
    said = capsys.readouterr().err
    assert words in said and "s3cret" not in said
