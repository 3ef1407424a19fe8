"""MCP tool sources, against the official servers and the SDK's own HTTP server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import pytest

from tests.features.helpers import Script, call, errors, results
from treadle import Agent, Engine, open_store
from treadle_tools.mcp import MCPServer

ROOT = Path(__file__).parents[2]

TIDY = """
import runpy, sys
from tests.features.helpers import Script, call

model = Script(
    call("list_directory", path="."),
    [
        call("create_directory", path="pictures"),
        call("move_file", source="cat.png", destination="pictures/cat.png"),
        call("move_file", source="tax.pdf", destination="pictures/tax.pdf"),
    ],
    "Moved cat.png.",
)
engine = runpy.run_path("examples/tidy_folder.py")["engine"]
engine.with_options(store=sys.argv[1], model=model).run_sync("Tidy it.", id="tidy")
"""


def official(name):
    """The program's path, from the variable of its name in capitals, or from PATH."""
    variable = name.upper().replace("-", "_")
    places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    if found := shutil.which(os.environ.get(variable, name), path=places):
        return found
    reason = f"{name} is not installed: put it on PATH, or name it in {variable}"
    if os.environ.get("TREADLE_REQUIRE_SERVICES") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.mark.slow
def test_the_time_server_converts_a_time_and_reports_a_wrong_zone():
    model = Script(
        [
            call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
            call("get_current_time", timezone="Nowhere/Else"),
        ],
        "done",
    )
    server = MCPServer.stdio(official("mcp-server-time"), trusted=True)
    execution = Engine(Agent("clock", model, tools=[server])).run_sync("When?")
    assert "T21:00:00+09:00" in json.loads(results(execution)[0])["target"]["datetime"]
    [error] = errors(execution)
    assert "Nowhere/Else" in error


def test_the_file_server_gives_an_image_as_an_artifact(tmp_path):
    picture = tmp_path / "cat.png"
    picture.write_bytes(b"\x89PNG" * 1000)
    server = MCPServer.stdio(official("mcp-server-filesystem"), tmp_path, trusted=True)
    model = Script(
        call("read_media_file", path=str(picture)),
        call("write_file", path=str(picture), content=""),
    )
    execution = Engine(Agent("viewer", model, tools=[server])).run_sync("Look.")
    assert [a.data for a in execution.artifacts] == [picture.read_bytes()]
    assert [c.name for c in execution.tool_calls_with_pending_approvals] == ["write_file"]


@pytest.mark.slow
def test_the_example_tidies_a_folder_across_processes_and_asks_before_each_write(tmp_path):
    folder, path = tmp_path / "mess", tmp_path / "runs.db"
    folder.mkdir()
    for name in ("cat.png", "tax.pdf"):
        (folder / name).write_text(name)
    variables = {
        "TIDY_FOLDER": str(folder),
        "MCP_SERVER_FILESYSTEM": official("mcp-server-filesystem"),
    }

    def drive():
        command = [sys.executable, "-c", TIDY, path]
        subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)
        return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*"))

    assert drive() == ["cat.png", "tax.pdf"]
    with open_store(path) as store:
        execution = store.load("tidy")
        assert "cat.png" in results(execution)[0]
        create, move_cat, move_tax = execution.tool_calls_with_pending_approvals
        execution.approve(create.id)
        execution.approve(move_cat.id)
        execution.reject(move_tax.id, "Not a picture.")
        store.save(execution)
        assert drive() == ["pictures", "pictures/cat.png", "tax.pdf"]
        assert store.load("tidy").result == "Moved cat.png."


def test_the_sdks_http_server_gives_a_large_result():
    import uvicorn
    from mcp.server import MCPServer as SDKServer

    sdk = SDKServer("large", log_level="CRITICAL")

    @sdk.tool()
    def repeat(times: int) -> str:
        return "x" * times

    web = uvicorn.Server(uvicorn.Config(sdk.streamable_http_app(), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=web.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            server = MCPServer.http(url, overrides={"repeat": {"approval": False}})
            model = Script(call("repeat", times=2_000_000), "done")
            execution = Engine(Agent("a", model, tools=[server])).run_sync("go")
        finally:
            web.should_exit = True
            thread.join()
    assert [len(text) for text in results(execution)] == [2_000_000]
