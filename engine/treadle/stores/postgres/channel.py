"""Passes live output between the processes that share a database, through NOTIFY.

Each process that follows listens on a channel of its own, so it hears only what it asked for.
"""

from __future__ import annotations

import base64
import os
from collections.abc import Callable
from contextlib import suppress

from treadle.stores.channel import LEASE_SECONDS, Channel
from treadle.stores.postgres.database import Database
from treadle.stores.postgres.listener import Listener

_PART = 7900  # a payload must be under 8,000 bytes
_ANNOUNCE = """
    WITH lapsed AS (
        DELETE FROM treadle_followers WHERE channel IN (
            SELECT channel FROM treadle_followers WHERE lapses_at < now() AND channel <> %(channel)s
            FOR UPDATE SKIP LOCKED))
    INSERT INTO treadle_followers
    VALUES (%(channel)s, %(ids)s, now() + make_interval(secs => %(lease)s))
    ON CONFLICT (channel) DO UPDATE SET ids = excluded.ids, lapses_at = excluded.lapses_at"""
_WITHDRAW = "DELETE FROM treadle_followers WHERE channel = %(channel)s"
_FOLLOWERS = "SELECT channel, to_json(ids) FROM treadle_followers WHERE lapses_at > now()"
# The notices of one statement arrive together and in order, with no others between them.
_NOTIFY = "SELECT count(pg_notify(%s, part)) FROM unnest(%b::text[]) part"


class NotifyChannel(Channel):
    """One end. The table `treadle_followers` says what each follows."""

    def __init__(self, database: Database) -> None:
        self._database, self._name = database, f"treadle_{os.urandom(8).hex()}"
        self._listener: Listener | None = None

    def listen(self, hear: Callable[[bytes], None]) -> bool:
        parts: list[str] = []

        def hear_part(payload: str) -> None:
            """A part is its number, the number of the last part, and a stretch of base64."""
            with suppress(ValueError):
                number, last, data = payload.split(" ")
                parts[int(number) :] = [data]
                if number == last:
                    hear(base64.b64decode("".join(parts)))

        self._listener = Listener(self._database, self._name, hear_part)
        return not self._listener.is_pooled

    def announce(self, ids: list[str]) -> None:
        values = {"channel": self._name, "ids": ids, "lease": LEASE_SECONDS}
        self._database.run(_ANNOUNCE if ids else _WITHDRAW, values, patient=False)

    def followers(self) -> dict[str, list[str]]:
        rows = self._database.run(_FOLLOWERS, patient=False)
        return {channel: ids for channel, ids in rows if channel != self._name}

    def send(self, address: str, message: bytes) -> None:
        text = base64.b64encode(message).decode()
        starts = range(0, len(text), _PART)
        parts = [f"{n} {len(starts) - 1} {text[at : at + _PART]}" for n, at in enumerate(starts)]
        self._database.run(_NOTIFY, (address, parts), patient=False)

    def close(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.stop()
            self.announce([])
