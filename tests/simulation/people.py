"""People who decide by chance, often on a copy that is out of date."""

from contextlib import suppress

import attrs

from tests.simulation.mail import SIGNALS
from tests.simulation.scribbles import scribble
from tests.simulation.tools import picture
from treadle import MAIN_THREAD_ID, TaskConflictError
from treadle import events as ev

_COUNTED = ("max_generations", "max_delegations", "max_board_iterations", "max_iterations")
_KEYS = (None, None, "a", "b", "c")


class People:
    def __init__(self, case):
        self._case, self._witness = case, case.witness
        self._world, self._rng = case.world, case.world.rng
        self._messages_left = self._rng.randint(1, 5)

    def decide(self, execution, share=None, act=None):
        """Make some decisions on `execution`, or `act` on it. Gives the events that they became."""
        rng, before = self._rng, len(execution.events)
        with suppress(TaskConflictError):  # it has ended, or a deadline has passed
            if act:
                act(execution)
            elif rng.random() < 0.3 * self._world.talkativeness:
                self.speak(execution)
                self.unblock(execution, rng.choice((0, 0.5)))
            elif rng.random() < 0.25:
                self._interfere(execution)
            else:
                self.unblock(execution, share or rng.choice((0.5, 1, 1)))
        return list(execution.events[before:])

    def try_to_resolve(self, fork):
        """Whatever was decided on a call in the parent, its doubt in a fork is open."""
        for call in fork.tool_calls_in_doubt:
            self._world.counts["doubt in a fork"] += 1
            with suppress(TaskConflictError):
                fork.resolve(call.id, **self._rng.choice(({"retry": True}, {"result": "Done."})))
        left = fork.tool_calls_in_doubt
        self._world.require(not left, "fork", lambda: f"nobody can resolve {left}")

    def unblock(self, execution, share=1):
        waiting = (
            (self._judge, execution.tool_calls_with_pending_approvals),
            (self._resolve, execution.tool_calls_in_doubt),
            (self._answer, execution.pending_questions),
        )
        for settle, calls in waiting:
            for call in calls:
                if self._rng.random() < share:
                    with suppress(TaskConflictError):
                        settle(execution, call, call.arguments["ticket"])
            scribble(calls)
        for wait in execution.waits:
            if wait.detail and self._rng.random() < share * (0.6 if wait.deadline else 1):
                name, value, key = self.make_signal(wait.detail)
                execution.signal(name, value, key=key)
        if (name := execution.halt_reason) and name.startswith("max_"):
            step = self._rng.randint(1, 4) * (50 if name == "max_tokens" else 1)
            more = (getattr(execution.limits, name) or 0) + step
            execution.set_limits(**{name.value: more if self._world.is_stormy else None})

    def speak(self, execution):
        for _ in range(self._rng.choice((1, 1, 2))):
            if message := self.make_message():
                _, input, options = message
                execution.send(input, **options, follow_up=self._rng.random() < 0.8)

    def make_message(self):
        """Words that no other message has, the input with them, and the options of `send`."""
        if not self._messages_left:
            return None
        rng, words = self._rng, self._new_words()
        self._messages_left -= 1
        self._case.replies_left += rng.randrange(2)
        input = [words, picture(words)] if rng.random() < 0.15 else words
        interrupt = rng.random() < (0.8 if self._world.theme == "interrupts" else 0.3)
        return words, input, {"interrupt": interrupt, "key": rng.choice(_KEYS)}

    def _new_words(self):
        return f"Message {next(self._world.numbers)}."

    def make_signal(self, name=None):
        """A name, a value that no other signal has, and a key that others often do."""
        key = self._rng.choice(_KEYS) if self._world.is_stormy else None
        return name or self._rng.choice(SIGNALS), f"signal {next(self._world.numbers)}", key

    def signal_acknowledged(self, value, key):
        kept = self._case.ledger.mail.has(value, key)
        self._world.require(kept, "signal", f"acknowledged, and lost: {value}")

    def _judge(self, execution, call, ticket):
        luck, amount = self._rng.random(), call.arguments["amount"]
        if luck < 0.25:
            execution.reject(call.id, "No.", by=ticket)
            return
        if luck < 0.4:
            amount = self._rng.randrange(200)
        execution.approve(call.id, ticket, edit := {"ticket": ticket, "amount": amount})
        scribble(edit)
        self._witness.approved.add((ticket, amount))

    def _resolve(self, execution, call, ticket):
        luck = self._rng.random()
        if luck < 0.4:
            execution.resolve(call.id, retry=True)
            self._witness.retries[ticket].add(call.id)
        elif luck < 0.6:
            execution.resolve(call.id, error="It did not happen.")
            self._witness.may_fail.add(ticket)
        else:
            execution.resolve(call.id, f"said {ticket}")

    def _answer(self, execution, call, ticket):
        execution.answer(call.id, f"said {ticket}")

    def _interfere(self, execution):
        rng, luck = self._rng, self._rng.random()
        threads = [thread.id for thread in execution._replica.state.open_threads()]
        approvals = [e for e in execution.events[-5:] if isinstance(e, ev.CallApproved)]
        if execution.status == "completed" and not execution._replica.state.main.workflow:
            execution.add_follow_up_user_message(self._new_words())
            self._case.replies_left += 2
        elif approvals and luck < 0.5:
            execution.reject(approvals[-1].call_id, withdraw=True)
            self._witness.may_fail.add(approvals[-1].by)  # it may have been about to run again
        elif luck < 0.3:
            execution.halt()
        elif luck < 0.45:
            execution.request_resume()
        elif luck < 0.7:
            execution.set_limits(**{rng.choice(_COUNTED): rng.randint(1, 8)})
        elif luck < 0.78:
            execution.cancel()
        elif below := [id for id in threads if id != MAIN_THREAD_ID]:
            execution.cancel_thread(rng.choice(below))

    def acknowledged(self, decisions):
        """A save has returned, so the log must have each decision, or the same by another."""
        log = self._case.ledger.log
        for decision in decisions:
            self._world.counts["decision acknowledged"] += 1
            if isinstance(decision, ev.SignalSent):
                self.signal_acknowledged(decision.value, decision.key)
                continue
            if isinstance(decision, ev.MessageSent):
                self._case.ledger.talk.require_stored(decision.message.text, decision.key)
                continue
            kept = any(_same(decision, event) for event in reversed(log._replica.state.events))
            kept = kept or _was_needless(decision, log)
            self._world.require(kept, "durable", f"acknowledged, and lost: {decision}")
            if isinstance(decision, ev.CallRejected) and not decision.withdraw:
                self._witness.rejected.add(decision.by)


def _same(decision, event):
    if type(decision) is not type(event):
        return False
    if isinstance(decision, ev.CallRejected):
        return decision.call_id == event.call_id
    return attrs.evolve(decision, seq=event.seq, time=event.time) == event


def _was_needless(decision, log):
    if isinstance(decision, ev.ThreadCancelled):
        return log.threads[decision.thread_id].status == "cancelled"
    return isinstance(decision, ev.ResumeRequested)  # somebody else has lifted the halt
