"""Keeps its own copy of every append that the store accepted, and judges each event."""

import math
import re
from collections import Counter

import attrs

from tests.simulation import sessions
from tests.simulation.interrupts import Interrupts
from tests.simulation.mail import Mail
from tests.simulation.states import States
from tests.simulation.talk import Talk
from tests.simulation.tools import LOCATE, RETRY
from treadle import MAIN_THREAD_ID, TaskExecution
from treadle import events as ev
from treadle.execution import fold
from treadle.execution.formats import codec
from treadle.execution.reading import readings
from treadle.stores import NO_TENANT

_DONE = re.compile(r"done [\w.-]+")


class Ledger:
    log = state = None  # an execution folded from the stored lines, one append at a time
    legacy = None  # set once it has let go of its session
    due_agent = None  # that of its conversation, until its first model call

    def __init__(self, case):
        self._case, self._world, self._require = case, case.world, case.world.require
        self.lines = []
        self.summaries = {}  # by the head after each append
        self.limits, self.highest = {}, {}
        self.starts = Counter()  # by ticket
        self.inherited = {}  # by ticket, the case in which it had started before a fork
        self.attempts = {}  # the last, by ticket
        self.generations = Counter()  # by thread
        self.places_freed = 0  # by model calls that were lost, or failed
        self.results = set()
        self.retried = Counter()  # by ticket, the failures that its tool's `retry` has followed
        self.waited = set()  # tickets
        self.thread_of = {}  # by ticket
        self.mail, self.talk, self.states = Mail(case), Talk(case), States()
        self.interrupts = Interrupts(self, case.world)
        self.tickets = {}  # by call id
        self._depths = {MAIN_THREAD_ID: 0}
        self._boards = {}  # by the leader's thread, then by task
        self._turns = Counter()
        self._has_answered = set()  # the threads whose last reply asked for no call
        self._stopped = False
        self._rows = None  # as they were last written
        self._writer = None  # the process whose batch is being judged

    def committed(self, batch, process):
        at_head = batch.after == len(self.lines)
        self._require(at_head, "durable", f"an append after {batch.after} of {len(self.lines)}")
        if not at_head:
            return
        self.lines += batch.lines
        self._writer = process
        for event in codec.from_lines(batch.lines, batch.id):
            self._take(event)
        if batch.summary:
            self._rows = batch.summary, {call.id: call for call in batch.calls}
        calls = {call.id: call for call in readings.inbox_rows(self.state)}
        self._compare_rows((summary := self.log.summary, calls))
        self.summaries[len(self.lines)] = summary
        values, due = self.state.values, self.states.due
        self._require(values == due, "state", lambda: f"the state is {values}, and not {due}")
        if summary.halt_reason == "waiting":
            self._judge_waiting(summary.wake_at)
        self.talk.judge_rest(summary)
        self.interrupts.judge_rest(summary)
        if self._case.history and not self.legacy and (summary.finished or summary.refused):
            self.legacy = sessions.legacy_of(self._case)

    def started_in(self, thread_id):
        return [ticket for ticket in +self.starts if self.thread_of[ticket] == thread_id]

    def _judge_waiting(self, wake_at):
        if self.state.drives:
            self.mail.judge_halt(wake_at)
        else:
            self._world.counts["waiting to start"] += 1
            self._require(wake_at == self.state.created.start_at, "wake", "it will not start")

    def _take(self, event):
        case = self._case
        self.talk.take(event, self._writer)
        self.interrupts.take(event)
        if isinstance(event, ev.MessageSent) and self.state.final:
            self._followed_up(event)
        call = self.state and self.state.calls.get(getattr(event, "call_id", None))
        if self.log is None:
            self.log = TaskExecution.from_events([event])
            self.state = self.log._replica.state
            self._world.stored.append(case)
        else:
            fold.extend(self.state, [event])
        if judge := _JUDGES.get(type(event)):
            judge(self, event)
        self._tell_consent(event, call)
        self.mail.take(event)
        if case.history:
            sessions.judge(case, event)
        if self._is_own(event):
            self._world.note(event.type, event)
            self._world.after_commit(case, event)

    def _tell_consent(self, event, call):
        consent, is_own = self._case.consent, self._is_own(event)
        ticket = call and self.tickets.get(call.id)
        match event:
            case ev.CallApproved() if is_own:
                consent.approved(event, ticket, call)
            case ev.CallRejected():
                consent.rejected(event, ticket, call)
            case ev.ApprovalForgotten():
                consent.forgotten(event)
            case ev.CallResolved(outcome="retry"):
                consent.retried(ticket)
            case ev.CallNotRun() if not (self.starts[ticket] or ticket in self.inherited):
                consent.never_ran(ticket)
            case ev.CallStarted() | ev.ThreadOpened() if ticket:
                amount = call.arguments["amount"]
                consent.started(ticket, call.thread.agent_id, call.name, amount, is_own)

    def _is_own(self, event):
        """As against one that a fork has copied."""
        return not self._case.fork or self._case.author_of(event.seq) is self._case

    def announced(self, event):
        stored = self.lines[event.seq - 1 : event.seq] == [codec.to_line(event)]
        self._require(stored, "durable", lambda: f"announced, and not stored: {event}")

    def compare_stored_rows(self):
        log, store = self.log, self._world.store
        session = {"session_id": log.session_id, "tenant": log.tenant or NO_TENANT, "limit": 1000}
        listed = list(store.open_calls(**session))
        if self.waited:  # waits are no part of the inbox
            listed += store.open_calls(**session, kind="wait")
        calls = {call.id: call for call in listed if call.execution_id == log.id}
        self._compare_rows((store.summary(log.address), calls))

    def _compare_rows(self, rows):
        """The rows that were written must equal both what the log gives and what is stored."""
        same = rows == self._rows
        self._require(same, "rows", lambda: f"written {self._rows}, store or log has {rows}")

    def compare_live(self, live):
        """What a drive returned, or an approver saved, equals the replay of its events."""
        count, log = len(live.events), self.log
        replayed = log.at(count) if count < len(log.events) else log
        ours, theirs = _view(live), _view(replayed)
        differing = [name for name in ours if ours[name] != theirs[name]]
        self._require(not differing, "replay", f"live and replayed {differing} differ at {count}")

    # Limits, as they stand when a start is committed

    def _created(self, event):
        self._set_limits(attrs.asdict(event.limits))

    def _set_limits(self, changes):
        for name, value in changes.items():
            self.limits[name] = math.inf if value is None else value
            self.highest[name] = max(self.highest.get(name, 0), self.limits[name])

    def _within(self, limit, count):
        most = self.limits[limit]
        self._require(count <= most, "limit", f"{limit} is {most}, and the log's count {count}")

    def _may_start(self, event):
        self._require(not self._stopped, "stop", f"{event.type} after a halt or a cancel")
        is_late = event.time in self._writer.times_after_stop
        self._require(not is_late, "stop", f"{event.type} after its process was told to stop")

    def _generation_started(self, event):
        self._has_answered.discard(event.thread_id)
        self._may_start(event)
        self.generations[event.thread_id] += 1
        self._within("max_generations", self.generations.total() - self.places_freed)
        if self.limits["max_tokens"] < math.inf:
            self._within("max_tokens", self.log.usage.total + 1)
        board = self._boards.get(event.thread_id, {})
        for id, task in board.items():
            waits = any(board[each].status != "completed" for each in task.dependencies)
            self._require(task.status != "blocked" or waits, "board", f"{id} is blocked by nothing")
            self._require(not task.returned, "board", f"{id} still {task.status} after its thread")

    def _replied(self, event):
        self._calls_made(event, event.tool_calls)
        if not event.tool_calls:
            self._has_answered.add(event.thread_id)

    def _message_read(self, event):
        """After an answer, it is a new request, as a follow-up is."""
        if event.thread_id in self._has_answered:
            self._turns[event.thread_id] = 0

    def _calls_made(self, event, calls):
        for call in calls:
            if isinstance(call.arguments, dict):
                self.tickets[call.id] = ticket = call.arguments.get("ticket")
                self.thread_of[ticket] = event.thread_id

    def _place_freed(self, event):
        self.places_freed += 1

    def _renamed(self, old, new):
        if old and new:
            self.tickets[new] = self.tickets[old]

    def _call_started(self, event):
        self._may_start(event)
        ticket = self.tickets[event.call_id]
        self.starts[ticket] += 1
        if self.state.calls[event.call_id].name == LOCATE.name:  # which leaves the state alone
            self._world.counts["client tool started"] += 1
            is_main = event.thread_id == MAIN_THREAD_ID
            self._require(is_main, "client", f"{event.thread_id} calls a client tool")
        else:
            self.states.started(event.call_id, ticket)
        if self._is_own(event):
            self.attempts[ticket] = _Attempt(self._writer, self._world.loop.now)

    def _call_completed(self, event):
        self.results.update(_DONE.findall(str(event.result)))
        self.states.returned(event.call_id)

    def _wait_began(self, event):
        self.waited.add(self.tickets[event.call_id])
        self.states.returned(event.call_id)

    def _call_retrying(self, event):
        self.retried[ticket := self.tickets[event.call_id]] += 1
        has_failed = ticket in self._case.author_of(event.seq).witness.may_fail
        may = has_failed and self.retried[ticket] < RETRY.attempts
        self._require(may, "once", f"{ticket} is retried too often, or has not failed")

    def _call_not_run(self, event):
        ticket = self.tickets[event.call_id]
        self.starts[ticket] -= 1
        attempt = self.attempts.pop(ticket, None)
        self._require(not (attempt and attempt.began), "doubt", f"{ticket} ran, and is not run")

    def _call_doubted(self, event):
        self._renamed(event.call_id, event.new_id)
        ticket = self.tickets[event.call_id]
        if (attempt := self.attempts.get(ticket)) and not attempt.began:
            was_hurt = any(at >= attempt.at for at in attempt.process.faults_at)
            self._require(was_hurt, "doubt", f"{ticket} never began, and is in doubt")

    def _forked(self, event):
        for old, new in event.renamed.items():
            self._renamed(old, new)
        for ticket in +self.starts:
            self.inherited.setdefault(ticket, self._case.author_of(event.seq - 1))
        self.starts.clear()
        self.places_freed = self.generations.total() - self.state.generations
        self._stopped = False
        if self._is_own(event):
            self._case.witness.inherit()

    def _stop(self, event):
        self._stopped = not isinstance(event, ev.ExecutionResumed | ev.ResumeRequested)

    def _halted(self, event):
        self._require(event.reason != "invalid_state", "invalid_state", event.detail)
        self._require(event.cause != "workflow", "values", event.detail)
        if event.retry_at is not None:
            self._world.counts["halted, with a time to try again"] += 1
            wakes = (self.log.wake_at or math.inf) <= event.retry_at
            self._require(wakes, "wake", "it will not be tried again in time")
        self._world.counts[f"halted: {event.reason}"] += 1

    def _followed_up(self, event):
        self._stopped, self._turns[event.thread_id] = False, 0

    def _history_added(self, event):
        self.states.due = event.state  # `sessions` judges whether that is right

    # Threads and boards

    def _thread_opened(self, event):
        self._may_start(event)
        self._depths[event.thread_id] = self._depths[event.parent_thread_id] + 1
        self._within("max_delegations", len(self._depths) - 1)
        self._within("max_depth", self._depths[event.thread_id])
        if event.task_id:
            board = self._boards[event.parent_thread_id]
            task = board[event.task_id]
            ready = all(board[each].status == "completed" for each in task.dependencies)
            free = task.status != "completed" and not task.thread_id
            self._require(ready and free, "board", lambda: f"{event.task_id} started: {task}")
            task.thread_id = event.thread_id

    def _thread_ended(self, event):
        succeeded = isinstance(event, ev.ThreadCompleted)
        for task in self._boards.get(event.parent_thread_id, {}).values():
            if task.thread_id == event.thread_id:
                task.thread_id, task.returned = None, "completed" if succeeded else "failed"
        left = [
            t for t in self._boards.get(event.thread_id, {}).values() if t.status != "completed"
        ]
        self._require(not (succeeded and left), "board", f"a leader succeeded, with {left}")

    def _task_created(self, event):
        board = self._boards.setdefault(event.thread_id, {})
        board[event.task_id] = _Task(event.status, event.dependencies)

    def _task_updated(self, event):
        task = self._boards[event.thread_id][event.task_id]
        earned = event.status != "completed" or event.call_id or task.returned == "completed"
        self._require(earned, "board", f"{event.task_id} completed, and its member did not")
        task.status, task.returned = event.status, None

    def _iteration_started(self, event):
        self._turns[event.thread_id] += 1
        self._within("max_board_iterations", self._turns[event.thread_id])


