"""Where an execution stands: its answer, its tokens and what it waits for, as text or JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import attrs

from treadle import Approval, ExecutionSummary, HaltReason, OpenCall, Status, TaskExecution, Usage
from treadle_tools.cli.display.hints import Hints, open_calls
from treadle_tools.cli.output import awaited, brief, count, dollars, moment, named, say, table

_TITLES = {"approval": "Approval needed", "doubt": "Outcome unknown", "question": "Question"}
_MOST_WAITS = 10
_MOST_STATE_KEYS = 20
# A signal's name is quoted, and is matched only so that a time within it is passed over.
_NAME_OR_TIME = re.compile(r"""(['"])(?:\\.|[^\\])*?\1|(?P<time>\d{4}-\d\d-\d\d [\d:]{8}) UTC""")


def as_json(execution: TaskExecution, hints: Hints | None) -> dict[str, Any]:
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


_THREAD_FIELDS = ("id", "agent_id", "parent_thread_id", "task_id", "status", "result")


def _usages(usages: Mapping[str, Usage]) -> dict[str, Any]:
    return {name: attrs.asdict(usage) for name, usage in usages.items()}


def print_report(
    execution: TaskExecution, hints: Hints | None, by: str = "model", *, full: bool = False
) -> None:
    _print_state(execution.state, full)
    if execution.result is not None:
        say()
        say(execution.result)
    print_tokens(execution, by)
    say()
    print_standing(execution, hints)


def _print_state(state: Mapping[str, Any], full: bool) -> None:
    shown = list(state)[: None if full else _MOST_STATE_KEYS]
    if shown:
        say("\nState", "bold")
    for key in shown:
        value = json.dumps(state[key], ensure_ascii=False)
        say(f"  {brief(key)} = {value if full else brief(value, 200)}")
    if len(shown) < len(state):
        say(f"  and {len(state) - len(shown):,} more", "dim")


_COLUMNS: dict[str, Callable[[Usage], str]] = {
    "input": lambda usage: f"{usage.input:,}",
    "cached": lambda usage: f"{usage.cached:,}",
    "output": lambda usage: f"{usage.output:,}",
    "reasoning": lambda usage: f"{usage.reasoning:,}",
    "unknown": lambda usage: count(usage.unknown, "call"),
    "cost": lambda usage: dollars(usage.cost),
}


def print_tokens(execution: TaskExecution, by: str = "model") -> None:
    """The table of tokens, without the columns that have nothing to say."""
    usages = getattr(execution, "tokens" if by == "model" else f"tokens_by_{by}")
    if not execution.tokens:
        return
    total, rows = execution.usage, list(usages.items())
    if len(rows) > 1:
        rows.append(("total", total))
    if execution.inherited_tokens:
        rows.append(("of that, inherited", sum(execution.inherited_tokens.values(), Usage())))
    names = [n for n in _COLUMNS if n in ("input", "output") or getattr(total, n)]
    say()
    table([by, *names], [[key, *(_COLUMNS[n](usage) for n in names)] for key, usage in rows])
    if total.estimated_input or total.estimated_output:
        cost = f", {dollars(total.estimated_cost)}" if total.estimated_cost else ""
        guess = f"{total.estimated_input:,} input, {total.estimated_output:,} output{cost}"
        say(f"Estimated for the unknown calls: {guess} more.", "dim")


def status_of(execution: TaskExecution | ExecutionSummary) -> str:
    """The status in a few words. A rehearsal is marked, or it could be taken for real work."""
    if execution.rehearsal_of is not None:
        return f"{execution.status} (rehearsal of {execution.rehearsal_of})"
    halted = execution.status is Status.HALTED
    return f"halted ({execution.halt_reason})" if halted else str(execution.status)


def outlook(summary: ExecutionSummary) -> str:
    """What a halted execution will go on from by itself, if anything."""
    if summary.halt_reason is HaltReason.WAITING:
        return _NAME_OR_TIME.sub(_in_local_time, summary.halt_detail or "")
    if summary.halt_reason is HaltReason.ERROR and summary.wake_at is not None:
        return f"A worker or server tries again at {moment(summary.wake_at)}."
    return ""


def _in_local_time(found: re.Match[str]) -> str:
    """A summary has the times of its waits only in the log's words, which are in UTC."""
    if time := found["time"]:
        with suppress(ValueError):  # a log may hold any words
            return moment(datetime.fromisoformat(f"{time}Z").timestamp())
    return found[0]


def print_standing(execution: TaskExecution, hints: Hints | None) -> None:
    """The status and, with `hints`, the commands that go on."""
    completed, calls = execution.status is Status.COMPLETED, open_calls(execution)
    is_waiting = execution.halt_reason is HaltReason.WAITING
    listed = calls or (is_waiting and execution.waits)
    cause = outlook(execution.summary) if is_waiting else execution.halt_detail
    detail = f" {cause}" if cause and not listed else ""
    say(
        f"{named(execution.address)} is {status_of(execution)}.{detail}",
        "green" if completed else "yellow",
    )
    if not is_waiting and (words := outlook(execution.summary)):
        say(words)
    for call in calls:
        say()
        print_call(call)
        for command in hints.decisions(call) if hints else ():
            say(f"  {command}", "cyan")
    _print_waits(execution, hints)
    _print_remembered(execution, hints)
    if execution.unread and not execution.summary.finished:
        say(f"\nThe agent has yet to read {count(len(execution.unread), 'message')}.")
    if hints and execution.artifacts:
        flags = "--to", "artifacts"
        say(f"\nTo save {count(len(execution.artifacts), 'artifact')}:")
        say(f"  {hints.command('artifacts', execution.address, flags=flags)}", "cyan")
    if hints and not completed and not execution.summary.finished:
        lead = "Then go on" if calls else "Go on"
        if is_waiting:
            lead = "A worker or server goes on by itself. Without one, go on when the wait is over"
        elif execution.status is Status.RUNNING:
            lead = "If its process has died, go on"
        say(f"\n{lead}{'' if hints.app else ', with your app as APP'}:")
        say(f"  {hints.resume(execution)}", "cyan")


def _print_waits(execution: TaskExecution, hints: Hints | None) -> None:
    if not (waits := execution.waits):
        return
    say()
    for wait in waits[:_MOST_WAITS]:
        who = f"{brief(wait.name)}, by {wait.agent_id},"
        say(f"{who} waits {awaited(wait.detail, wait.deadline)}", "bold")
    if len(waits) > _MOST_WAITS:
        say(f"and {len(waits) - _MOST_WAITS:,} more. --json lists them all.", "dim")
    if commands := hints.signals(execution) if hints else ():
        say("To send a signal, with any value after its name:")
    for command in commands[:_MOST_WAITS]:
        say(f"  {command}", "cyan")


def _print_remembered(execution: TaskExecution, hints: Hints | None) -> None:
    for each in execution.remembered:
        who = f", as {brief(each.by)} asked" if each.by else ""
        say(f"\nCalls of {brief(each.tool)} by {each.agent_id} are approved unasked{who}.")
        if hints:
            say(f"  {hints.command('forget', execution.address, each.tool)}", "cyan")


def says_who(policy: Approval) -> bool:
    """Whether it has a role, a count or an exclusion, so that no remembered approval covers it."""
    return policy != Approval(reason=policy.reason)


def still_needed(call: OpenCall) -> str:
    """Of a call that some have approved."""
    policy, so_far = call.policy, call.approved_by
    rest = Approval(policy.role, max(policy.count - len(so_far), 1), (*policy.exclude, *so_far))
    return f"It still needs {rest}."


def _policy_lines(call: OpenCall) -> Iterator[str]:
    if call.policy.reason:
        yield f"Reason: {' '.join(call.policy.reason.split())}"  # one line, so it forges no other
    if says_who(call.policy):
        yield f"It needs the approval of {call.policy}."
    if call.approved_by:
        yield f"Approved so far by {' and '.join(call.approved_by)}. {still_needed(call)}"


def print_call(call: OpenCall) -> None:
    """All of a call, uncut: what the approver sees is what runs."""
    say(f"{_TITLES[call.kind]}: {brief(call.name)}, by {call.agent_id} (call {call.id})", "bold")
    if call.kind != "question":
        given = call.arguments if isinstance(call.arguments, dict) else {"": call.arguments}
        for name, value in given.items():
            key = name if name.isidentifier() else json.dumps(name)
            say(f"    {key} = {json.dumps(value, ensure_ascii=False)}")
    for words in call.detail.split("\n") if call.detail else ():
        say(f"    {words}")
    for words in _policy_lines(call):
        say(f"    {words}")
    if call.kind == "doubt":
        say(f"    Idempotency key: {call.idempotency_key}")
    if call.deadline:
        say(f"    Expires at {moment(call.deadline)}.")
