"""Joins an engine's feeds to those of other processes, through its store's channel.

One thread does all that can block, so no drive and no commit ever waits for a follower. It says
which executions are followed here, looks at which are followed elsewhere, and sends those their
pieces, all in one message for each process. It runs only while something is driven or followed.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import msgspec

from treadle.runtime.live.feeds import Feeds
from treadle.runtime.live.pieces import Update
from treadle.runtime.log import logger
from treadle.stores.channel import LEASE_SECONDS, Channel

_SEND_SECONDS = 0.02  # between messages, so that each carries many pieces
_LOOK_SECONDS = 0.04  # between looks for followers, while there is output that one may want
_QUIET_LOOK_SECONDS = 0.2
_QUIET_ANNOUNCE_SECONDS = 0.2  # between announcements that nobody waits for
_FRESH_SECONDS = 0.02  # for which a drive trusts a look that found no follower of anything
_IDLE_SECONDS = 2.0  # after which the thread ends, so that an engine never closed leaves none
_CLOSE_SECONDS = 1.0
_decode = msgspec.json.Decoder(list[Update]).decode


class Relay:
    """Until `connect` has given it a channel, it serves only the engine's own followers."""

    def __init__(self) -> None:
        self.feeds = Feeds()
        self.hears_others = False
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._channel: Channel | None = None
        self._thread: threading.Thread | None = None
        self._round: Future[None] | None = None  # that somebody has asked for
        self._is_alone = self._is_listening = self._has_followers = self._must_announce = False
        self._announced: set[str] = set()
        self._announced_at = self._looked_at = 0.0

    def connect(self, channel: Channel | None) -> None:
        """The store has been opened."""
        with self._lock:
            self._channel, self._is_alone = channel, channel is None
            if self._round:
                self._start()

    def close(self) -> None:
        """Send what is left, and stop."""
        if self._pid != os.getpid():  # a forked child inherits the handlers that run at exit
            return
        with self._lock:
            self._is_alone, thread = True, self._thread
        self.feeds.changed.set()
        if thread:
            thread.join(_CLOSE_SECONDS)

    def find_followers(self) -> Future[None] | None:
        """`refresh` for a drive that begins. Where nobody follows, many drives share one look."""
        is_fresh = time.monotonic() - self._looked_at < _FRESH_SECONDS
        return None if is_fresh and not self._has_followers else self.refresh()

    def announce(self, id: str) -> Future[None] | None:
        """`refresh` for an execution that is followed here. One that is driven here can wait."""
        if id in self._announced or (self._thread and self.feeds.is_driven(id)):
            return None
        return self.refresh(announcing=True)

    def refresh(self, announcing: bool = False) -> Future[None] | None:
        """Done once this process and the others know what each follows. `None` if it is alone."""
        with self._lock:
            if self._is_alone:
                return None
            round = self._round = self._round or Future()
            self._must_announce |= announcing
            if self._channel:
                self._start()
        return round

    def _start(self) -> None:
        if self._channel and not self._thread:
            thread = threading.Thread(
                target=self._run, args=(self._channel,), name="treadle-relay", daemon=True
            )
            with suppress(RuntimeError):  # the process is at its limit of threads
                thread.start()
                self._thread = thread
        if self._thread:
            self.feeds.changed.set()
        elif round := self._round:
            self._round = None
            round.set_result(None)

    def _run(self, channel: Channel) -> None:
        atexit.register(self.close)
        while True:
            self._serve(channel)
            with _best_effort():
                channel.close()
            self._is_listening = self.hears_others = False
            self._announced = set()
            with self._lock:
                if self._is_alone or not (self._round or self.feeds):
                    atexit.unregister(self.close)
                    self._thread = None
                    return

    def _serve(self, channel: Channel) -> None:
        """Until the engine is closed, or has driven and followed nothing for a while."""
        used_at = next_announcement = time.monotonic()
        while time.monotonic() - used_at < _IDLE_SECONDS:
            self.feeds.changed.clear()
            with self._lock:
                round, self._round, is_last = self._round, None, self._is_alone
                must_announce, self._must_announce = self._must_announce, False
            if must_announce or time.monotonic() >= next_announcement:
                next_announcement = time.monotonic() + _QUIET_ANNOUNCE_SECONDS
                with _best_effort():
                    self._announce(channel)
            is_wanted = self._has_followers or self.feeds.has_output()
            pause = _LOOK_SECONDS if is_wanted else _QUIET_LOOK_SECONDS
            if round or (self.feeds.has_drives() and time.monotonic() >= self._looked_at + pause):
                with _best_effort():
                    self._look(channel)
            if round:
                round.set_result(None)
            has_sent = self._send(channel)
            if is_last:
                return
            if round or self.feeds:
                used_at = time.monotonic()
            if has_sent:
                time.sleep(_SEND_SECONDS)
            self.feeds.changed.wait(pause)

    def _announce(self, channel: Channel) -> None:
        ids, now = self.feeds.followed_here(), time.monotonic()
        if ids and not self._is_listening:
            self._is_listening = True
            self.hears_others = channel.listen(self._hear)
        is_due = ids and now - self._announced_at > LEASE_SECONDS / 4
        if self.hears_others and (is_due or ids != self._announced):
            channel.announce([*ids])
            self._announced, self._announced_at = ids, now

    def _look(self, channel: Channel) -> None:
        self._looked_at = time.monotonic()
        followers = channel.followers()
        if followers or self._has_followers:
            self.feeds.route(followers)
        self._has_followers = bool(followers)

    def _send(self, channel: Channel) -> bool:
        unsent = self.feeds.take_unsent()
        for address, updates in unsent.items():
            with _best_effort():
                channel.send(address, msgspec.json.encode(updates))
        return bool(unsent)

    def _hear(self, message: bytes) -> None:
        with _best_effort():
            self.feeds.receive(_decode(message))


@contextmanager
def _best_effort() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - deltas may be lost, and the thread must go on
        logger().debug("live output was not relayed", error=type(error).__name__)
