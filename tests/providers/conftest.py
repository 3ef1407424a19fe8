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
def as_served(monkeypatch):
    """With TREADLE_TEST_AS_SERVED, requests travel as they do in `treadle serve`."""
    if os.environ.get("TREADLE_TEST_AS_SERVED"):
        from treadle_tools.server.process import transport_for_models

        monkeypatch.setattr(connections, "make_transport", transport_for_models)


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
