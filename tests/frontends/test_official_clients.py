"""The protocols' own JavaScript clients, against `treadle serve`, which is killed on the way."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.server.conftest import TOKEN

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
TREADLE = [sys.executable, "-c", "from treadle_tools.cli import main; raise SystemExit(main())"]
APP = """
from tests.frontends.desk import Desk, make_engine

desk = Desk(".")
desk.gate.set()
engine = make_engine(desk, "runs.db")
"""


@pytest.fixture
def folder(tmp_path):
    """Has the app, and the scripts beside the packages that they import."""
    modules = os.environ.get("TREADLE_NODE_MODULES")
    if not (modules and shutil.which("node")):
        stop = pytest.fail if os.environ.get("TREADLE_REQUIRE_SERVICES") else pytest.skip
        stop("Install @ag-ui/client, ai and zod, and name node_modules in TREADLE_NODE_MODULES.")
    (tmp_path / "node_modules").symlink_to(Path(modules).resolve())
    for script in HERE.glob("*.mjs"):
        shutil.copy(script, tmp_path)
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


@contextmanager
def running(command, folder, **options):
    with subprocess.Popen(command, cwd=folder, stdout=PIPE, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def serving(folder, client):
    path = os.pathsep.join([*sys.path, str(HERE.parents[1])])
    env = {**os.environ, "PYTHONPATH": path, "TREADLE_TOKEN": TOKEN}
    with running([*TREADLE, "serve", "app.py", "--port", "0"], folder, env=env) as server:
        print(server.stdout.readline().split()[-1], TOKEN, file=client.stdin, flush=True)
        yield


@pytest.mark.parametrize("script", ["ag_ui.mjs", "ai_sdk.mjs"])
def test_a_conversation_goes_through_a_delegates_approval_and_a_restart(folder, script):
    with running(["node", script], folder, stdin=PIPE) as client:
        with serving(folder, client):
            assert client.stdout.readline() == "restart\n"
        assert (folder / "ledger").read_text() == ""
        with serving(folder, client):
            assert client.wait(120) == 0
    assert (folder / "ledger").read_text() == "80\n"
