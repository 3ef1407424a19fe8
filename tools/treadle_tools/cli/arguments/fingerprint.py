"""A digest of APP, so that a changed app is never given the rehearsals of an earlier one."""

from __future__ import annotations

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from treadle import Agent, Engine

_OURS = ("treadle", "treadle_tools", "__main__")


def fingerprint(engine: Engine, options: str) -> str:
    """A digest of `options`, the user's own loaded modules and the agents' definitions.

    The definitions are there because a module may have read a prompt from a file or a variable.
    """
    texts = options, *_definitions(engine)
    parts = [*_sources(), *(text.encode(errors="backslashreplace") for text in texts)]
    digests = sorted({hashlib.sha256(part).digest() for part in parts})
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]


def _sources() -> Iterator[bytes]:
    folders = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    installed = tuple(os.path.join(folder, "") for folder in folders)
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__") or "")
        is_users = not file.startswith(installed) and name.partition(".")[0] not in _OURS
        if is_users and os.path.isfile(file):
            yield Path(file).read_bytes()


def _definitions(engine: Engine) -> Iterator[str]:
    agents, seen = engine.agents, set()
    while agents:
        if (agent := agents.pop()).name in seen:
            continue
        seen.add(agent.name)
        tools = () if callable(agent.tools) else agent.tools
        others = *agent.delegates, *agent.transfers, *tools
        agents += [each for each in others if isinstance(each, Agent)]
        given = agent.instructions
        parts = [given] if isinstance(given, str) or callable(given) else given
        texts = [each for each in parts if not callable(each)]
        model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "name", None)
        yield repr((agent.name, agent.description, model, texts, agent.settings))
