"""Judges what the user says, by the promises and not by the engine's rules.

The input, each follow-up and each message has words of its own, which checks quote in their
verdicts. So the log says what is due to the model, and its requests say what it was shown.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from treadle import MAIN_THREAD_ID, Workflow
from treadle import events as ev

WORDS = re.compile(r"(?:Do job|Message) \d+\.")


class _Due(NamedTuple):
    """The user's words for one turn, and those of them that an earlier turn had too."""

    all: list
    old: set

    def words(self, seen=None):
        """Given what a window or a summary has left, it leaves out only what is old."""
        return [w for w in self.all if seen is None or w in seen or w not in self.old]


class Talk:
    def __init__(self, case):
        self._case, self._world, self._require = case, case.world, case.world.require
        self._said = {}  # by their words and in order, the messages' attachments
        self._keys = set()
        self._passed = set()
        self._refused = set()  # those whose last verdict was a halt
        self._halted_on = None  # the words that the latest check of any kind has halted
        self.heard = []  # all that was due at the main thread's last turn
        self.replied_to = []  # the same, for the last turn that got its reply
        self._due = defaultdict(list)  # by process, for each turn that it has yet to ask for

    def take(self, event, writer):
        """Called before the event is folded."""
        match event:
            case ev.ExecutionCreated():
                self._said[event.input.text] = event.input.attachments
            case ev.FollowUpAdded():
                self._said[event.text] = ()
            case ev.MessageSent():
                self._message_sent(event)
            case ev.ChecksDecided():
                self._checked(event)
            case ev.GenerationStarted(purpose="turn") if event.thread_id == MAIN_THREAD_ID:
                self._turn_began(event, writer)
            case ev.GenerationCompleted(purpose="turn") if event.thread_id == MAIN_THREAD_ID:
                self.replied_to = self.heard
            case ev.ThreadCompleted() if event.thread_id == MAIN_THREAD_ID:
                lost = [w for w in self._accepted()[1:] if w not in self.heard]
                self._require(not lost, "message", f"it has completed, with {lost} unread")

    def require_stored(self, words, key):
        kept = words in self._said or key in self._keys
        self._require(kept, "message", f"acknowledged, and lost: {words}")

    def judge_rest(self, summary):
        """No halt may keep a message from being read that the message itself should lift."""
        if summary.halt_reason == "check_failed" and self._halted_on:
            is_last = self._halted_on == next(reversed(self._said))
            self._require(is_last, "input", f"nothing replaces {self._halted_on}")
            is_first = len(self._accepted()) == 0
            self._require(
                is_first or not summary.rejected, "input", "a later input rejects the task"
            )

    def judge_request(self, request, process):
        """It shows what was due when it was committed, each message once, in order and whole."""
        if request.thread_id != MAIN_THREAD_ID or request.purpose != "turn":
            return
        texts = [message.text for message in request.messages]
        shown = [
            (words, message.attachments)
            for message, text in zip(request.messages, texts, strict=True)
            if message.role == "user"
            and (words := text.rstrip("!")) in self._said  # checks add "!"
        ]
        self._require(all(self._said[w] == files for w, files in shown), "message", "it is changed")
        seen = [words for words, _ in shown]
        is_cut = self._agent(request.agent_id).window or any("[A summary" in t for t in texts)
        turns = self._due[process]
        fits = [due for due in turns if seen == due.words(seen if is_cut else None)]
        self._require(fits, "message", lambda: f"the model is shown {seen}, and not {turns[-1:]}")
        if fits:
            turns.remove(fits[0])

    def require_unseen(self, messages):
        """These come from a model's request or from a later task's history."""
        if self._refused:
            seen = {words for message in messages for words in WORDS.findall(message.text)}
            shown = (seen & self._refused) - self._passed - set(self.heard)
            self._require(not shown, "input", f"a check has halted {shown}, and it is shown")

    @property
    def is_deaf(self):
        return self._state.main.ending == "cancelled" or isinstance(self._world.team[0], Workflow)

    @property
    def _state(self):
        return self._case.ledger.state

    def _agent(self, name):
        return next(agent for agent in self._world.team if agent.name == name)

    def _accepted(self):
        return [words for words in self._said if words not in self._refused]

    def _message_sent(self, event):
        words = event.message.text
        is_new = words not in self._said and event.key not in self._keys
        self._require(is_new, "message", f"{words} is stored twice, or its key is")
        self._require(not self.is_deaf, "message", f"{words} is taken, and nobody can read it")
        may_reopen = event.follow_up or not self._state.final
        self._require(may_reopen, "message", f"{words} follows up, against its sender's wish")
        self._said[words] = event.message.attachments
        self._keys |= {event.key} - {None}

    def _checked(self, event):
        self._halted_on = None
        if event.stage != "input" or event.thread_id != MAIN_THREAD_ID:
            return
        quoted = WORDS.findall(event.verdicts[-1].reason or "")
        self._require(len(quoted) == 1, "input", f"a check is given {quoted} at once")
        for words in quoted:
            later = list(self._said)[list(self._said).index(words) + 1 :]
            in_order = self._passed.isdisjoint(later) or self._state.created.route
            self._require(in_order, "input", f"{words} is checked out of order")
            if event.action == "halt":
                self._world.counts["message halted"] += words.startswith("Message")
                self._refused.add(words)
                self._halted_on = words
            else:
                self._refused.discard(words)
                self._passed.add(words)

    def _turn_began(self, event, writer):
        due = self._accepted()
        self._world.counts["halted message replaced"] += bool(self._refused)
        if any(check.stage == "input" for check in self._agent(event.agent_id).checks):
            unchecked = set(due) - self._passed - set(self.heard)
            self._require(not unchecked, "input", f"no check has seen {unchecked}")
        self._due[writer].append(_Due(due, set(self.heard)))
        self.heard = due
