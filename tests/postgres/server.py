"""A PostgreSQL and a PgBouncer of our own, in temporary folders, for tests and benchmarks."""

import glob
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

MISSING = "PostgreSQL is not installed: there is no initdb on PATH or in /usr/lib/postgresql."
# Neither program runs as root.
_IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
_USER = {"user": 65534, "group": 65534, "extra_groups": []} if _IS_ROOT else {}
_PGBOUNCER_SETTINGS = """
[databases]
* = host=127.0.0.1 port={upstream}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def find_programs():
    """The folder that has initdb and postgres, or None."""
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True)
    for initdb in filter(None, [*debian, shutil.which("initdb")]):
        if ((folder := Path(initdb).resolve().parent) / "postgres").exists():
            return folder
    return None


class Postgres:
    """Runs while it is entered. Unless `durable`, it does not flush, which only tests allow."""

    def __init__(self, *, durable=False):
        self._programs, self._durable = find_programs(), durable
        self.password = secrets.token_hex(12)
        self._names = (f"db{number}" for number in itertools.count())
        self._process = None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="treadle-postgres-"))
        self._holder = socket.socket()
        try:
            self.port = _reserve_port(self._holder)
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.stop()
        self._holder.close()
        shutil.rmtree(self._folder)

    def _create(self):
        (self._folder / "password").write_text(self.password)
        _hand_over(self._folder)
        options = "-D data -U treadle --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        command = [self._programs / "initdb", *options.split()]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, **_USER)
        if done.returncode:
            raise RuntimeError(f"initdb failed: {done.stderr.decode()}")

    def start(self):
        """Returns once the server itself says that it listens."""
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": self._durable,
        }
        command = [self._programs / "postgres", "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                command, cwd=self._folder, stdout=log, stderr=log, **_USER
            )
        give_up = time.monotonic() + 120
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > give_up:
                raise RuntimeError(f"PostgreSQL did not start: {self.log[-2000:]}")
            time.sleep(0.02)

    def _is_ready(self):
        with suppress(FileNotFoundError):
            words = (self._folder / "data" / "postmaster.pid").read_text().split()
            return words[:1] == [str(self._process.pid)] and words[-1] == "ready"

    def stop(self):
        """As in a crash: no checkpoint, and no goodbye to clients."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def url(self, database):
        return f"postgresql://treadle:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        """The URL of an empty one."""
        name = next(self._names)
        query(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.url(name)


@contextmanager
def pgbouncer(postgres):
    """Gives the port of one in transaction mode, which passes its few sessions round in turn."""
    with (
        tempfile.TemporaryDirectory(prefix="treadle-pgbouncer-") as name,
        socket.socket() as holder,
    ):
        folder, port = Path(name), _reserve_port(holder)
        (folder / "users").write_text(f'"treadle" "{postgres.password}"\n')
        (folder / "ini").write_text(_PGBOUNCER_SETTINGS.format(upstream=postgres.port, port=port))
        _hand_over(folder)
        with (folder / "log").open("w") as log:
            process = subprocess.Popen([find_pgbouncer(), "ini"], cwd=folder, stderr=log, **_USER)
        try:
            give_up = time.monotonic() + 60
            while "process up" not in (said := (folder / "log").read_text()):
                if process.poll() is not None or time.monotonic() > give_up:
                    raise RuntimeError(f"PgBouncer did not start: {said}")
                time.sleep(0.02)
            yield port
        finally:
            process.kill()
            process.wait()


def _reserve_port(holder):
    """On Linux a bound socket that does not listen keeps the port ours through restarts."""
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform != "linux":
        holder.close()
    return port


def _hand_over(folder):
    if _USER:
        for path in (folder, *folder.iterdir()):
            os.chown(path, _USER["user"], _USER["group"])


def query(url, sql, values=None):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET treadle.version = 99")  # or the store would take us for too old
        cursor = connection.execute(sql, values)
        return cursor.fetchall() if cursor.description else []
