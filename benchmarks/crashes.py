"""Kills real processes in the middle of real work, and races approvers, on one SQLite file.

python -m benchmarks.crashes                   1,000 kills; 8 processes over 500 approvals
python -m benchmarks.crashes --kills 0         only the races: for one approver, and for two

Tools write each effect as a line of a separate file, which is then compared with the logs. They
also read every file of the store, as a tool that searches its folder would, which drops the
process's POSIX locks. Before each kill another process opens the store and closes it.
Every other execution is a workflow, which also sleeps and waits for signals.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from treadle import (
    Agent,
    Approval,
    Engine,
    Flow,
    Limits,
    NotAllowedError,
    Reply,
    Request,
    TaskBusyError,
    TaskConflictError,
    TaskExecution,
    ToolContext,
    ToolRequest,
    Wait,
    events,
    open_store,
    tool,
    workflow,
)
from treadle.testing import ScriptedModel

_PATIENCE = 120  # seconds to wait for a child that should answer at once
# A child is killed after some events and then a little time, so that a slow machine, too, has
# its kills spread over the work and not only over the recovery that comes first.
_MOST_EVENTS, _LONGEST_DELAY = 40, 0.008
FAULTS = (
    "effects repeated",
    "effects unaccounted for",
    "effects unapproved",
    "payments with too few approvers",
    "completed calls with no effect",
    "approved calls with no effect",
    "decisions acknowledged and lost",
    "events acknowledged and lost",
    "executions unfinished",
    "workflows given wrong signals",
    "states unlike their completed calls",
)


def _write(path: Path, line: str) -> None:
    """One appending write, which a kill cannot tear and other processes cannot split."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(file, f"{line}\n".encode())
    finally:
        os.close(file)


def _lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []


def _read_the_store(folder: Path) -> None:
    for path in (*folder.glob("runs.db*"), *folder.glob("runs.db-owners/*")):
        with (
            suppress(FileNotFoundError, IsADirectoryError, PermissionError),
            path.open("rb") as file,
        ):
            file.read(4096)


def send(ctx: ToolContext[Path], ticket: str) -> str:
    """Have an effect that must not happen twice."""
    ctx.state[ticket] = True
    _read_the_store(ctx.deps)
    time.sleep(random.uniform(0, 0.002))
    _write(ctx.deps / "effects", f"{ctx.execution_id}/{ticket}")
    time.sleep(random.uniform(0, 0.002))
    _read_the_store(ctx.deps)
    return "Done."


pay = tool(name="pay", approval=True)(send)


def _work(request: Request) -> Reply:
    """The ticket names a turn, so a reply that is asked for again repeats its effects."""
    if request.turn == 3:
        return Reply("Done.")
    ticket = f"{request.thread_id}.{request.turn}"
    calls = [ToolRequest("send", {"ticket": f"{ticket}.{n}"}) for n in range(request.turn + 1)]
    if request.turn == 1:
        calls.append(ToolRequest("pay", {"ticket": f"{ticket}.gated"}))
    if request.turn == 0 and request.agent_id == "lead":
        calls += [ToolRequest("ask_agent", {"agent": "clerk", "task": "Help."})] * 2
    return Reply(tool_calls=calls)


_CLERK = Agent("clerk", ScriptedModel(_work), tools=[send, pay])
_LEAD = Agent("lead", ScriptedModel(_work), tools=[send, pay], delegates=[_CLERK])
_PAYMENT = Reply(tool_calls=[ToolRequest("pay", {"ticket": "gated"})])
_CASHIER = Agent("cashier", ScriptedModel([_PAYMENT, Reply("Done.")]), tools=[pay])
_TWO = Approval(role="finance", count=2, exclude=["submitter"])
_TREASURER = Agent("treasurer", _CASHIER.model, tools=[tool(name="pay", approval=_TWO)(send)])
_SIGNALS = [0, 1, 2]


def listen() -> Wait:
    return Wait("next", timeout=3600)


