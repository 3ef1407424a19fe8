"""An engine behind HTTP: `create_app` serves it, and `TaskDialer` calls it."""

from treadle.errors import missing_extra

try:
    from treadle_tools.server.app import TreadleApp, create_app
    from treadle_tools.server.dialer import DialError, TaskDialer
except ModuleNotFoundError as error:
    raise missing_extra("The server", "server") from error

from treadle_tools.server.principal import Principal
from treadle_tools.server.wire import (
    AgentTaskRecord,
    CallPolicy,
    EarlierMessage,
    Listing,
    TaskArtifact,
    TaskData,
    TaskDefinition,
    TaskMessage,
    TaskResult,
    TaskState,
    TaskStats,
    TaskStream,
    TaskSummary,
    TaskWait,
    TokenUsage,
    WaitingCall,
)

__all__ = [
    "AgentTaskRecord",
    "CallPolicy",
    "DialError",
    "EarlierMessage",
    "Listing",
    "Principal",
    "TaskArtifact",
    "TaskData",
    "TaskDefinition",
    "TaskDialer",
    "TaskMessage",
    "TaskResult",
    "TaskState",
    "TaskStats",
    "TaskStream",
    "TaskSummary",
    "TaskWait",
    "TokenUsage",
    "TreadleApp",
    "WaitingCall",
    "create_app",
]
