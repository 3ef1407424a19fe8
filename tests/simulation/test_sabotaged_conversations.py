"""Breaks each invariant of messages, interrupts and histories, for the simulator to notice."""

import attrs
import pytest

from tests.simulation.sabotage import always, is_caught
from treadle import events as ev
from treadle.execution import fold
from treadle.execution.fold import calls, messages
from treadle.execution.reading import effects
from treadle.runtime.drive import driver, histories
from treadle.runtime.drive.storage import Storage
from treadle.runtime.plan import answers
from treadle.testing import ScriptedModel

_SENT, _READ = (fold._HANDLERS, ev.MessageSent), (fold._HANDLERS, ev.MessageRead)


def then(spoil):
    """Folds an event as it should be, and then spoils the state."""

    def broken(real, state, thread, event):
        real(state, thread, event)
        spoil(state)

    return broken


def with_interrupt(interrupt):
    return lambda real, state, thread, event: real(
        state, thread, attrs.evolve(event, interrupt=interrupt)
    )


def without(field, empty):
    def broken(real, *args):
        setattr(history := real(*args), field, empty)
        return history

    return broken


def drop_the_rest(state):
    state.unread = ()


def read_it_again(state):
    state.main.messages.append(state.main.messages[-1])


def forget_keys(state):
    state.mailbox.message_keys.clear()


def drop_its_files(state):
    state.main.messages[-1] = attrs.evolve(state.main.messages[-1], attachments=())


def skip_its_check(state):
    state.main.input_checked = True


def take_it_for_a_result(state):
    for call in list(state.waiting.calls.values()):
        calls.settle(state, call, state.unread[-1].message.text)


def interrupt_doubts(state):
    for call in list(state.waiting.at("doubt")) if state.is_interrupted else ():
        call.waited_for = call.stage
        calls.move(state, call, "interrupted")


def keep_the_halted_one(real, state, thread, event):
    thread.input_halted = False
    real(state, thread, event)


def stay_halted(real, state, thread, event):
    stop = state.stop
    real(state, thread, event)
    state.stop = stop


def complete_with_mail(real, draft, *args):
    unread, draft.state.unread = draft.state.unread, ()
    real(draft, *args)
    draft.state.unread = unread


async def forget_to_save(real, storage, execution):
    pass


def leave_out_results(real, *args):
    return [message for message in real(*args) if message.role != "tool"]


def drop_attachments(real, *args):
    real(*args[:5])


async def stream_other_words(real, model, request):
    request.on_text("Perhaps. ")
    return await real(model, request)


def always_follow_up(real, state, thread, event):
    real(state, thread, attrs.evolve(event, follow_up=True))


SABOTAGE = [
    ("plain", "delta", "does not begin", ScriptedModel, "generate", stream_other_words),
    ("messages", "message", "sender's wish", *_SENT, always_follow_up),
    ("messages", "message", "the model is shown", *_READ, then(drop_the_rest)),
    ("messages", "message", "the model is shown", *_READ, then(read_it_again)),
    ("messages", "message", "is changed", *_READ, then(drop_its_files)),
    ("messages", "message", "stored twice", *_SENT, then(forget_keys)),
    ("messages", "message", "has completed, with", answers, "conclude", complete_with_mail),
    ("messages", "message", "acknowledged, and lost", Storage, "save_decisions", forget_to_save),
    ("messages", "input", "no check has seen", *_READ, then(skip_its_check)),
    ("messages", "input", "and it is shown", *_READ, keep_the_halted_one),
    ("messages", "input", "nothing replaces", *_SENT, stay_halted),
    ("interrupts", "decide", "is the result", *_SENT, then(take_it_for_a_result)),
    ("messages", "decide", "nobody asked", *_SENT, with_interrupt(True)),
    ("interrupts", "decide", "ends a doubt", *_SENT, then(interrupt_doubts)),
    ("interrupts", "interrupt", "in spite of it", *_SENT, with_interrupt(False)),
    ("interrupts", "interrupt", "it stays", *_SENT, with_interrupt(False)),
    ("interrupts", "interrupt", "not cut off", driver, "_is_cut_by_interrupt", always(False)),
    ("interrupts", "hidden", "is not told", effects, "report", always("")),
    ("interrupts", "truth", "did not run", messages, "_what_became_of", always("did not run.")),
    ("sessions", "hidden", "is not shown", effects, "report", always("")),
    ("sessions", "results", "no result", histories, "_cleared", leave_out_results),
    ("sessions", "session", "the state", histories, "history_of", without("state", {})),
    ("sessions", "session", "not go on", histories, "history_of", without("agent_id", None)),
    ("messages", "attachment", "has ()", calls, "_call_ended", drop_attachments),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("case", SABOTAGE, ids=lambda case: f"{case[1]}: {case[2]}")
def test_the_simulator_catches_it(case, store, monkeypatch):
    assert is_caught(*case, store, monkeypatch)
