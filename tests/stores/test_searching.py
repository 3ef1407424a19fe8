from functools import partial

import pytest

from tests.live.test_following import OwnStore
from tests.stores import conftest
from tests.stores.searching import Searching
from treadle import TaskExecutionError, open_store
from treadle.testing.conformance.searches import SearchTests


class TestSQLite(Searching):
    @pytest.fixture
    def location(self, path):
        return path

    @pytest.fixture
    def sql(self, path):
        return partial(conftest.sql, path)


class TestAStoreOfOnesOwn(SearchTests):
    shared = False

    def connect(self):
        return OwnStore()


@pytest.mark.parametrize(
    ("filters", "says"),
    [
        ({"q": 7}, "q must be text"),
        ({"q": "x" * 501}, "at most 500 characters"),
        ({"q": " ".join("abcdefghijklmnopqrstu")}, "20 words"),
        ({"tool": ""}, "tool must be a name"),
        ({"agent_id": "a\0"}, "agent_id must be a name"),
        ({"since": "today"}, "since"),
        ({"until": float("nan")}, "until"),
        ({"kind": "bill"}, "kind"),
        ({"decidable_by": "ann"}, "a name and a list of roles"),
        ({"decidable_by": ("ann", "finance")}, "a name and a list of roles"),
    ],
)
def test_a_wrong_filter_is_named(filters, says):
    with open_store(":memory:") as store:
        for method in (store.list, store.count, store.open_calls, store.count_calls):
            with pytest.raises(TaskExecutionError, match=says):
                method(**filters)
            with pytest.raises(TypeError, match="colour"):
                method(colour="red")
