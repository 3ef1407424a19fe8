"""MCP tool sources, against a server that misbehaves on request."""

import base64
import os
import sys
import threading

import anyio
import pytest

from tests.features import odd_server
from tests.features.helpers import Script, approve_all, call, errors, of_type, results
from treadle import Agent, DefinitionError, Engine, TaskExecution
from treadle_tools.mcp import MCPServer


def program(**options):
    return MCPServer.stdio(sys.executable, "-IS", odd_server.__file__, **options)


def engine_for(server, *steps):
    return Engine(Agent("a", Script(*steps, "done"), tools=[server]))


def run_approved(server, *steps):
    engine = engine_for(server, *steps)
    execution = engine.run_sync("go")
    while execution.tool_calls_with_pending_approvals:
        engine.resume_sync(approve_all(execution))
    return execution


@pytest.fixture(autouse=True)
def nothing_is_left_running_or_printed(capfd):
    before = set(threading.enumerate())
    yield
    assert [t for t in set(threading.enumerate()) - before if t.name == "treadle-mcp"] == []
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def remote():
    with odd_server.HTTPServer() as server:
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("options", "gated"),
    [
        ({}, ["pid", "echo"]),
        ({"trusted": True}, ["echo"]),
        ({"overrides": {"echo": {"approval": lambda ctx: ctx != "safe"}}}, ["pid"]),
    ],
)
def test_only_a_trusted_read_only_tool_runs_unasked(options, gated):
    engine = engine_for(program(**options), [call("pid"), call("echo", ctx="safe")])
    execution = engine.run_sync("go")
    assert [c.name for c in execution.tool_calls_with_pending_approvals] == gated
    assert results(engine.resume_sync(approve_all(execution)))[1] == 'echo {"ctx": "safe"}'


def test_tools_are_chosen_prefixed_and_given_names_that_providers_take():
    server = program(tools=["files/read.all", "n" * 100], prefix="x_")

    def ask(request):
        short, long = (each.name for each in request.tools)
        assert (short, len(long)) == ("x_files_read_all", 64)
        return call(short)

    assert results(run_approved(server, ask)) == ["files/read.all {}"]


def test_names_in_any_script_stay_distinct():
    names = ["查询", "删除", "a.b", "a_b"]

    def ask(request):
        assert request.tools[3].name == "a_b"
        return [call(each.name) for each in request.tools]

    assert results(run_approved(program(tools=names), ask)) == [f"{name} {{}}" for name in names]


def test_a_name_that_clashes_with_none_keeps_its_spelling():
    server = program(tools=["查询", "删除"], overrides={"删除": {"name": "delete"}})
    assert results(run_approved(server, [call("__"), call("delete")])) == ["查询 {}", "删除 {}"]