@workflow(tools=[send, pay, listen], delegates=[_CLERK])
async def office(flow: Flow, task: str) -> list[int]:
    """Has as many effects as the lead, and gives the signals that it got."""
    await flow.call(send, "__main__.0.0")
    signals = [await flow.receive("next")]
    sends = [flow.call(send, f"__main__.1.{n}") for n in range(5)]
    asks = [flow.ask(_CLERK, "Help.") for _ in range(2)]
    await flow.gather(*sends, flow.call(pay, "__main__.1.gated"), *asks)
    signals.append(await flow.call(listen))
    await flow.sleep(0.002)
    _, last = await flow.first(flow.sleep(3600), flow.receive("next"))
    return [*signals, last]


def _processes() -> Any:
    """Where the platform can, children are forked from a server that has done the imports."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.warm"])
    return context


# Kills


def _finish(engine: Engine, folder: Path, number: int) -> None:
    """Drive one execution to its end, as an operator would who can look effects up."""
    id, agent = f"job-{number}", "lead" if number % 2 else "office"
    execution = engine.run_sync("Work.", agent, id=id, limits=Limits(max_iterations=None))
    while execution.halt_reason in ("approval_required", "outcome_unknown", "waiting"):
        if execution.halt_reason == "waiting":  # the next signal, and all earlier ones again
            sent = sum(isinstance(event, events.SignalSent) for event in execution.events)
            for value in range(sent + 1):
                execution.signal("next", value, key=str(value))
        for call in execution.tool_calls_with_pending_approvals:
            execution.approve(call.id)
        for call in execution.tool_calls_in_doubt:
            if f"{id}/{call.arguments.get('ticket')}" in _lines(folder / "effects"):
                execution.resolve(call.id, "Done.")
            else:
                execution.resolve(call.id, retry=True)
        execution = engine.resume_sync(execution)


def _work_until_killed(folder: Path, first: int, life: int, alarm: Any) -> None:
    heard = count(1)

    def acknowledge(event: events.Event, execution: TaskExecution) -> None:
        _write(folder / "acknowledged", f"{execution.id} {event.seq} {event.type} {event.time}")
        if next(heard) == life:
            alarm.send(None)

    engine = Engine([_LEAD, office], folder / "runs.db", deps=folder, on_event=acknowledge)
    parent, numbers = multiprocessing.parent_process(), count(first)
    while parent and parent.is_alive():  # else nobody would be left to kill it
        _finish(engine, folder, next(numbers))


def _look_in(folder: Path) -> None:
    """Closing deletes the write-ahead log of a store that seems to have no other user."""
    with open_store(folder / "runs.db") as store:
        store.list()


def _kill_one(context: Any, folder: Path, first: int, life: int, delay: float) -> None:
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_work_until_killed, args=(folder, first, life, theirs))
    child.start()
    theirs.close()
    try:
        if not ours.poll(_PATIENCE):
            raise RuntimeError("A process that should have been working is stuck.")
        ours.recv()  # raises EOFError if it has failed
        _look_in(folder)
        time.sleep(delay)
        if not child.is_alive():
            raise RuntimeError("A process that should have been working ended by itself.")
    finally:
        child.kill()
        child.join()
        ours.close()


def kills(folder: Path, times: int, seed: int = 0) -> Counter[str]:
    """Each process takes up what the last one left, so kills land in recovery too."""
    rng, context, counts, first = random.Random(seed), _processes(), Counter[str](), 0
    for _ in range(times):
        life, delay = rng.randint(1, _MOST_EVENTS), rng.uniform(0, _LONGEST_DELAY)
        _kill_one(context, folder, first, life, delay)
        counts["kills"] += 1
        with open_store(folder / "runs.db") as store:  # closed between kills: none holds the file
            while store.find(f"job-{first}") and store.summary(f"job-{first}").finished:
                first += 1
    with Engine([_LEAD, office], folder / "runs.db", deps=folder) as engine:
        _finish(engine, folder, first)
    counts.update(audit(folder))
    return counts


# Races


def _racer_of_two(racer: int, number: int) -> tuple[str, list[str]]:
    """A name and its roles. Racers share names, and for one call in five just one is allowed."""
    second = "controller" if number % 5 == 1 else "treasurer"
    names = ("controller", second, "controller", second, "submitter", "intern", second, second)
    name = names[racer % len(names)]
    return name, [] if name == "intern" else ["finance"]


def _race(folder: Path, racer: int, ids: list[str], gate: Any, needs_two: bool) -> None:
    """Everybody loads the waiting call, and then all decide it and resume at once."""
    with Engine([_CASHIER, _TREASURER], folder / "runs.db", deps=folder) as engine:
        assert engine.store
        for number, id in enumerate(ids):
            execution = engine.store.load(id)
            (call,) = execution.tool_calls_with_pending_approvals
            rejects = racer % 2 and number % 4 == 0
            by, roles = _racer_of_two(racer, number) if needs_two else (f"racer-{racer}", [])
            gate.wait(_PATIENCE)
            try:
                (execution.reject if rejects else execution.approve)(call.id, by=by, roles=roles)
                engine.resume_sync(execution)
                outcome = "saved"
            except TaskBusyError:  # the decision is saved, and another racer drives
                outcome = "busy"
            except TaskConflictError:
                outcome = "refused"
            except NotAllowedError:
                outcome = "forbidden"
            decision = "CallRejected" if rejects else "CallApproved"
            _write(folder / "decisions", f"{id} {decision} {outcome} {by}")


def races(folder: Path, approvals: int, racers: int, needs_two: bool = False) -> Counter[str]:
    """For one call in four, half of the racers reject what the others approve."""
    ids = [f"payment-{number}" for number in range(approvals)]
    with Engine(_TREASURER if needs_two else _CASHIER, folder / "runs.db", deps=folder) as engine:
        for id in ids:
            engine.run_sync("Pay.", id=id)
    context = _processes()
    gate = context.Barrier(racers)
    children = [
        context.Process(target=_race, args=(folder, n, ids, gate, needs_two)) for n in range(racers)
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()
    if any(child.exitcode for child in children):
        raise RuntimeError("A racer failed. Its error is above.")
    counts = Counter({"racing processes": racers})
    counts.update(audit(folder))
    return counts


# The audit


def _executions(folder: Path) -> Iterator[TaskExecution]:
    with open_store(folder / "runs.db") as store:
        page = store.list()
        while True:
            yield from (store.load(row.id) for row in page)
            if page.next_cursor is None:
                return
            page = store.list(cursor=page.next_cursor)


def _fates(execution: TaskExecution) -> dict[str, list[str]]:
    """By ticket, what the log says became of its call."""
    fates: dict[str, list[str]] = {}
    by_call: dict[str | None, list[str]] = {}
    for event in execution.events:
        if isinstance(event, events.GenerationCompleted | events.StepsBegan):
            calls = event.steps if isinstance(event, events.StepsBegan) else event.tool_calls
            for call in (call for call in calls if "ticket" in call.arguments):
                ticket = f"{execution.id}/{call.arguments['ticket']}"
                by_call[call.id] = fates.setdefault(ticket, [])
        elif (fate := by_call.get(getattr(event, "call_id", None))) is not None:
            fate.append(event.type)
            if isinstance(event, events.CallDoubted) and event.new_id:
                by_call[event.new_id] = fate
            elif isinstance(event, events.CallResolved):
                fate.append(event.outcome)
    return fates


def _audit_state_and_signals(execution: TaskExecution, counts: Counter[str]) -> None:
    returned = {ticket for ticket, fate in _fates(execution).items() if "CallCompleted" in fate}
    in_state = {f"{execution.id}/{ticket}" for ticket in execution.state}
    counts["states unlike their completed calls"] += in_state != returned
    if execution.summary.agent_id == office.name:
        sent = [event.value for event in execution.events if isinstance(event, events.SignalSent)]
        counts["workflows"] += 1
        counts["signals"] += len(sent)
        got = json.loads(execution.result or "null")
        counts["workflows given wrong signals"] += not sent == got == _SIGNALS


def _approvers(folder: Path) -> dict[str, set[str]]:
    """By execution, the allowed people who were told that their approval had been saved."""
    approvers: dict[str, set[str]] = defaultdict(set)
    for id, decision, outcome, by in map(str.split, _lines(folder / "decisions")):
        if decision == "CallApproved" and outcome in _SAVED and by in ("controller", "treasurer"):
            approvers[id].add(by)
    return approvers


def _audit_two_approvers(
    execution: TaskExecution, told: set[str], is_paid: bool, counts: Counter[str]
) -> None:
    """Both the racers' own notes and the log, before the start, must have two different names."""
    before = takewhile(lambda event: event.type != "CallStarted", execution.events)
    logged = {event.by for event in before if isinstance(event, events.CallApproved)}
    counts["payments with too few approvers"] += is_paid and len(logged & told) < 2
    counts["payments with two different approvers"] += is_paid and len(logged & told) == 2
    waits = len(told) == 1 and execution.halt_reason == "approval_required"
    counts["payments that rightly wait for a second approver"] += waits
    counts["executions unfinished"] += execution.status != "completed" and not waits


