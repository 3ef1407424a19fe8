"""The loop of a chat: read a line, do what it says, and drive the turn until it needs more.

- A message begins a turn. If one is unfinished, the message interrupts that one and joins it.
- A message never decides a call. At a terminal calls are asked about, and in a pipe only
  `/approve` and `/reject` decide one.
- At a terminal, a failure is told and the prompt comes back. In a pipe it ends the chat, since the
  lines that follow were written without knowing of it.
"""

from __future__ import annotations

import os
import re
import shlex
import signal
import time
from contextlib import nullcontext, suppress

import anyio

from treadle import Attachment, Event, HaltReason, Status, TaskBusyError, TaskExecution, attach
from treadle_tools.cli import errors
from treadle_tools.cli.arguments.person import Person
from treadle_tools.cli.chat.prompt import Terminal, read_piped
from treadle_tools.cli.chat.session import Session
from treadle_tools.cli.chat.transcript import Transcript
from treadle_tools.cli.display import report
from treadle_tools.cli.display.calls import says_who
from treadle_tools.cli.display.hints import Hints, open_calls
from treadle_tools.cli.display.progress import print_outline
from treadle_tools.cli.drive import asking, keyboard
from treadle_tools.cli.drive.driving import watch
from treadle_tools.cli.drive.forgetting import forget
from treadle_tools.cli.errors import HALTED, OK, CommandError, UsageError
from treadle_tools.cli.output import awaited, brief, say, warn
from treadle_tools.cli.process import on_stop

HELP = """\
/attach FILE      Send an image, a PDF or a text with the next message. Alone, it takes them back
/resume           Go on with a turn that has stopped
/cancel           Give that turn up
/approve [always] Approve the first call that waits and, with always, later ones of its tool
/reject [REASON]  Reject it
/forget [TOOL]    Ask again about this tool, or about every one that is always approved
/show             The last turn's id, calls and tokens
/exit             Leave, as Ctrl-D does
End a line with \\ to go on to the next. Begin it with a space to send a word such as /help."""

_COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.DOTALL)
_RECAP_TURNS = 3
_A_PIPE_CAN_SETTLE = HaltReason.APPROVAL_REQUIRED, HaltReason.INPUT_REQUIRED
_NEEDS_A_PERSON = *_A_PIPE_CAN_SETTLE, HaltReason.OUTCOME_UNKNOWN


class _Ended(Exception):
    """No more lines are to be read."""


