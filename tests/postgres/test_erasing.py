from functools import partial

import pytest

from tests.postgres.server import query
from tests.stores.erasing import Erasing


class TestPostgres(Erasing):
    @pytest.fixture
    def location(self, url):
        return url

    @pytest.fixture
    def sql(self, url):
        return partial(query, url)

    @pytest.fixture
    def stored(self, sql):
        """Every row of every table, as text."""
        tables = sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        rows = [f"SELECT t::text FROM {table} t" for (table,) in tables]
        values = "SELECT encode(data, 'escape') FROM treadle_values"
        return lambda: str(sql(" UNION ALL ".join([*rows, values])))
