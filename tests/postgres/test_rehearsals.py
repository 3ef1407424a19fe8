import pytest

from tests.replay.stored import StoredRehearsals


class TestPostgres(StoredRehearsals):
    @pytest.fixture
    def location(self, url):
        return url
