"""A call that waits for a person, and who can still approve it."""

from __future__ import annotations

import json
from collections.abc import Iterator

from treadle import Approval, OpenCall
from treadle_tools.cli.output import brief, moment, say

_TITLES = {"approval": "Approval needed", "doubt": "Outcome unknown", "question": "Question"}


def says_who(policy: Approval) -> bool:
    """Whether it has a role, a count or an exclusion, so that no remembered approval covers it."""
    return policy != Approval(reason=policy.reason)


def still_needed(call: OpenCall) -> str:
    """Says whose approval a call still needs, after some have approved it."""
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