class Conversation:
    """One run of `treadle chat`. `terminal` is `None` if the lines come from a pipe."""

    def __init__(
        self,
        session: Session,
        transcript: Transcript,
        terminal: Terminal | None,
        hints: Hints,
        person: Person,
    ) -> None:
        self._session, self._store = session, session.store
        self._transcript, self._terminal, self._hints = transcript, terminal, hints
        self._person = person
        self._turn: TaskExecution | None = None  # the last one, as it was last shown
        self._files: list[Attachment] = []
        self._terminated = False

    def run(self, files: list[Attachment]) -> int:
        """Talk until the user leaves, and give the exit status. `files` go with the next line."""
        self._files = files
        try:
            with on_stop(self._on_signal), suppress(_Ended, EOFError):
                self._loop()
        finally:
            self._transcript.stop()
            if self._turn:
                say("\nTo come back to this conversation:", "dim")
                say(f"  {self._hints.chat(self._session.id, self._session.tenant)}", "cyan")
        return HALTED if self._turn and self._turn.status is not Status.COMPLETED else OK

    def _on_signal(self, number: int, frame: object) -> None:
        self._terminated |= number != signal.SIGINT
        raise KeyboardInterrupt

    def _loop(self) -> None:
        step = self._pick_up
        while not self._terminated:
            try:
                step()
            except KeyboardInterrupt:
                if not self._terminal:
                    raise
                self._transcript.stop()
                say("" if self._terminated else "\nCtrl-D leaves.", "dim")
            except errors.EXPECTED as error:
                if not self._terminal or isinstance(error, OSError):  # the terminal may be gone
                    raise
                errors.report(error, as_json=False)
            step = self._take_line

    def _pick_up(self) -> None:
        """Recall the last turns, and go on with one that was left waiting, but lift no halt."""
        if self._terminal:
            say("Ctrl-C interrupts, Ctrl-D leaves, and /help says more.", "dim")
        turn, turns = self._session.open_turn(), self._session.last_turns(_RECAP_TURNS)
        if turn:
            turns = [*(each for each in turns if each.status is Status.COMPLETED), turn]
        if turns:
            self._turn = turns[-1]
            self._transcript.recap(turns if self._terminal or turn else ())
        if turn and turn.status is Status.HALTED and (turn.wake_at or float("inf")) > time.time():
            if not (self._terminal and self._ask(turn)):
                return self._explain()
            turn = self._turn
        if turn:
            self._drive(turn)

    def _take_line(self) -> None:
        line = self._terminal.read() if self._terminal else read_piped()
        if command := _COMMAND.fullmatch(line.rstrip()):
            self._obey(command[1], command[2] or "")
        elif line.strip():
            self._send(line.strip())

    def _obey(self, name: str, rest: str) -> None:
        match name:
            case "attach":
                self._files = [*self._files, attach(_path_in(rest))] if rest else []
                names = ", ".join(brief(file.name or file.media_type) for file in self._files)
                say(f"With your next message: {names or 'no file'}.", "dim")
            case "resume":
                self._drive(self._open_turn())
            case "cancel":
                self._turn = turn = self._store.recover(self._open_turn().address)
                turn.cancel()
                self._store.save(turn)
                self._transcript.summarise(turn)
            case "approve" | "reject":
                self._decide(name, rest)
            case "forget":
                self._forget(rest)
            case "show" if self._turn:
                self._transcript.summarise(turn := self._store.load(self._turn.address))
                print_outline(self._transcript.outline)
                report.print_report(turn, self._hints)
            case "show":
                say("Nothing has been said yet.")
            case "help":
                say(HELP)
            case "exit" | "quit":
                raise _Ended
            case _:
                raise UsageError(f"There is no command /{brief(name)}. /help lists them.")

    def _open_turn(self) -> TaskExecution:
        if turn := self._session.open_turn():
            return turn
        raise CommandError("No turn is unfinished. Type a message to begin one.")

    def _decide(self, verb: str, rest: str) -> None:
        """Only a call that has been shown, so not one that another process came to meanwhile."""
        if not (self._turn and (calls := self._turn.tool_calls_with_pending_approvals)):
            raise CommandError(f"No call waits for approval, so there is nothing to {verb}.")
        turn = self._store.load(self._turn.address)
        name, roles = self._person
        if verb == "reject":
            turn.reject(calls[0].id, rest or None, name, roles=roles)
        elif rest not in ("", "always"):
            raise UsageError("/approve takes nothing after it but always. It changes no call.")
        else:
            call = next((each for each in calls if name not in each.approved_by), calls[0])
            turn.approve(call.id, name, roles=roles, remember=bool(rest))
        self._drive(turn)

    def _forget(self, tool: str) -> None:
        if not (turns := self._session.last_turns(1)):
            raise CommandError("Nothing has been said yet, so no approval is remembered.")
        words = forget(self._store, turns[0], tool or None, self._person.name)
        self._store.save(turns[0])
        say(words, "dim")

    def _send(self, text: str) -> None:
        input: list[str | Attachment] = [text, *self._files]
        turn, piped = self._session.open_turn(), not self._terminal
        if turn is None:
            turn = self._session.new_turn(input, self._person.name)
        elif piped and (turn.tool_calls_with_pending_approvals or turn.tool_calls_in_doubt):
            warn(f"A call waits, so this line and any after it were not sent: {brief(text)}")
            raise _Ended
        elif piped and turn.pending_questions:
            turn.answer(turn.pending_questions[0].id, text, self._person.name)
            return self._drive(turn)
        else:
            turn.send(input, interrupt=True, by=self._person.name)
        self._transcript.expect(text)
        self._drive(turn)
        self._files = []

    def _drive(self, turn: TaskExecution) -> None:
        """Until it has completed, or nobody here can help it on."""
        while True:
            with keyboard.unechoed() if self._terminal else nullcontext():
                turn, interrupted = self._watch(turn)
            self._turn = turn
            self._transcript.summarise(turn)
            if interrupted or not (self._terminal and self._ask(turn)):
                break
            turn = self._turn
        self._explain()
        goes_on = turn.status is Status.COMPLETED or turn.halt_reason in _A_PIPE_CAN_SETTLE
        if not self._terminal and (interrupted or not goes_on):
            raise _Ended

    def _watch(self, turn: TaskExecution) -> tuple[TaskExecution, bool]:
        """The turn after one drive, and whether that was interrupted."""
        engine = self._session.engine
        given = self._session.limits.items()
        if changes := {name: new for name, new in given if getattr(turn.limits, name) != new}:
            turn.set_limits(**changes)
        try:
            return watch(engine, engine.stream_sync(turn), self._transcript)
        except TaskBusyError:
            if (turn := self._store.load(turn.address)).status is Status.PENDING:
                raise  # it waits for a turn that somebody else has begun this moment
        try:
            anyio.run(self._follow, turn)
        except KeyboardInterrupt:
            self._store.save(turn)
            if turn.status is not Status.COMPLETED:
                turn.halt(detail="Interrupted.")
                self._store.save(turn)
            return turn, True
        return turn, False

    async def _follow(self, turn: TaskExecution) -> None:
        """A server or a worker has the turn."""
        engine = self._session.engine
        self._transcript.summarise(turn)
        async for item in engine.follow(turn.address, len(turn.events), deltas=True):
            if isinstance(item, Event) and item.seq > len(turn.events):
                await engine.save(turn)  # with nothing decided, this only catches up
            self._transcript.feed(item, turn)

    def _ask(self, turn: TaskExecution) -> bool:
        """Put the calls that wait to the user. Whether the turn can then go on."""
        assert self._terminal
        if turn.halt_reason not in _NEEDS_A_PERSON:
            return False
        try:
            self._turn = asking.ask(self._store, turn, self._person, self._terminal.keep)
        except asking.UserLeft as left:
            self._turn = left.execution
            if left.at_end_of_input:
                raise _Ended from None
            return False
        return self._turn.status in (Status.PENDING, Status.RUNNING)

    def _explain(self) -> None:
        """Say why the turn has not completed, and what can be done."""
        turn = self._turn
        assert turn
        if turn.status is Status.COMPLETED:
            if turn.halt_cause == "length":
                say("The reply was cut off at the model's limit.", "yellow")
        elif turn.summary.finished or turn.summary.refused:
            say(turn.halt_detail, "yellow")
        elif not self._terminal and open_calls(turn):
            report.print_standing(turn, self._hints)
        else:
            say(_why_stopped(turn), "yellow")
            say("A message changes its course, /resume goes on, and /cancel gives it up.", "dim")


def _why_stopped(turn: TaskExecution) -> str:
    if calls := turn.tool_calls_in_doubt:
        return f"Nobody knows what became of {brief(calls[0].name)}. /resume asks you."
    if turn.halt_reason is HaltReason.PAUSED or not (calls := [*open_calls(turn), *turn.waits]):
        return f"The turn has stopped. {turn.halt_detail or ''}".rstrip()
    call = calls[0]
    whom = f"for the approval of {call.policy}" if says_who(call.policy) else "for you"
    what = awaited(call.detail, call.deadline) if call.kind == "wait" else whom
    return f"{brief(call.name)} waits {what}, and a message would end that call."


def _path_in(typed: str) -> str:
    """A terminal quotes or escapes the path of a file that is dropped on it."""
    if re.match(r"https?://", typed):
        return typed
    with suppress(ValueError):
        if not os.path.exists(os.path.expanduser(typed)) and len(words := shlex.split(typed)) == 1:
            typed = words[0]
    return os.path.expanduser(typed)
