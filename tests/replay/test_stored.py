import pytest

from tests.replay.stored import StoredRehearsals


class TestSQLite(StoredRehearsals):
    @pytest.fixture
    def location(self, tmp_path):
        return tmp_path / "runs.db"
