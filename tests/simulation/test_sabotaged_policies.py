"""Breaks each invariant of policies, remembered approvals and tenants, for the simulator to see."""

import attrs
import pytest

from tests.simulation.sabotage import always, is_caught
from treadle import Approval
from treadle import events as ev
from treadle.execution import fold, policies
from treadle.execution.fold import approvals
from treadle.runtime.drive import sessions
from treadle.runtime.plan import review, rules
from treadle.runtime.plan.step import Ruled
from treadle.stores import forgetting


def ruling_without(**fields):
    def broken(real, said):
        return real(attrs.evolve(said, **fields) if isinstance(said, Approval) else said)

    return broken


def keeping(kind, name):
    """Folds events of this kind as it should, except that the state's `name` is as before."""

    def broken(real, state, thread, event):
        before = getattr(state, name)
        real(state, thread, event)
        setattr(state, name, before)

    return fold._HANDLERS, kind, broken


def keep_approvers(real, state, call, *edit):
    before = call.approvers
    real(state, call, *edit)
    call.approvers = before


def retry_unasked(real, state, thread, event):
    real(state, thread, event)
    if call := state.calls[event.call_id]:
        call.may_repeat = True


def of_every_tenant(real, created):
    return attrs.evolve(real(created), tenant=None)


def despite_a_raise(real, ruled):
    return real(Ruled(ruled.policy))


def despite_a_policy(real, ruled):
    return not ruled.has_raised


_POLICIES, _REMEMBERING = ("policies", "approval"), ("remembering", "approval", "unapproved")

SABOTAGE = {
    "no role": (*_POLICIES, "role='finance'", rules, "ruling_of", ruling_without(role=None)),
    "no count": (*_POLICIES, "count=2", rules, "ruling_of", ruling_without(count=1)),
    "no exclusion": (*_POLICIES, "'clerk'", rules, "ruling_of", ruling_without(exclude=())),
    "no fallback": (*_POLICIES, "raises=True", rules, "fallback_of", always(Ruled(Approval()))),
    "anybody rejects": (*_POLICIES, "rejected without", policies, "why_not_decide", always(None)),
    "an edit keeps approvers": (*_POLICIES, "count=2", approvals, "_edit", keep_approvers),
    "no rule sees an edit": (*_POLICIES, "unapproved", review, "is_satisfied", always(True)),
    "a retry is not asked": (*_POLICIES, "has ()", fold._HANDLERS, ev.CallResolved, retry_unasked),
    "a raise is remembered": (*_REMEMBERING, review, "may_be_remembered", despite_a_raise),
    "a policy is remembered": (*_REMEMBERING, review, "may_be_remembered", despite_a_policy),
    "nothing is forgotten": (*_REMEMBERING, *keeping(ev.ApprovalForgotten, "remembered")),
    "one task forgets": (*_REMEMBERING, forgetting, "pass_on", always(None)),
    "a fork remembers": (*_REMEMBERING, *keeping(ev.ExecutionForked, "remembered")),
    "a shared history": ("tenants", "tenant", "sees", sessions, "_session_of", of_every_tenant),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("name", SABOTAGE)
def test_the_simulator_catches_it(name, store, monkeypatch):
    assert is_caught(*SABOTAGE[name], store, monkeypatch)
