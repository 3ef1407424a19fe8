"""Runs the tests on each supported Python other than this one, in environments under argv[1].

An interpreter is looked for on PATH, then in pyenv, and is otherwise taken from conda-forge.
"""

import shutil
import subprocess
import sys
from pathlib import Path

SUPPORTED = ("3.11", "3.12", "3.13", "3.14")


def interpreter(version: str, scratch: Path) -> str:
    in_pyenv = Path.home().glob(f".pyenv/versions/{version}.*/bin/python")
    for found in filter(None, (shutil.which(f"python{version}"), *in_pyenv)):
        if subprocess.run([found, "-V"], capture_output=True, check=False).returncode == 0:
            return str(found)
    if not shutil.which("micromamba"):
        sys.exit(f"Python {version} is missing. Install it, or micromamba to fetch it.")
    prefix = scratch / f"python{version}"
    create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
    subprocess.run([*create, f"python={version}"], check=True)
    return str(prefix / "bin" / "python")


def main(scratch: Path) -> None:
    for version in SUPPORTED:
        if version != "{}.{}".format(*sys.version_info):
            print(f"Python {version}", flush=True)
            home = scratch / f"venv{version}"
            subprocess.run([interpreter(version, scratch), "-m", "venv", home], check=True)
            subprocess.run([home / "bin/pip", "install", "-q", "-e", ".[test]"], check=True)
            subprocess.run([home / "bin/pytest", "-q", "-n2", "--dist=loadfile"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
