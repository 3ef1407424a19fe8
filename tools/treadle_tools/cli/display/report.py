"""Where an execution stands, as text: its answer, its tokens and what it waits for."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from treadle import ExecutionSummary, HaltReason, Status, TaskExecution
from treadle_tools.cli.display.calls import print_call
from treadle_tools.cli.display.hints import Hints, open_calls
from treadle_tools.cli.display.tokens import print_tokens
from treadle_tools.cli.output import awaited, brief, count, moment, named, say

_MOST_WAITS = 10
_MOST_STATE_KEYS = 20
# A signal's name is quoted, and is matched only so that a time within it is passed over.
_NAME_OR_TIME = re.compile(r"""(['"])(?:\\.|[^\\])*?\1|(?P<time>\d{4}-\d\d-\d\d [\d:]{8}) UTC""")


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
