import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import attrs
import pytest

from treadle_tools.cli import main

HERE = Path(__file__).parent


def calls(*requests):
    """The input that makes shop.py's billing agent make these calls."""
    return json.dumps(requests)


def refund(amount=120, order="7"):
    return ["refund", {"order": order, "amount": amount}]


def effects():
    path = Path("effects.txt")
    return path.read_text().splitlines() if path.exists() else []


@attrs.frozen
class Done:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def command(self, verb):
        """The words of the first printed command with this verb."""
        lines = [line for line in self.out.splitlines() if line.startswith(f"  treadle {verb} ")]
        return shlex.split(lines[0])[1:]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty folder but for the apps, and no settings from outside."""
    for app in ("shop.py", "team.py", "orchard.py", "desk.py", "bank.py", "till.py"):
        shutil.copy(HERE / app, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ("TREADLE_STORE", "TREADLE_MODEL", "TREADLE_DEBUG", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LOGNAME", "operator")
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if os.path.dirname(vars(module).get("__file__") or "").startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def treadle(capsys):
    """Runs a command in this process, and checks its exit status."""

    def run(*words, status=0):
        actual = main([str(word) for word in words])
        done = Done(*capsys.readouterr())
        assert actual == status, done
        return done

    return run


@pytest.fixture
def waiting(treadle):
    """The execution "t", halted for the approval of a refund."""
    return treadle("run", "shop.py", calls(refund()), "--id", "t", status=3)


@pytest.fixture
def recorded(treadle):
    """Refunds by till.py: "small" ran unasked, "yes" was approved and "no" was rejected."""
    treadle("run", "till.py", "20", "--id", "small", "--metadata", "shop=a")
    for id, amount, verb in (("yes", 200, "approve"), ("no", 300, "reject")):
        treadle("run", "till.py", amount, "--id", id, status=3)
        treadle(verb, id)
        treadle("resume", "till.py", id)
    for name in ("effects.txt", "replies.txt"):
        Path(name).unlink()
