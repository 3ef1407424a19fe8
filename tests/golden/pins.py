"""What is pinned of an execution: its state, and every message that a model would be shown."""

from itertools import groupby

from treadle.execution.formats.codec import to_json


def _open_calls(execution):
    calls = (
        *execution.tool_calls_with_pending_approvals,
        *execution.tool_calls_in_doubt,
        *execution.pending_questions,
    )
    return [[c.kind, c.id, c.name, c.arguments, c.thread_id, c.idempotency_key] for c in calls]


def _course(execution):
    """The status after each event, as runs."""
    pasts = (execution.at(event.seq) for event in execution.events)
    states = (str(past.halt_reason or past.status) for past in pasts)
    return " ".join(f"{state}*{len(list(run))}" for state, run in groupby(states))


def _by_model(tokens):
    return {name: to_json(usage) for name, usage in tokens.items()}


def pinned(execution):
    return {
        "course": _course(execution),
        "result": execution.result,
        "context": execution.context,
        "max_generations": execution.limits.max_generations,
        "stats": [execution.stats.generations, execution.stats.delegations],
        "tokens": _by_model(execution.tokens),
        "inherited": _by_model(execution.inherited_tokens),
        "open_calls": _open_calls(execution),
        "artifacts": [[a.name, a.media_type, repr(a.data)] for a in execution.artifacts],
        "board": execution.board and to_json(execution.board),
        "threads": {
            thread.id: {
                "agent": thread.agent_id,
                "status": thread.status,
                "messages": [to_json(message) for message in thread.messages],
            }
            for thread in execution.threads.values()
        },
    }
