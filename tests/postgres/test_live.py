"""Deltas between the users of one database."""

from contextlib import ExitStack

import pytest

from tests.live.kit import Following
from treadle import Engine


class TestOnOneDatabase(Following):
    @pytest.fixture
    def engines(self, url):
        with ExitStack() as stack:
            yield lambda agent, **options: (
                stack.enter_context(Engine(agent, url, **options)),
                stack.enter_context(Engine(agent, url)),
            )
