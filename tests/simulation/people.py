"""People who decide by chance, often on a copy that is out of date."""

from contextlib import suppress

import attrs

from tests.simulation.mail import SIGNALS
from tests.simulation.rules import ROLES
from tests.simulation.scribbles import scribble
from tests.simulation.tools import picture
from treadle import MAIN_THREAD_ID, NotAllowedError, TaskConflictError
from treadle import events as ev

_COUNTED = ("max_generations", "max_delegations", "max_board_iterations", "max_iterations")
_KEYS = (None, None, "a", "b", "c")
_NAMES = tuple(ROLES)


class People:
    def __init__(self, case):
        self._case, self._witness = case, case.witness
        self._world, self._rng = case.world, case.world.rng
        self._messages_left = self._rng.randint(1, 5)
        is_common = case.world.theme in ("remembering", "tenants") and not case.fork
        self._remembering_rate = 0.7 if is_common else 0.1

    def decide(self, execution, share=None, act=None):
        """Make some decisions on `execution`, or `act` on it. Gives the events that they became."""
        rng, before = self._rng, len(execution.events)
        with suppress(TaskConflictError):  # it has ended, or a deadline has passed
            if act:
                act(execution)
            elif self._world.grants and rng.random() < 0.15:
                self.forget(execution)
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

    def pick(self):
        """Anybody, whether or not the call's policy allows them, as the options of a decision."""
        name = self._rng.choice(_NAMES)
        return {"by": name, "roles": ROLES[name]}

    def make_approval(self, call):
        """The options of `approve`, with which somebody takes the call as it is, or edits it."""
        rng, options, amount = self._rng, self.pick(), call.arguments["amount"]
        if (luck := rng.random()) < 0.2 and self._world.is_stormy:
            amount = rng.randrange(200)
        if luck < 0.6:
            options["arguments"] = {"ticket": call.arguments["ticket"], "amount": amount}
        options["remember"] = rng.random() < self._remembering_rate
        self._case.consent.means_to_approve(call.id, options["by"], amount, options["remember"])
        return options

    def forget(self, execution):
        execution.forget(self.tool_to_forget())

    def tool_to_forget(self):
        return self._rng.choice([grant.tool for grant in self._world.grants] or ["pay"])

    def approval_acknowledged(self, call_id, name):
        """It is stored, perhaps as the edit that made this call, unless others were enough."""
        state = self._case.ledger.state
        approvals = (event for event in state.events if type(event) is ev.CallApproved)
        names = {event.by for event in approvals if call_id in (event.call_id, event.new_id)}
        kept = name in names or (names and ("approval", call_id) in state.decided)
        self._world.require(kept, "durable", f"acknowledged, and lost: {name} approves {call_id}")

    def _judge(self, execution, call, ticket):
        """Several may try on one copy, the later ones with an id that an edit has replaced."""
        rejects = self._rng.random() < 0.2
        for _ in range(self._rng.randint(1, 3) if self._world.is_stormy else 4):
            before = len(execution.events)
            try:
                if rejects:
                    execution.reject(call.id, "No.", **self.pick())
                else:
                    execution.approve(call.id, **(options := self.make_approval(call)))
                    scribble(options)
            except NotAllowedError:
                self._world.counts["decider not allowed"] += 1
                is_unchanged = len(execution.events) == before
                self._world.require(is_unchanged, "approval", "a refused decision is recorded")
            else:
                if rejects or call.policy.count == 1:
                    return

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
            with suppress(NotAllowedError):
                execution.reject(approvals[-1].call_id, withdraw=True, **self.pick())
                ticket = self._case.ledger.tickets.get(approvals[-1].call_id)
                self._witness.may_fail.add(ticket)  # it may have been about to run again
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
            if isinstance(decision, ev.CallApproved):
                self.approval_acknowledged(decision.call_id, decision.by)
                continue
            kept = any(_same(decision, event) for event in reversed(log._replica.state.events))
            kept = kept or _was_needless(decision, log)
            self._world.require(kept, "durable", f"acknowledged, and lost: {decision}")
            if isinstance(decision, ev.ApprovalForgotten):
                self._case.consent.forgetting_acknowledged(decision)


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
