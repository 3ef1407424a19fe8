import pytest

from treadle import Store
from treadle.stores import SQLiteStore
from treadle_tools.worker import dispatcher


@pytest.fixture
def anyio_backend():
    return "asyncio"  # as a worker is


@pytest.fixture(autouse=True)
def _quick_sweeps_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dispatcher, "SWEEP_SECONDS", 0.01)
    monkeypatch.setattr(dispatcher, "RETRY_SECONDS", 0.05)


def _passed_on(name):
    return lambda self, *arguments: getattr(self._inner, name)(*arguments)


def _open(self, path):
    self._inner = SQLiteStore(path)
    self._pending = self._due = self._abandoned = None  # names that such a store may well use


# A store as a user writes one: it has the abstract methods, and no other.
OwnStore = type(
    "OwnStore",
    (Store,),
    {name: _passed_on(name) for name in Store.__abstractmethods__}
    | {"__init__": _open, "location": property(lambda self: self._inner.location)},
)
