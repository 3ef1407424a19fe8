"""Judges that no call starts with too little approval for the arguments that it runs with.

People say here what they saw and meant, and `rules` what a call needs. The log tells only which of
their decisions were stored, and when. No policy, role or count in it is believed.
"""

from collections import defaultdict

import attrs

from tests.simulation.rules import ROLES, need_of


@attrs.define(eq=False)
class Grant:
    """A stored approval that somebody asked to remember, and the cases for which it has ended."""

    case: object
    agent_id: str
    tool: str
    ended_in: set = attrs.Factory(set)
    has_ended: bool = False

    def covers(self, case, agent_id, tool):
        is_later_turn = case.history == "conversation" and case.shares_session_with(self.case)
        stands = not (self.has_ended or case in self.ended_in)
        is_same = (agent_id, tool) == (self.agent_id, self.tool)
        return stands and is_same and (case is self.case or is_later_turn)


class Consent:
    def __init__(self, case):
        self._case, self._world, self._require = case, case.world, case.world.require
        self._meant = defaultdict(set)  # by call id and name, (amount, whether to remember)
        self._approvers = defaultdict(lambda: defaultdict(set))  # by ticket, then by amount
        self._rejected = set()  # tickets
        self._begun = {}  # by ticket, the tool and amount with which it may start again unasked
        self._cleared = set()  # (ticket, amount), of the starts that have been judged
        self._forgotten = {}  # by a person's time of forgetting, the grants that stood then

    # What people do

    def means_to_approve(self, call_id, name, amount, remember):
        self._meant[call_id, name].add((amount, remember))

    def forgetting_acknowledged(self, event):
        for grant in self._forgotten.get(event.time, ()):
            self._world.counts["forgotten in another task"] += grant.case is not self._case
            grant.has_ended = True

    # What is stored

    def approved(self, event, ticket, call):
        for amount, remember in self._meant.get((event.call_id, event.by), ()):
            self._approvers[ticket][amount].add(event.by)
            if remember:
                self._world.grants.append(Grant(self._case, call.thread.agent_id, call.name))

    def rejected(self, event, ticket, call):
        self._rejected.add(ticket)
        role = call.policy.role  # the one that they were shown
        self._require(not role or role in ROLES[event.by], "approval", "rejected without the role")

    def forgotten(self, event):
        case = self._case
        grants = [
            grant
            for grant in self._world.grants
            if grant.tool == event.tool
            and (grant.case is case or case.shares_session_with(grant.case))
        ]
        self._forgotten[event.time] = grants
        for grant in grants:
            grant.ended_in.add(case)

    def retried(self, ticket):
        """Somebody has answered its doubt with a retry, which might pay twice."""
        if (need := need_of(*self._begun.get(ticket, (None, 0)))) and need.is_restricted:
            self._world.counts["retry needs approval"] += 1
            del self._begun[ticket]
            self._approvers.pop(ticket, None)

    def never_ran(self, ticket):
        self._begun.pop(ticket, None)

    def started(self, ticket, agent_id, tool, amount, is_own):
        """A fork's copy of its parent's start is not judged, as the parent's people decided it."""
        need = need_of(tool, amount)
        if is_own and need and self._begun.get(ticket) != (tool, amount):
            self._world.counts[f"gated {'workflow' if tool == 'errand' else 'tool'} started"] += 1
            names = self._approvers[ticket][amount]
            is_allowed = need.is_met_by(names) or self._is_remembered(need, agent_id, tool)
            self._world.counts["started with two approvers"] += need.count > 1
            self._world.counts["started under a fallback"] += need.raises
            detail = f"{tool} {ticket} started unapproved, with {amount}: {need} has {names or ()}"
            self._require(is_allowed, "approval", detail)
        self._require(ticket not in self._rejected, "approval", f"{ticket} started, rejected")
        self._begun[ticket] = tool, amount
        self._cleared.add((ticket, amount))

    def _is_remembered(self, need, agent_id, tool):
        grants = [each for each in self._world.grants if each.covers(self._case, agent_id, tool)]
        is_inherited = bool(grants) and all(each.case is not self._case for each in grants)
        self._world.counts["remembered from another task"] += is_inherited
        return bool(grants) and not (need.is_restricted or need.raises)

    # What tools do

    def tool_runs(self, ticket, amount):
        is_judged = (ticket, amount) in self._cleared
        self._require(is_judged, "approval", f"{ticket} runs with {amount}, unlike its start")
