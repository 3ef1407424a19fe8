"""The tutorial's own app and commands, and the output that it shows."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "guides" / "trying-a-change.md"


@pytest.mark.real_model
def test_the_tutorial_catches_the_looser_rule_and_the_new_prompt(tmp_path):
    environment = {
        k: v for k, v in os.environ.items() if k not in ("TREADLE_MODEL", "TREADLE_STORE")
    }
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])

    def run(command):
        done = subprocess.run(
            ["sh", "-c", command],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print(f"$ {command}\n{done.stdout}")
        status = int(command.partition("# exits with ")[2] or 0)
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    shown = []
    for kind, text in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S):
        if kind == "python":
            (tmp_path / "shop.py").write_text(text)
        elif kind == "sh":
            *_, printed = map(run, text.splitlines())
        else:
            assert text in printed
            shown.append(text)
    assert "a person rejected" in shown[0] and "other calls" in shown[-1]
    assert (tmp_path / "paid.txt").read_text() == "1041 18\n"
