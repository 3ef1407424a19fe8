"""Counts what models, tools and people really did, outside the engine, and judges each start."""

import asyncio
from collections import Counter, defaultdict
from contextlib import contextmanager

from tests.simulation.sessions import was_turned_down
from tests.simulation.talk import WORDS
from tests.simulation.tools import picture
from treadle import MAIN_THREAD_ID

_ATTEMPTS_OF_AN_IDEMPOTENT_CALL = 3


class Witness:
    def __init__(self, case):
        self._case, self._world, self._ledger = case, case.world, case.ledger
        self._require = case.world.require
        self.retries = defaultdict(set)  # by ticket, the doubts that a person answered with a retry
        self.may_fail = set()  # tickets that ran, and may yet reach the model as an error
        self.starts = Counter()
        self._ran_before = set()  # tickets that ran in the executions that this is a fork of
        self._keys = {}
        self._requests = {}  # by address: another attempt comes with the same request
        self._asked = Counter()  # by thread

    def inherit(self):
        """A call that had started before the fork keeps its key. No other does."""
        started = self._ledger.inherited
        self._asked.update(self._ledger.generations)
        for ancestor in self._case.ancestors:
            self._ran_before |= started.keys() & ancestor.witness.starts.keys()

    @contextmanager
    def tool_runs(self, drive, tool, ctx, ticket, amount):
        require, what = self._require, f"{tool.name} {ticket}"
        self._world.note("tool started", what)
        self.starts[ticket] += 1
        starts = self.starts[ticket]
        self._case.consent.tool_runs(ticket, amount)
        require(ctx.tenant == self._case.tenant, "tenant", f"{what} runs for {ctx.tenant}")
        unasked = ticket not in self._ledger.inherited
        most = _ATTEMPTS_OF_AN_IDEMPOTENT_CALL if tool.idempotent else int(unasked)
        most += self._ledger.retried[ticket]
        require(
            starts <= most + len(self.retries[ticket]), "once", f"{what} started {starts} times"
        )
        self._check_key(ticket, ctx.idempotency_key)
        if (attempt := self._ledger.attempts.get(ticket)) and attempt.process is drive.process:
            attempt.began = True
        require(starts <= self._ledger.starts[ticket], "recorded", f"{what} started unrecorded")
        is_true = ctx.state in self._ledger.states.given.get(ticket, ())
        require(is_true, "state", lambda: f"{what} is given the state {ctx.state}")
        beside = [alone for thread_id, alone in drive.in_flight if thread_id == ctx.thread_id]
        crowded = any(beside) or (beside and tool.sequential)
        require(not crowded, "sequential", f"{what} overlaps a call that must run alone")
        with self._in_flight(drive, ctx.thread_id, tool.sequential, ticket.partition(".")[0]):
            yield

    def _check_key(self, ticket, key):
        own = self._keys.setdefault(ticket, key) == key and self._keys.setdefault(key, ticket)
        self._require(own == ticket, "key", f"the key of {ticket} changed, or is shared")
        theirs = {each.witness._keys.get(ticket) for each in self._case.ancestors} - {None}
        if ticket not in self._ledger.inherited:
            self._require(key not in theirs, "key", f"{ticket} has the key of its parent's call")
        elif first := self._ledger.inherited[ticket]:
            kept = first.witness._keys.get(ticket, key) == key
            self._require(kept, "key", f"{ticket} had started before the fork, with another key")

    @contextmanager
    def model_runs(self, drive, request):
        """Gives a number that no other generation has."""
        self._world.note("model called", request.thread_id)
        if id(request) not in self._requests:
            self._requests[id(request)] = next(self._world.numbers), request
            self._count_generation(request.thread_id)
            self.judge_messages(request.messages)
            self._ledger.talk.judge_request(request, drive.process)
            self._ledger.talk.require_unseen(request.messages)
        else:
            is_late = drive.process.stop.is_set()
            self._require(not is_late, "stop", "a model is tried again after a stop")
        number = self._requests[id(request)][0]
        with self._in_flight(drive, request.thread_id, False, number):
            yield number

    async def wait_to_be_cut_off(self, drive, thread_id):
        """A model that is slow, just when an interrupt should end it."""
        self._world.counts["model waits to be cut off"] += 1
        await asyncio.sleep(3)
        is_excused = drive.process.faults_at or self._ledger.state.threads[thread_id].ending
        self._require(is_excused, "interrupt", "a model call is not cut off")

    def _count_generation(self, thread_id):
        asked, ledger = self._asked, self._ledger
        asked[thread_id] += 1
        recorded = asked[thread_id] <= ledger.generations[thread_id]
        self._require(recorded, "recorded", f"a model call in {thread_id} started unrecorded")
        self._within("max_generations", asked.total() - ledger.places_freed)
        self._within("max_delegations", len(asked.keys() - {MAIN_THREAD_ID}))

    @contextmanager
    def _in_flight(self, drive, thread_id, alone, step):
        drive.steps.add(step)
        drive.in_flight.append((thread_id, alone))
        self._within("max_iterations", len(drive.steps))
        self._within("max_concurrency", len(drive.in_flight))
        try:
            yield
        finally:
            drive.in_flight.remove((thread_id, alone))

    def _within(self, limit, count):
        """A limit may have been lowered since a start was committed. The ledger checks that."""
        most = self._ledger.highest[limit]
        self._require(count <= most, "limit", f"{limit} is {most}, and the count {count}")

    def judge_messages(self, messages):
        """A history has one result per call, in order, and each is that call's true outcome."""
        self._require(not messages or messages[0].role == "user", "results", "no user begins")
        ids = [call.id for message in messages for call in message.tool_calls]
        self._require(len(set(ids)) == len(ids), "results", "a call is shown twice")
        due = []
        for message in messages:
            if message.role != "tool":
                self._require(not due, "results", "a call has no result")
                due = list(message.tool_calls)
            elif not due or message.call_id != due[0].id:
                self._require(False, "results", "a result follows no call, or is out of order")
            elif isinstance((call := due.pop(0)).arguments, dict) and "ticket" in call.arguments:
                self._judge_reply(call.name, call.arguments["ticket"], message)
        self._require(not due, "results", "the last calls have no results")

    def _judge_reply(self, name, ticket, message):
        text = message.text
        self._case.maker_of(ticket).witness.judge_result(ticket, text, message.is_error)
        is_own = message.is_error or not WORDS.search(text)
        self._require(is_own, "decide", f"a message is the result of {ticket}")
        has_picture = name == "photo" and text.endswith(f"done {ticket}") and "blurred" not in text
        self._world.counts["picture shown"] += has_picture
        is_whole = message.attachments == (picture(ticket),) * has_picture
        self._require(is_whole, "attachment", lambda: f"{ticket} has {message.attachments}")

    def judge_result(self, ticket, text, is_error):
        if ticket in self._ledger.waited:  # the mail judges these
            return
        if self._ledger.legacy and text.startswith("[Left out"):  # of a later task's history
            true = was_turned_down(self._case)
        elif is_error and self.starts[ticket] and "The user interrupted" in text:
            true = not text.endswith("did not run.")
        elif is_error:
            is_given_up = self._ledger.legacy and "The call was cancelled" in text
            is_not_retried = self.retries[ticket] and "did not run again" in text
            may_fail = ticket in self.may_fail or is_given_up or is_not_retried
            true = not self.starts[ticket] or may_fail
        else:
            has_run = self.starts[ticket] or ticket in self._ran_before
            ran = has_run and text.endswith(f"done {ticket}")
            true = ran or text.endswith(f"said {ticket}")
        self._require(true, "truth", f"its caller is told of {ticket}: {text!r}")
