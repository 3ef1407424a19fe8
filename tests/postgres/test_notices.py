import psycopg
import pytest

from tests.worker import notices


@pytest.fixture
def sql(url):
    def run(statement):
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()

    with psycopg.connect(url, autocommit=True) as connection:
        yield run


class TestPostgres(notices.Notices):
    pass
