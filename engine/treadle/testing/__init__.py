"""Tools for testing agents and stores."""

import sys
from typing import TYPE_CHECKING

from treadle.testing.clock import Clock
from treadle.testing.replays import assert_backtests, assert_rehearses, assert_replays
from treadle.testing.scripted import ScriptedModel

if TYPE_CHECKING:
    from treadle.testing.conformance import StoreConformance

__all__ = [
    "Clock",
    "ScriptedModel",
    "StoreConformance",
    "assert_backtests",
    "assert_rehearses",
    "assert_replays",
]


def __getattr__(name: str) -> object:
    if name != "StoreConformance":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = f"{__name__}.conformance"
    if "pytest" in sys.modules and module not in sys.modules:  # so that a failure shows values
        sys.modules["pytest"].register_assert_rewrite(module)
    from treadle.testing.conformance import StoreConformance

    return StoreConformance
