"""How unreliable one run's store, models, tools and clocks are."""

from treadle import MAIN_THREAD_ID

FAULTS = ("error before", "error after", "crash before", "crash after")


class Faults:
    def __init__(self, world, fault_at):
        self._world, self._fault_at, rng = world, fault_at, world.rng
        self.slowest_store = rng.choice((0.001, 0.03, 0.15))
        self._store_rate = rng.choice((0, 0.03, 0.1))
        self._meddling_rate = rng.choice((0, 0.05, 0.2))
        self._doubt_rate = 0.5 if world.theme in ("forks", "saves") else 0.13
        self._skew = rng.choice((0.3, 5, 3600) if world.theme == "pauses" else (0, 0.3, 5, 3600))

    def of_next_append(self):
        counts = self._world.counts
        counts["append"] += 1
        if self._fault_at and self._fault_at[0] == counts["append"]:
            return self._fault_at[1]
        if self._happens(self._store_rate):
            return self._world.rng.choice(FAULTS + FAULTS[:2])
        return None

    def read_fails(self):
        return self._happens(self._store_rate / 2)

    def model_fails(self, thread_id):
        is_common = self._world.theme == "stops" and thread_id != MAIN_THREAD_ID
        return self._happens(0.4 if is_common else 0.06)

    def request_is_refused(self):
        return self._happens(0.25)

    def reply_is_lost(self):
        if self._world.theme == "policies":  # few calls get enough approvers before the calm
            return self._world.rng.random() < 0.4
        return self._happens(self._doubt_rate)

    def somebody_meddles(self):
        return self._happens(self._meddling_rate)

    def clock_offset(self):
        return self._world.rng.uniform(-self._skew, self._skew)

    def _happens(self, rate):
        return self._world.is_stormy and self._world.rng.random() < rate