def audit(folder: Path) -> Counter[str]:
    """Compare the logs with the files that tools, hooks and deciders wrote."""
    counts, fates, stored = Counter(dict.fromkeys(FAULTS, 0)), {}, set()
    effects, approvers = Counter(_lines(folder / "effects")), _approvers(folder)
    needed: dict[str, int] = {}  # approvals, by ticket, where that is more than one
    for execution in _executions(folder):
        counts["executions"] += 1
        if execution.summary.agent_id == _TREASURER.name:
            needed[ticket := f"{execution.id}/gated"] = _TWO.count
            _audit_two_approvers(execution, approvers[execution.id], ticket in effects, counts)
        else:
            counts["executions unfinished"] += execution.status != "completed"
        fates.update(_fates(execution))
        _audit_state_and_signals(execution, counts)
        stored |= {f"{execution.id} {e.seq} {e.type} {e.time}" for e in execution.events}
    counts["effects"] = effects.total()
    counts["effects repeated"] = effects.total() - len(effects)
    for ticket in effects.keys() | fates.keys():
        fate, happened = fates.get(ticket, []), ticket in effects
        completed = "CallCompleted" in fate
        approved = fate.count("CallApproved") >= needed.get(ticket, 1)
        counts["effects unaccounted for"] += happened and not (completed or "result" in fate)
        counts["effects unapproved"] += happened and ticket.endswith("gated") and not approved
        counts["completed calls with no effect"] += completed and not happened
        counts["approved calls with no effect"] += approved and not happened
        counts["calls approved"] += approved
        counts["calls rejected"] += "CallRejected" in fate
        counts["doubts where the effect had happened"] += fate.count("result")
        counts["doubts where it had not"] += fate.count("retry")
    acknowledged = set(_lines(folder / "acknowledged"))
    counts["events acknowledged"] = len(acknowledged)
    counts["events acknowledged and lost"] = len(acknowledged - stored)
    for id, decision, outcome, _ in map(str.split, _lines(folder / "decisions")):
        counts[f"decisions {_OUTCOMES[outcome]}"] += 1
        stands = decision in fates[f"{id}/gated"]
        counts["decisions acknowledged and lost"] += outcome in _SAVED and not stands
    return counts


_SAVED = ("saved", "busy")
_OUTCOMES = {
    "saved": "saved",
    "busy": "saved while another racer drove",
    "refused": "refused, because another came first",
    "forbidden": "refused, because the policy does not allow them",
}


def _report(title: str, counts: Counter[str]) -> bool:
    print(title)
    for name in [*(name for name in counts if name not in FAULTS and counts[name]), *FAULTS]:
        print(f"{counts[name]:>10,}  {name}")
    return not any(counts[name] for name in FAULTS)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--approvals", type=int, default=500)
    parser.add_argument("--racers", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0, help="for the moments of the kills")
    args = parser.parse_args(argv)
    parts = {
        "Kills": partial(kills, times=args.kills, seed=args.seed),
        "\nRaces": partial(races, approvals=args.approvals, racers=args.racers),
    }
    parts["\nRaces for two approvers"] = partial(parts["\nRaces"], needs_two=True)
    passed = []
    for title, run in parts.items():
        with tempfile.TemporaryDirectory() as folder:
            passed.append(_report(title, run(Path(folder))))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