@attrs.define
class _Attempt:
    """A start that `process` committed, and whether the witness has seen its tool begin."""

    process: object
    at: float
    began: bool = False


@attrs.define
class _Task:
    status: str
    dependencies: tuple
    thread_id: str | None = None
    returned: str | None = None


_JUDGES = {
    ev.ExecutionCreated: Ledger._created,
    ev.LimitsChanged: lambda ledger, event: ledger._set_limits(event.changes),
    ev.GenerationStarted: Ledger._generation_started,
    ev.GenerationCompleted: Ledger._replied,
    ev.MessageRead: Ledger._message_read,
    ev.StepsBegan: lambda ledger, event: ledger._calls_made(event, event.steps),
    ev.WaitBegan: Ledger._wait_began,
    ev.QuestionAsked: lambda ledger, event: ledger.states.returned(event.call_id),
    ev.CallRetrying: Ledger._call_retrying,
    ev.GenerationLost: Ledger._place_freed,
    ev.GenerationFailed: Ledger._place_freed,
    ev.ApprovalRequested: lambda ledger, event: ledger._renamed(event.replaces, event.call_id),
    ev.CallApproved: lambda ledger, event: ledger._renamed(event.call_id, event.new_id),
    ev.CallDoubted: Ledger._call_doubted,
    ev.ExecutionForked: Ledger._forked,
    ev.CallStarted: Ledger._call_started,
    ev.CallNotRun: Ledger._call_not_run,
    ev.CallCompleted: Ledger._call_completed,
    ev.HaltRequested: Ledger._stop,
    ev.ExecutionCancelled: Ledger._stop,
    ev.ExecutionResumed: Ledger._stop,
    ev.ResumeRequested: Ledger._stop,
    ev.ExecutionHalted: Ledger._halted,
    ev.HistoryAdded: Ledger._history_added,
    ev.FollowUpAdded: Ledger._followed_up,
    ev.ThreadOpened: Ledger._thread_opened,
    ev.ThreadCompleted: Ledger._thread_ended,
    ev.ThreadFailed: Ledger._thread_ended,
    ev.ThreadCancelled: Ledger._thread_ended,
    ev.ThreadInterrupted: Ledger._thread_ended,
    ev.TaskCreated: Ledger._task_created,
    ev.TaskUpdated: Ledger._task_updated,
    ev.TaskIterationStarted: Ledger._iteration_started,
}

_READINGS = (
    "summary",
    "context",
    "result",
    "limits",
    "stats",
    "active_thread_id",
    "artifacts",
    "tool_calls_with_pending_approvals",
    "tool_calls_in_doubt",
    "pending_questions",
    "waits",
    "unread",
    "remembered",
    "state",
)


def _view(execution):
    state = execution._replica.state  # whose lists can be compared without being copied
    threads = [
        (each.id, each.agent_id, each.ending, each.board and each.board.snapshot(), each.messages)
        for each in state.threads.values()
    ]
    usage = [[tally.usage() for tally in each.tallies.values()] for each in state.threads.values()]
    values = {name: getattr(execution, name) for name in _READINGS}
    return {**values, "last event": state.events[-1], "threads": threads, "usage": usage}
