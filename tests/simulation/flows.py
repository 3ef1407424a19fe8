"""Generates workflows, whose code is a matter of chance and yet the same at every replay.

A run takes its name from the moment at which it began, and its steps from its name. It makes each
ticket from its name and its place, so a step that runs twice shows as a ticket that does.
"""

import random
from contextlib import contextmanager
from zlib import crc32

from tests.simulation.loop import PROCESS
from tests.simulation.machines import DRIVE
from tests.simulation.mail import SIGNALS, TIMEOUTS
from tests.simulation.scribbles import scribble
from tests.simulation.tools import QUOTE, TOOLS
from treadle import Flow, StepError, workflow

_TOOLS = (*TOOLS.values(), QUOTE, QUOTE, QUOTE)
_UNJUDGED = (TOOLS["watch"], TOOLS["photo"])


class Script:
    """One call of a workflow's function. `seen` is all that the engine has given it."""

    def __init__(self, flow, arguments, delegates=()):
        self._flow, self._delegates, self._world = flow, delegates, PROCESS.get().world
        # Two threads' times can round to one microsecond, so the name has the place in the log too.
        self._name = f"w{flow.now():%M%S%f}{flow._log._log.started.seq}"
        self._rng = random.Random(self._name)
        self._seen = repr((arguments, flow.context))
        self._drive = DRIVE.get(None)  # verify replays too, outside any drive
        scribble(flow.context)

    async def play(self, most, may_fail):
        """Gives a digest of what it saw, for `verify` to compare."""
        for place in range(self._rng.randint(1, most)):
            patched = self._rng.random() < 0.2 and self._flow.patched(f"patch {place % 2}")
            self._seen += repr((patched, self._flow.now()))
            try:
                with self._witnessed():
                    value = await self._await(f"{self._name}-{place}")
            except StepError as error:
                self._world.counts[f"step raised: {error.kind}"] += 1
                if self._rng.random() < 0.2 and may_fail:
                    raise
                value = error
            self._seen += repr(_plain(value))
            scribble(value)
        return crc32(self._seen.encode())

    @contextmanager
    def _witnessed(self):
        """Whatever led to an await that is logged must lead there again, in any process or fork."""
        run = self._flow._log
        place = run._matched
        try:
            yield
        finally:
            if run._matched > place:
                self._world.led_to(run._log.awaits[place].event, self._seen)

    async def _await(self, prefix):
        flow, rng, luck = self._flow, self._rng, self._rng.random()
        if luck < 0.2:
            return await flow.first(*[self._wait() for _ in range(rng.randint(2, 3))])
        tickets = [f"{prefix}.{n}" for n in range(1 if luck < 0.65 else rng.randint(2, 3))]
        steps = [self._step(ticket) for ticket in tickets]
        if len(steps) == 1:
            values = [await steps[0]]
        else:
            values = await flow.gather(*steps, return_exceptions=luck < 0.8)
        for ticket, step, value in zip(tickets, steps, values, strict=True):
            if self._drive and step._kind == "call" and step._target not in _UNJUDGED:
                self._judge(ticket, value)
        return values

    def _judge(self, ticket, value):
        is_error = isinstance(value, StepError)
        case = self._drive.case  # a fork may replay before it is stored, and known to its witness
        if case.ledger.log and not (is_error and value.kind == "unreadable"):
            text = str(getattr(value, "text", value))
            case.witness.judge_result(ticket, text, is_error)

    def _step(self, ticket):
        flow, rng, luck = self._flow, self._rng, self._rng.random()
        if luck < 0.25:
            return self._wait()
        if luck > 0.45 or not self._delegates:
            return flow.call(rng.choice(_TOOLS), ticket, rng.randrange(200))
        if (name := rng.choice(self._delegates)) == errand.name:
            return flow.ask(errand, ticket, rng.randrange(200))
        return flow.ask(name, "Do your part.")

    def _wait(self):
        if self._rng.random() < 0.3:
            return self._flow.sleep(self._rng.choice(TIMEOUTS))
        timeout = self._rng.choice((None, *TIMEOUTS))
        return self._flow.receive(self._rng.choice(SIGNALS), timeout=timeout)


def _plain(value):
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return (vars(value), str(value)) if isinstance(value, StepError) else value


@workflow(tools=[*TOOLS.values(), QUOTE], approval=True)
async def errand(flow: Flow, ticket: str, amount: int) -> str:
    """A gated workflow, for agents to have as a tool and for workflows to ask."""
    return f"{await Script(flow, (ticket, amount)).play(2, may_fail=True)} said {ticket}"


async def _job(flow: Flow, task: str) -> str:
    is_entry = task.startswith("Do job")
    script = Script(flow, task, ("agent0", errand.name) if is_entry else (errand.name,))
    return str(await script.play(5 if is_entry else 2, may_fail=not is_entry))


# An entry, a delegate or a member of a board.
JOB = workflow(name="job", tools=[*TOOLS.values(), QUOTE], delegates=["agent0", errand])(_job)
