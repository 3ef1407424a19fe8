"""Keeps from a workflow's code what only a tool may use: the event loop, and tools' functions.

The code runs inside the drive's own task. With the loop in sight, an `asyncio.timeout` or a
cancel scope in it would cancel the whole drive.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from treadle.agents.functions.tools import in_workflow_code

T = TypeVar("T")


def isolated(action: Callable[..., T], *args: Any) -> T:
    """Call `action`, which runs a piece of a workflow's function."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    # Trio has no public way to step out of a run. It keeps its task and runner in this local.
    trio_local = getattr(sys.modules.get("trio._core._run"), "GLOBAL_RUN_CONTEXT", None)
    trio_run = vars(trio_local) if trio_local else {}
    hidden, token = trio_run.copy(), in_workflow_code.set(True)
    try:
        trio_run.clear()
        if asyncio and loop:
            asyncio._set_running_loop(None)
        return action(*args)
    finally:
        if asyncio and loop:
            asyncio._set_running_loop(loop)
        trio_run.update(hidden)
        in_workflow_code.reset(token)
