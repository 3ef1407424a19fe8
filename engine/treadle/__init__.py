"""Treadle runs teams of LLM agents as executions that can stop at any moment and go on."""

from typing import TYPE_CHECKING

from treadle.agents.agent import Agent
from treadle.agents.checks import Check, ToolResult, Verdict, check
from treadle.agents.functions.builtins import ask_user
from treadle.agents.functions.context import Question, RunContext, ToolContext
from treadle.agents.functions.sources import ToolSource
from treadle.agents.functions.tools import Tool, tool
from treadle.agents.functions.waits import Wait
from treadle.agents.instructions import Document
from treadle.errors import (
    DefinitionError,
    ModelError,
    NotAllowedError,
    OutcomeUnknown,
    StepError,
    StoreError,
    TaskBusyError,
    TaskConflictError,
    TaskCreationError,
    TaskExecutionError,
    TaskNotFoundError,
    TreadleError,
    UnreadableLogError,
)
from treadle.execution.board import Board
from treadle.execution.events import (
    MAIN_THREAD_ID,
    BoardTask,
    Event,
    TaskCreated,
    TaskIterationStarted,
    TaskStateUpdated,
    TaskUpdated,
)
from treadle.execution.limits import Limits
from treadle.execution.messages import Attachment, Citation, Message, ProviderBlock, ToolRequest
from treadle.execution.policies import Approval
from treadle.execution.requests import ModelSettings, Reply, Request, ToolSpec
from treadle.execution.snapshots import (
    Artifact,
    EventsWithStatistics,
    ExecutionSummary,
    OpenCall,
    Stats,
    Thread,
)
from treadle.execution.status import HaltReason, Status
from treadle.execution.task_execution import TaskExecution
from treadle.execution.usage import Usage
from treadle.exports import on_first_use

if TYPE_CHECKING:
    from treadle.agents.flow import Flow, Step, workflow
    from treadle.agents.workflow import Workflow
    from treadle.execution.notices import Notice
    from treadle.models.base import Model
    from treadle.models.content.attachments import attach
    from treadle.models.prices import Price
    from treadle.models.rates import Rate, RateLimitError
    from treadle.models.retries import Retry
    from treadle.runtime.deltas import Delta, ReasoningDelta, TextDelta, TextReset, ToolProgress
    from treadle.runtime.drive.readiness import Obstacle
    from treadle.runtime.engine import Engine
    from treadle.runtime.replay.backtest import (
        BacktestReport,
        BacktestSkip,
        CheckFinding,
        GateChange,
    )
    from treadle.runtime.replay.rehearse import ComparedCall, Rehearsal
    from treadle.runtime.replay.verify import Divergence, VerifyReport
    from treadle.runtime.streams import Stream, SyncStream
    from treadle.stores.base import Store
    from treadle.stores.jsonl import LogFile, read_jsonl, to_jsonl
    from treadle.stores.opening import open_store
    from treadle.stores.queries import Page
    from treadle.webhooks import Webhook
else:
    on_first_use(
        __name__,
        {
            "agents.flow": ["Flow", "Step", "workflow"],
            "agents.workflow": ["Workflow"],
            "execution.notices": ["Notice"],
            "models.content.attachments": ["attach"],
            "models.base": ["Model"],
            "models.prices": ["Price"],
            "models.rates": ["Rate", "RateLimitError"],
            "models.retries": ["Retry"],
            "runtime.deltas": ["Delta", "ReasoningDelta", "TextDelta", "TextReset", "ToolProgress"],
            "runtime.drive.readiness": ["Obstacle"],
            "runtime.engine": ["Engine"],
            "runtime.streams": ["Stream", "SyncStream"],
            "runtime.replay.backtest": [
                "BacktestReport",
                "BacktestSkip",
                "CheckFinding",
                "GateChange",
            ],
            "runtime.replay.rehearse": ["ComparedCall", "Rehearsal"],
            "runtime.replay.verify": ["Divergence", "VerifyReport"],
            "stores.base": ["Store"],
            "stores.jsonl": ["LogFile", "read_jsonl", "to_jsonl"],
            "stores.opening": ["open_store"],
            "stores.queries": ["Page"],
            "webhooks": ["Webhook"],
        },
        submodules=["models", "runtime", "stores"],
    )

__all__ = [
    "MAIN_THREAD_ID",
    "Agent",
    "Approval",
    "Artifact",
    "Attachment",
    "BacktestReport",
    "BacktestSkip",
    "Board",
    "BoardTask",
    "Check",
    "CheckFinding",
    "Citation",
    "ComparedCall",
    "DefinitionError",
    "Delta",
    "Divergence",
    "Document",
    "Engine",
    "Event",
    "EventsWithStatistics",
    "ExecutionSummary",
    "Flow",
    "GateChange",
    "HaltReason",
    "Limits",
    "LogFile",
    "Message",
    "Model",
    "ModelError",
    "ModelSettings",
    "NotAllowedError",
    "Notice",
    "Obstacle",
    "OpenCall",
    "OutcomeUnknown",
    "Page",
    "Price",
    "ProviderBlock",
    "Question",
    "Rate",
    "RateLimitError",
    "ReasoningDelta",
    "Rehearsal",
    "Reply",
    "Request",
    "Retry",
    "RunContext",
    "Stats",
    "Status",
    "Step",
    "StepError",
    "Store",
    "StoreError",
    "Stream",
    "SyncStream",
    "TaskBusyError",
    "TaskConflictError",
    "TaskCreated",
    "TaskCreationError",
    "TaskExecution",
    "TaskExecutionError",
    "TaskIterationStarted",
    "TaskNotFoundError",
    "TaskStateUpdated",
    "TaskUpdated",
    "TextDelta",
    "TextReset",
    "Thread",
    "Tool",
    "ToolContext",
    "ToolProgress",
    "ToolRequest",
    "ToolResult",
    "ToolSource",
    "ToolSpec",
    "TreadleError",
    "UnreadableLogError",
    "Usage",
    "Verdict",
    "VerifyReport",
    "Wait",
    "Webhook",
    "Workflow",
    "ask_user",
    "attach",
    "check",
    "open_store",
    "read_jsonl",
    "to_jsonl",
    "tool",
    "workflow",
]
