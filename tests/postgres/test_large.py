"""Large values on PostgreSQL."""

import functools

import pytest

from tests.postgres.server import query
from tests.stores import large
from treadle.stores.postgres import schema as postgres_schema


class TestLargeValues(large.LargeValues):
    @pytest.fixture
    def location(self, request, postgres):
        is_new = "schema" in request.fixturenames
        return postgres.new_database() if is_new else request.getfixturevalue("url")

    @pytest.fixture
    def sql(self, location):
        return functools.partial(query, location)

    @pytest.fixture
    def schema(self):
        return postgres_schema
