"""What all the parts of one run share: chance, time, processes, executions and the verdict."""

import asyncio
import random
import traceback
from collections import Counter
from contextlib import contextmanager
from itertools import count

from tests.simulation.faults import Faults
from tests.simulation.followers import Audience
from tests.simulation.loop import VirtualLoop
from tests.simulation.machines import Process
from tests.simulation.teams import make_limits, make_team
from tests.simulation.themes import TALKATIVE, is_followed, theme_of
from treadle import StoreError, TaskBusyError, TaskConflictError, UnreadableLogError


class World:
    is_stormy = True
    before_append = after_commit = None  # the storm's, given (case, process) and (case, event)
    after_query = None  # likewise, given (case, process)

    def __init__(self, seed, store, fault_at):
        self.name, self.store, self.theme = f"simulated-{seed}", store, theme_of(seed)
        self.talkativeness = TALKATIVE.get(self.theme, 0.05)
        self.rng = rng = random.Random(seed)
        self.followers_rng = random.Random(f"followers {seed}") if is_followed(seed) else None
        self.loop = VirtualLoop(rng)
        self.loop.set_exception_handler(lambda _, found: self.require(False, "error", str(found)))
        self.violations, self.counts, self.story = [], Counter(), []
        self.team, self.limits = make_team(rng, self.theme), make_limits(rng)
        self.faults = Faults(self, fault_at)
        self.numbers = count(1)  # of generations
        self.cases = {}  # by address
        self.grants = []  # the approvals that people have asked to remember
        self.stored = []  # the cases, in the order in which they reached the store
        self.tasks = []  # all that the calm must wait for
        self.audience = Audience(self)
        self._led_to = {}
        self.processes, self._by_name = [], {}

    def require(self, holds, invariant, detail):
        """Violations are noted and not raised: the engine would take one for a tool's error."""
        if not holds:
            self.violations.append((invariant, detail() if callable(detail) else detail))
            self.note("VIOLATION", self.violations[-1])

    def note(self, what, detail=""):
        self.counts[what] += 1
        self.story.append((self.loop.now, what, detail))

    def led_to(self, event, seen):
        """A workflow's function has seen these values, and then asked for the steps of `event`."""
        key = event.time, event.steps[0].id  # two clocks that skip to one deadline read alike
        self.counts["await replayed"] += key in self._led_to
        first = self._led_to.setdefault(key, seen)
        self.require(seen == first, "values", lambda: f"a replay gave {seen}, and not {first}")

    async def take_a_while(self):
        if (luck := self.rng.random()) > 0.25:  # the rest never yield, which is a path of its own
            await asyncio.sleep(self.rng.choice((0, 0.05, 0.2 * luck, 0.9 * luck**4)))

    def process(self, name=None):
        """By default either of two. One that has died or is stopping is replaced."""
        if name is None:
            name = self.rng.randrange(2) if self.is_stormy else 0
        process = self._by_name.get(name)
        if process is None or process.is_dead or process.stop.is_set():
            process = self._by_name[name] = Process(self)
            self.processes.append(process)
        return process

    def spawn(self, process, work):
        """Run `work()` in a task of `process`."""

        async def run():
            with process.acting(), self.expecting_refusals(process):
                return await work()

        self.tasks.append(task := self.loop.create_task(run()))
        return task

    @contextmanager
    def expecting_refusals(self, process):
        """Swallow the errors that a caller is told to expect. Any other is a violation."""
        try:
            yield
        except (TaskBusyError, TaskConflictError, StoreError) as error:
            self.note(f"refused: {type(error).__name__}", str(error))
            damaged = isinstance(error.__cause__, UnreadableLogError)
            simulated = process and (process.faults_at or not isinstance(error, StoreError))
            self.require(simulated and not damaged, "error", traceback.format_exc)
        except Exception:  # noqa: BLE001
            self.require(process and process.is_dead, "error", traceback.format_exc)

    def clear_away(self):
        self.is_stormy = False
        for process in self.processes:
            process.crash()
        self.loop.give_up_at += self.loop.now
        if left := [task for task in self.loop.tasks if task.cancel()]:
            self.loop.run_until_complete(asyncio.wait(left, timeout=60))
        self.loop.close()
        for id in self.store.heads(list(self.cases)):
            self.store.delete(self.cases[id].address)
