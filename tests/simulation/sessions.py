"""Judges the tasks of a session: they run one at a time, and each sees those before it.

A task that an input check has turned down is passed over, though a resume may yet complete it.
"""

from itertools import takewhile

from treadle import events as ev


def judge(case, event):
    if isinstance(event, ev.GenerationStarted | ev.CallStarted):
        _require_its_turn(case)
    elif isinstance(event, ev.HistoryAdded):
        _require_history(case, event.messages)


def _earlier(case):
    before = takewhile(lambda other: other is not case, case.world.stored)
    return [other for other in before if other.in_session and not other.ledger.was_refused]


def _require_its_turn(case):
    require = case.world.require
    going = [other.id for other in _earlier(case) if not other.ledger.state.final]
    require(not going, "session", f"{case.id} runs at once with {going}")
    require(case.ledger.state.has_history, "session", f"{case.id} runs without its history")


def _require_history(case, messages):
    due = [other.input for other in _earlier(case) if other.ledger.log.status == "completed"]
    asked = [each.text.rstrip("!") for each in messages if each.role == "user"]  # checks add "!"
    case.world.counts["earlier task seen"] += len(due)
    seen = [text for text in asked if text in due]
    case.world.require(seen == due, "session", f"{case.id} sees {asked}, and not all of {due}")
