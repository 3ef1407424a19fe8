import pytest

from tests.core.conftest import bank, hold, on_disk, path, store  # noqa: F401
from treadle.testing import Clock


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the few tests that depend on the loop ask for both


@pytest.fixture
def clock():
    with Clock() as clock:
        yield clock
