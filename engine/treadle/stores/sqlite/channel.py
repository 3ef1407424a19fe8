"""Passes live output between the processes that share a SQLite file, through Unix sockets.

A process that follows keeps a small file beside the store, which names its socket and the ids
that it follows. The socket is in a private temporary folder: its path must be short, and a
socket among the user's files would trip up whatever copies them.
"""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from treadle.stores.channel import LEASE_SECONDS, Channel

_TIMEOUT_SECONDS = 0.25  # for a process at the other end that has frozen
_STOP = b"stop"  # closing a socket does not wake the thread that waits on it
_decode = msgspec.json.Decoder(tuple[str, list[str]]).decode


def channel_beside(path: Path | None) -> Channel | None:
    """`None` for a store in memory, and on Windows."""
    return SocketChannel(Path(f"{path}-followers")) if path and hasattr(socket, "AF_UNIX") else None


class SocketChannel(Channel):
    """One end. `folder` holds the files in which the ends say what they follow."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, folder / os.urandom(8).hex()
        self._address = ""
        self._opened = ExitStack()

    def listen(self, hear: Callable[[bytes], None]) -> bool:
        from tempfile import TemporaryDirectory

        private = self._opened.enter_context(TemporaryDirectory(prefix="treadle-"))
        server = self._opened.enter_context(socket.socket(socket.AF_UNIX))
        self._address = os.path.join(private, "socket")
        server.bind(self._address)
        server.listen()
        thread = threading.Thread(
            target=_receive, args=(server, hear), name="treadle-listener", daemon=True
        )
        thread.start()
        self._opened.callback(thread.join, _TIMEOUT_SECONDS)
        self._opened.callback(self.send, self._address, _STOP)
        self._opened.callback(self.announce, [])
        return True

    def announce(self, ids: list[str]) -> None:
        if not ids:
            self._file.unlink(missing_ok=True)
            return
        self._folder.mkdir(exist_ok=True)
        draft = self._file.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode((self._address, ids)))
        draft.replace(self._file)

    def followers(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self._folder.iterdir() if self._folder.exists() else ():
            if path.stem == self._file.name:  # this end's own file, or its draft
                continue
            with suppress(OSError, msgspec.DecodeError):  # it has just gone, or is being written
                if time.time() - path.stat().st_mtime > LEASE_SECONDS:
                    path.unlink()
                    continue
                address, ids = _decode(path.read_bytes())
                found[address] = ids
        return found

    def send(self, address: str, message: bytes) -> None:
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(_TIMEOUT_SECONDS)
            client.connect(address)
            client.sendall(message)

    def close(self) -> None:
        self._opened.close()


def _receive(server: socket.socket, hear: Callable[[bytes], None]) -> None:
    """Each connection carries one message."""
    with suppress(OSError):  # the socket has been closed
        while True:
            connection, _ = server.accept()
            connection.settimeout(_TIMEOUT_SECONDS)
            with suppress(OSError), connection, connection.makefile("rb") as file:
                if (message := file.read()) == _STOP:
                    return
                hear(message)
