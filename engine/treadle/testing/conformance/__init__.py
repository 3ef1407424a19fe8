"""The tests that every store must pass."""

from treadle.testing.conformance.decisions import DecisionTests
from treadle.testing.conformance.large import LargeValueTests
from treadle.testing.conformance.lists import ListTests
from treadle.testing.conformance.logs import LogTests
from treadle.testing.conformance.owners import OwnerTests
from treadle.testing.conformance.searches import SearchTests
from treadle.testing.conformance.tenants import TenantTests


class StoreConformance(
    LogTests, OwnerTests, DecisionTests, ListTests, SearchTests, LargeValueTests, TenantTests
):
    """Subclass it as `TestMyStore`, supply `connect` and `kill`, and run it with pytest.

    Each test must begin with an empty store, so make one in an autouse fixture. Set
    `shared = False` for a store that only one object can reach: `connect` is then called once a
    test, and `kill` never.
    """