def test_structured_content_is_kept_unless_the_text_repeats_it():
    image = {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
    cases = [
        (["Found 1."], {"orders": ["é"]}, 'Found 1.\n{"orders": ["é"]}'),
        (["Found.", '{"n":1}'], {"n": 1}, 'Found.\n{"n":1}'),
        (["words"], {"result": "words"}, "words"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        (["Done."], {}, "Done."),
    ]
    replies = [
        {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": data}
        for texts, data, _ in cases
    ]
    replies.append({"content": [image], "structuredContent": {"width": 1, "png": image["data"]}})
    *texts, media = results(run_approved(program(), [call("reply", result=r) for r in replies]))
    assert texts == [expected for _, _, expected in cases]
    assert media.splitlines()[1] == '{"width": 1, "png": "[attached]"}'


@pytest.mark.parametrize(
    ("code", "reason"), [(-32600, "completed"), (7, "completed"), (-32001, "outcome_unknown")]
)
def test_a_servers_own_refusal_is_no_doubt(remote, code, reason):
    for server in (program(), MCPServer.http(remote.url)):
        execution = run_approved(server, call("reply", error={"code": code, "message": "Archived"}))
        assert execution.halt_reason == reason
        assert errors(execution) == ["Archived."] * (reason == "completed")


def test_failures_that_the_server_reports_are_errors_for_the_model():
    execution = run_approved(program(), [call("fail"), call("refuse"), call("echo", ctx=1)])
    assert execution.result == "done"
    assert errors(execution)[:2] == ["No such file.", "Wrong parameters."]
    assert len(errors(execution)) == 3
    assert len(of_type(execution, "CallStarted")) == 2


def test_what_a_model_can_read_is_also_attached_within_a_bound(monkeypatch):
    def block(kind, media_type, data):
        encoded = base64.b64encode(data).decode()
        resource = {"resource": {"uri": "file:///a", "mimeType": media_type, "blob": encoded}}
        own = {"mimeType": media_type, "data": encoded}
        return {"type": kind} | (resource if kind == "resource" else own)

    files = [
        ("image", "image/png", b"\xff\xd8\xff a JPEG"),
        ("image", "image/gif", b"GIF89a" * 15),
        ("audio", "audio/wav", b"RIFF"),
        ("resource", "application/pdf", b"%PDF-1.7"),
        ("resource", "application/zip", b"PK\0\0"),
        ("resource", "text/csv", b"a,b"),
    ]
    monkeypatch.setattr("treadle_tools.mcp.results._MAX_ATTACHED", 95)
    reply = {"content": [block(*file) for file in files]}
    execution = run_approved(program(), [call("reply", result=reply)])
    result = execution.active_thread.messages[2]
    assert [artifact.data for artifact in execution.artifacts] == [data for *_, data in files]
    assert [(each.media_type, base64.b64decode(each.data)) for each in result.attachments] == [
        ("image/jpeg", files[0][2]),
        *(files[n][1:] for n in (2, 3, 5)),
    ]
    assert result.text.splitlines()[1].endswith("and too large to show]")


def test_content_that_is_not_text_becomes_artifacts():
    execution = run_approved(program(), [call("media"), call("structured")])
    image, blob = execution.artifacts
    assert (image.media_type, image.data, blob.data) == ("image/png", b"\x89PNG", b"\0\1")
    assert "/" not in blob.name
    assert results(execution)[0].splitlines() == [
        "Here.",
        f"[image/png, 4 bytes, attached as the artifact {image.name}]",
        "[file:///../x]",
        f"[application/octet-stream, 2 bytes, attached as the artifact {blob.name}]",
        "[file:///notes]",
        "a note",
        "[A link to more: file:///more]",
        "[audio/wav content was left out: it is not valid base64]",
    ]
    assert results(execution)[1].replace(" ", "") == '{"n":1}'


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("die", {}, "out of memory"),
        ("hang", {"timeout": 0.05}, "0.05 s"),
        ("hang", {"overrides": {"hang": {"timeout": 0.05}}}, "0.05 s"),
        ("garble", {}, "no usable reply"),
    ],
)
def test_a_call_with_no_usable_reply_is_in_doubt(name, options, words):
    execution = run_approved(program(**options), call(name))
    [doubt] = execution.tool_calls_in_doubt
    assert execution.halt_reason == "outcome_unknown"
    assert words in doubt.detail
    assert len(of_type(execution, "CallStarted")) == 1


def test_a_trusted_read_is_tried_again_on_a_new_process():
    execution = run_approved(program(trusted=True), call("die_reading"))
    assert [e.retry for e in of_type(execution, "CallDoubted")] == [True, True, False]


def test_a_call_to_a_server_that_is_gone_is_an_error_and_not_a_doubt(tmp_path):
    folder = tmp_path / "home"
    folder.mkdir()
    with program(cwd=folder) as server:
        assert run_approved(server, call("die")).halt_reason == "outcome_unknown"
        folder.rmdir()  # so that it cannot be started again
        execution = run_approved(server, call("echo"))
        assert errors(execution)[0].startswith("The call was not sent.")
        folder.mkdir()
        assert results(run_approved(server, call("echo"))) == ["echo {}"]


@pytest.mark.anyio
async def test_drives_share_a_connection_only_while_it_is_held():
    server = program(trusted=True)
    engine = engine_for(server, call("pid"))
    async with server:
        [first], [second] = results(await engine.run("go")), results(engine.run_sync("go"))
    assert first == second != results(await engine.run("go"))[0]
    if os.name == "posix":
        with pytest.raises(ProcessLookupError):
            os.kill(int(first), 0)


@pytest.mark.anyio
async def test_a_cancelled_drive_leaves_the_call_in_doubt():
    execution = TaskExecution.from_task("go")
    with anyio.CancelScope() as scope:
        engine = engine_for(program(), call("hang")).with_options(
            on_event=lambda event: event.type == "CallStarted" and scope.cancel()
        )
        await engine.resume(approve_all(await engine.resume(execution)))
    assert execution.halt_reason == "outcome_unknown"


def test_a_program_gets_its_env_and_not_ours(monkeypatch):
    monkeypatch.setenv("OUR_KEY", "ours")
    calls = [call("variable", name="OUR_KEY"), call("variable", name="ITS_KEY")]
    assert results(run_approved(program(env={"ITS_KEY": "its"}), calls)) == ["None", "its"]


def python(code, **options):
    return MCPServer.stdio(sys.executable, "-ISc", code, **options)


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (MCPServer.stdio("treadle-no-such-program"), "treadle-no-such-program"),
        (MCPServer.stdio("treadle-no-such-program --flag"), "Give each argument apart"),
        (python("raise SystemExit('s3cr3t-key')", env={"K": "s3cr3t-key"}), r"wrote:\n\[redacted"),
        (python("import sys; sys.stdin.read()", connect_timeout=0.05), "connect_timeout"),
        (program(tools=["ecko"]), "no tool named 'ecko'. It has: echo, pid"),
        (program(overrides={"ecko": {}}), "no tool named 'ecko'"),
        (program(overrides={"echo": {"aproval": True}}), "no option `aproval`"),
    ],
)
def test_a_server_that_cannot_be_used_is_refused_before_any_model_call(server, words):
    model = Script("done")
    with pytest.raises(DefinitionError, match=words):
        Engine(Agent("a", model, tools=[server])).run_sync("go")
    assert model.requests == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: MCPServer("npx"),
        lambda: MCPServer.stdio(["npx", "-y"]),
        lambda: MCPServer.http("example"),
        lambda: program(env={"KEY": None}),
        lambda: program(trusted="no"),
        lambda: program(tools="echo"),
        lambda: program(timeout=0),
        lambda: program(trust=True),
    ],
)
def test_a_wrong_definition_is_refused(make):
    with pytest.raises(DefinitionError):
        make()


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "treadle_tools.mcp.session", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(DefinitionError, match=r"pip install .*\[mcp\]"):
        engine_for(program()).run_sync("go")


