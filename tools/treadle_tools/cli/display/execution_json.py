"""An execution as the JSON object that --json prints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from treadle import TaskExecution, Usage
from treadle_tools.cli.display.hints import Hints

_THREAD_FIELDS = ("id", "agent_id", "parent_thread_id", "task_id", "status", "result")


def execution_json(execution: TaskExecution, hints: Hints | None) -> dict[str, Any]:
    def each(values: Any) -> list[dict[str, Any]]:
        return [attrs.asdict(value) for value in values]

    main = next(iter(execution.threads.values()))
    ending = [e for e in main.events if e.type == "ThreadCompleted"]
    return {
        **attrs.asdict(execution.summary),
        "input": execution.input,
        "result": execution.result,
        "output": getattr(ending[-1], "output", None) if main.status == "completed" else None,
        "seq": len(execution.events),
        "submitted_by": execution.submitted_by,
        "forked_from": execution.forked_from,
        "limits": attrs.asdict(execution.limits),
        "stats": attrs.asdict(execution.stats),
        "tokens": _usages(execution.tokens),
        "tokens_by_agent": _usages(execution.tokens_by_agent),
        "inherited_tokens": _usages(execution.inherited_tokens),
        "threads": [
            {name: getattr(thread, name) for name in _THREAD_FIELDS}
            | {"tokens": _usages(thread.tokens)}
            for thread in execution.threads.values()
        ],
        "board": attrs.asdict(board) if (board := execution.board) else None,
        "pending_approvals": each(execution.tool_calls_with_pending_approvals),
        "remembered": each(execution.remembered),
        "in_doubt": each(execution.tool_calls_in_doubt),
        "questions": each(execution.pending_questions),
        "unread": [message.text for message in execution.unread],
        "waits": each(execution.waits),
        "wake_at": execution.wake_at,
        "state": execution.state,
        "artifacts": [{"name": a.name, "media_type": a.media_type} for a in execution.artifacts],
        "next": list(hints.all_for(execution)) if hints else [],
    }


def _usages(usages: Mapping[str, Usage]) -> dict[str, Any]:
    return {name: attrs.asdict(usage) for name, usage in usages.items()}
