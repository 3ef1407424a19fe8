"""A seeded simulator of the real engine: `simulate(seed, store)` always gives the same run.

A `World` holds processes (`machines`) and executions (`cases`) on a virtual `loop`. First comes a
`storm` of moves and faults, and then `calm`, in which every execution must end. A case's `ledger`
judges what is stored, with `mail` for signals, `talk` for messages, `interrupts`, `states` for
state, and `consent` for approvals under the `rules`. Its `witness` judges what the models of
`teams`, the `tools` and the workflows of `flows` really did. Some seeds also have
`followers`, whom `deliveries` judges, and `overlaps` of reads and writes.

To add something that can race, give it a move in `storm`, a theme in `themes` if it is rare, a
judge in `ledger` or `witness`, and a case in `test_sabotage.py` that shows the judge at work.
"""

from tests.simulation.faults import FAULTS
from tests.simulation.runs import Outcome, simulate, sweep

__all__ = ["FAULTS", "Outcome", "simulate", "sweep"]
