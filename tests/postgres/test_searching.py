from functools import partial

import pytest

from tests.postgres.server import query
from tests.stores.searching import Searching


class TestPostgres(Searching):
    @pytest.fixture
    def location(self, url):
        return url

    @pytest.fixture
    def sql(self, url):
        return partial(query, url)
