"""Deltas between the users of one database."""

from contextlib import ExitStack

import pytest

from tests.core.kit import agent
from tests.live.kit import Following, followed
from tests.postgres.server import query
from treadle import Engine


class TestOnOneDatabase(Following):
    @pytest.fixture
    def engines(self, url):
        with ExitStack() as stack:
            yield lambda agent, **options: (
                stack.enter_context(Engine(agent, url, **options)),
                stack.enter_context(Engine(agent, url)),
            )


@pytest.mark.anyio
async def test_no_row_outlasts_its_follower(url):
    query(url, "INSERT INTO treadle_followers VALUES ('dead', '{t}', now() - interval '1 second')")
    async with Engine(agent("a", "Done."), url) as engine:
        assert engine.store._delta_channel().followers() == {}
        await followed(engine, engine)

    assert query(url, "SELECT * FROM treadle_followers") == []
