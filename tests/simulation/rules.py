"""The approval rules of the simulated tools, and the people who decide under them.

`need_of` says what each call needs. The engine gets that as a rule, and the judge reads it here.
"""

from typing import NamedTuple

from tests.simulation.machines import DRIVE
from treadle import Approval, ToolContext

SUBMITTER = "clerk"
ROLES = {
    "controller": ("finance",),
    "treasurer": ("audit", "finance"),
    "director": ("finance",),
    SUBMITTER: ("finance",),
    "auditor": ("audit",),
    None: ("finance",),
}


class Need(NamedTuple):
    """What a call needs before it may start. If its rule `raises`, this is its tool's fallback."""

    role: str | None = None
    count: int = 1
    excludes_submitter: bool = False
    raises: bool = False

    @property
    def is_restricted(self):
        return bool(self.role) or self.count > 1 or self.excludes_submitter

    def is_met_by(self, names):
        if self.count > 1 or self.excludes_submitter:
            names = names - {None}
        if self.excludes_submitter:
            names = names - {SUBMITTER}
        return sum(not self.role or self.role in ROLES[name] for name in names) >= self.count


_ANYBODY = Need()

# By tool, the need of each equal part of the amounts from 0 to 199.
_NEEDS = {
    **dict.fromkeys(("pay", "book", "offer", "errand"), (_ANYBODY,)),
    **dict.fromkeys(("refund", "wire"), (None, _ANYBODY)),
    "grant": (Need(count=2),),
    "lend": (_ANYBODY, _ANYBODY, Need(raises=True), Need(excludes_submitter=True), Need("audit")),
    "transfer": (
        *(None, _ANYBODY, Need("finance"), Need("finance", 1, True), Need("finance", 2, True)),
        Need("finance", 2, raises=True),
    ),
}


def need_of(tool_name, amount):
    needs = _NEEDS.get(tool_name, (None,))
    return needs[amount * len(needs) // 200]


def rule_of(tool_name):
    def rule(ctx: ToolContext, amount):
        if (need := need_of(tool_name, amount)) is None:
            return False
        if need.raises:
            raise LookupError("The rates are missing.")
        return Approval(need.role, need.count, [ctx.submitted_by] * need.excludes_submitter)

    return rule


def slow_rule_of(tool_name):
    async def rule(ctx: ToolContext, amount):
        if drive := DRIVE.get(None):  # verify asks too, outside any drive
            await drive.world.take_a_while()
        return rule_of(tool_name)(ctx, amount)

    return rule
