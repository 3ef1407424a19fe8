"""One execution of a run, with those who judge it and decide on it."""

from datetime import UTC, datetime

from tests.simulation.consent import Consent
from tests.simulation.ledger import Ledger
from tests.simulation.loop import EPOCH
from tests.simulation.people import People
from tests.simulation.rules import SUBMITTER
from tests.simulation.tools import LOCATE
from tests.simulation.witness import Witness
from treadle import Workflow
from treadle.stores import Address


class Case:
    """A task, which follows the world's session if it has `history`, or a fork of `parent`."""

    def __init__(self, world, *, history=None, tenant=None, parent=None, seq=None):
        self.world, self.tenant = world, parent.tenant if parent else tenant
        number = sum(other.tenant == self.tenant for other in world.cases.values())
        self.id = f"{world.name}-{number}"  # each tenant has the same ones
        self.address = Address.of(self.id, self.tenant)
        self.history, self.input = history, f"Do job {len(world.cases)}."
        self.ancestors = [parent, *parent.ancestors] if parent else []
        self.fork = parent.ledger.log.fork(seq, id=self.id) if parent else None  # as it was taken
        self.replies_left = world.rng.randint(
            *((0, 2) if parent else (1, 2) if history else (2, 7))
        )
        self.replies_left += world.theme == "remembering"  # for a tool to be called again
        self._route = world.rng.random() < 0.1 and not isinstance(world.team[0], Workflow)
        is_later = world.rng.random() < (0.15 if world.theme == "waits" else 0.02)
        self._start_at = EPOCH + world.rng.choice((0.5, 2, 7200)) if is_later else None
        self._has_browser = world.followers_rng and world.followers_rng.random() < 0.4
        self.consent = Consent(self)
        self.ledger = Ledger(self)
        self.witness = Witness(self)
        self.people = People(self)
        self.drives = []
        self.kept = []  # objects that callers still hold, and may use again
        world.cases[self.address] = self

    def task_options(self):
        return {
            "id": self.id,
            "tenant": self.tenant,
            "submitted_by": SUBMITTER,
            "limits": self.world.limits,
            "context": {"customer": {"plan": "basic"}},
            "session_id": self.world.name,
            "history": self.history,
            "route": self._route,
            "client_tools": [LOCATE] if self._has_browser else (),
            "start_at": self._start_at and datetime.fromtimestamp(self._start_at, UTC),
        }

    def shares_session_with(self, other):
        return self.tenant == other.tenant and not (self.fork or other.fork)

    def author_of(self, seq):
        """The case in which event `seq` happened, which for a fork may be an ancestor."""
        line = [self, *self.ancestors]
        return next(each for each in line if not each.fork or seq >= len(each.fork.events))

    def maker_of(self, ticket):
        """The case in which a call was made, which may be an earlier task of the session."""
        if ticket in self.ledger.thread_of:
            return self
        return next((each for each in self.world.stored if ticket in each.ledger.thread_of), self)

    def live_drives(self):
        return [drive for drive in self.drives if not drive.task.done()]

    def is_over(self):
        """Whether it has finished, and its last driver has left."""
        state = self.ledger.state
        return bool(state and state.final and not state.driving)
