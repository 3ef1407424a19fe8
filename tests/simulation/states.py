"""Works out what `ctx.state` must be: the changes of the tools that returned, and no others."""

from copy import deepcopy
from zlib import crc32


def touch(state, ticket):
    """What the tool with this ticket does to its state, first thing."""
    match crc32(ticket.encode()) % 6:
        case 0 | 1:
            state["last"] = ticket
        case 2 | 3:
            state.setdefault("trail", []).append(ticket)
        case 4:
            state.pop("last", None)


class States:
    def __init__(self):
        self.due = {}
        self.given = {}  # by ticket, the state at each of its starts
        self._running = {}  # tickets, by call id

    def started(self, call_id, ticket):
        self._running[call_id] = ticket
        self.given.setdefault(ticket, []).append(self.due)

    def returned(self, call_id):
        if ticket := self._running.pop(call_id, None):
            before = self.given[ticket][-1]
            touch(after := deepcopy(before), ticket)
            kept = {k: v for k, v in self.due.items() if k in after or k not in before}
            self.due = kept | {k: v for k, v in after.items() if v != before.get(k)}
