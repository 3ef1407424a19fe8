"""Installs the engines in virtual environments of their own, and describes the machine."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import shutil
import sqlite3
import subprocess
import sys
import tomllib
import venv
from collections.abc import Mapping
from pathlib import Path

from .engines import REPORTED_VERSIONS, REQUIREMENTS
from .processes import ROOT
from .script import Json

VERSIONS = (
    "import importlib.metadata as m, json, sys;"
    "print(json.dumps({name: m.version(name) for name in sys.argv[1:]}))"
)


def dependencies() -> list[str]:
    """What Treadle needs. It is not installed itself: each process imports it from the checkout."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [*project["dependencies"], *project["optional-dependencies"]["openai"]]


def install(home: Path, name: str) -> str:
    """The environment's interpreter."""
    python, stamp = str(home / name / "bin" / "python"), home / name / "installed"
    packages = [*REQUIREMENTS[name], *(dependencies() if name == "main" else [])]
    wanted = hashlib.sha256(repr((packages, sys.version)).encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return python
    print(f"Installing in {home / name}", file=sys.stderr)
    if not Path(python).with_name("pip").exists():
        venv.create(home / name, with_pip=True, symlinks=True)
    if uv := shutil.which("uv"):
        # pip compiles by default; without that, a peer's import would be timed compiling.
        command = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", python]
    else:
        command = [python, "-m", "pip", "install", "--quiet"]
    if subprocess.run([*command, *packages], stdout=sys.stderr, check=False).returncode:
        sys.exit(f"Could not install the engines in {home / name}: see the messages above.")
    stamp.write_text(wanted)
    return python


def output(*command: str | Path) -> str:
    """What the command prints, or nothing where it is missing or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def file_system(folder: Path) -> str:
    return output("df", "--output=fstype", folder).rpartition("\n")[2]


def processor() -> str:
    for line in output("lscpu").splitlines():
        if line.startswith("Model name:"):
            return line.partition(":")[2].strip()
    return output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()


def describe(pythons: Mapping[str, str], scratch: Path) -> Json:
    versions = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
    for name, python in pythons.items():
        versions |= json.loads(output(python, "-c", VERSIONS, *REPORTED_VERSIONS[name]))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    parts = [
        f"{os.cpu_count()} cores of {processor()}",
        f"{memory:.0f} GiB",
        f"{platform.system()} on {platform.machine()}",
        file_system(scratch),
    ]
    return {
        "hardware": ", ".join(filter(None, parts)),
        "versions": versions,
        "commit": output("git", "-C", ROOT, "describe", "--always", "--dirty"),
        "load_average": os.getloadavg()[0],
    }