def test_headers_are_sent_and_secrets_are_not_shown(remote):
    remote.token = "right-token"
    server = MCPServer.http(remote.url, headers={"Authorization": "Bearer right-token"})
    assert results(run_approved(server, call("echo"))) == ["echo {}"]
    with pytest.raises(DefinitionError, match="HTTP 401") as refusal:
        run_approved(MCPServer.http(f"{remote.url}?key=wrong-token"))
    assert "wrong-token" not in str(refusal.value)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda handler: None, "outcome_unknown"),
        (lambda handler: handler.send(502), "outcome_unknown"),
        (lambda handler: handler.send(200, b"<html>", "text/html"), "outcome_unknown"),
        (lambda handler: handler.send(200, b": wait\n\n", "text/event-stream"), "outcome_unknown"),
        (lambda handler: handler.send(202), "outcome_unknown"),
        (lambda handler: handler.send(429), "completed"),
    ],
    ids=["dropped", "gateway", "web page", "cut stream", "accepted", "refused"],
)
def test_an_http_failure_is_a_doubt_unless_it_is_a_refusal(remote, fault, reason):
    remote.fault = fault
    assert run_approved(MCPServer.http(remote.url), call("echo")).halt_reason == reason
    assert remote.calls == ["echo"]


def test_a_lost_session_is_replaced_and_the_call_runs_once(remote):
    with MCPServer.http(remote.url) as server:
        remote.session = "second"
        assert results(run_approved(server, call("echo"))) == ["echo {}"]
    assert remote.calls == ["echo"]


def test_a_refused_connection_is_a_doubt_only_once_the_call_was_taken(remote):
    def go_down(handler):
        remote.refuse_connections()
        handler.send(200, b"id: 1\nretry: 1\ndata:\n\n", "text/event-stream")

    remote.fault = go_down
    with MCPServer.http(remote.url) as server:
        assert run_approved(server, call("echo")).halt_reason == "outcome_unknown"
        assert errors(run_approved(server, call("echo")))[0].startswith("The call was not sent.")
