import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.server.conftest import client_for, until
from treadle_tools.cli import main
from treadle_tools.server import TaskDefinition, TaskDialer

pytestmark = pytest.mark.anyio

APP = "from tests.server.shop import make_engine\nengine = make_engine('runs.db')"
TREADLE = [sys.executable, "-c", "from treadle_tools.cli import main; raise SystemExit(main())"]


@contextmanager
def serving(folder, *options):
    """Gives the process, the URL that it printed, and the token or whatever it printed next."""
    (folder / "app.py").write_text(APP)
    path = os.pathsep.join([*sys.path, str(Path(__file__).parents[2])])
    env = {**os.environ, "PYTHONPATH": path, "TREADLE_TOKEN": ""}
    command = [*TREADLE, "serve", "app.py", "--port", "0", "--shutdown-seconds", "0", *options]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as child:
        try:
            url, line = child.stdout.readline().split()[-1], child.stdout.readline().strip()
            yield child, url, line.removeprefix("Token: ")
        finally:
            child.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="It sends signals.")
async def test_a_killed_server_goes_on_and_no_tool_holds_up_its_shutdown(tmp_path, engine):
    def has_started(id):
        return engine.store.load(id).events[-1].type == "CallStarted"

    with serving(tmp_path) as (child, url, token):
        assert url.startswith("http://127.0.0.1:")
        async with client_for(url) as http:
            await TaskDialer(url, token, client=http).create(TaskDefinition("slow", "t"))
        await until(lambda: has_started("t"))

    with serving(tmp_path) as (child, url, token):
        async with client_for(url) as http:
            dialer = TaskDialer(url, token, client=http)
            (call,) = (await dialer.wait("t")).waiting
            await dialer.resolve("t", call.call_id, "by hand")
            assert (await dialer.wait("t")).history[-1].text == "Done: by hand"
            await dialer.create(TaskDefinition("hang", "stuck"))
        await until(lambda: has_started("stuck"))
        child.send_signal(signal.SIGTERM)
        assert child.wait(30) == 0
    assert engine.store.summary("stuck").halt_reason == "outcome_unknown"


def test_mistakes_are_said_in_a_line(tmp_path, engine, capsys):
    store = engine.store.location
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, expected in (
            (["--store", store, "--port", str(taken.getsockname()[1])], "Cannot listen"),
            (["--store", str(tmp_path / "typo.db"), "--port", "0"], "There is no store"),
            (["--store", store, "--port", "0", "--token", "finance:"], "token of 'finance'"),
            (["--store", store, "--port", "0", "--drive"], "cannot be driven"),
        ):
            assert main(["serve", *words]) == 1
            assert expected in capsys.readouterr().err
