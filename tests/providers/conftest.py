import os

import pytest

from tests.providers.mock import APIS, MockProvider
from treadle.models.connecting import connections
from treadle.models.connecting.providers import PREFIXES

VARIABLES = (*(f"{prefix.upper()}_" for prefix in PREFIXES), "GOOGLE_", "CLOUD_ML_", "AWS_")


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in list(os.environ):
        if name.startswith(VARIABLES):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def speedups(monkeypatch):
    """With TREADLE_TEST_SPEEDUPS, requests travel as in `treadle serve --speedups`."""
    if os.environ.get("TREADLE_TEST_SPEEDUPS"):
        from treadle_tools.server.speedups import pool_options

        monkeypatch.setattr(connections, "pool_options", pool_options)


@pytest.fixture
def anyio_backend():
    """Most of these tests do not depend on the loop. Those that do ask for trio too."""
    return "asyncio"


@pytest.fixture
def provider():
    with MockProvider() as provider:
        yield provider


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "stream"])
def stream(request):
    return request.param
