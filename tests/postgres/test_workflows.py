import pytest

from tests.cli.orchard import harvest
from tests.postgres.conftest import working
from tests.server.conftest import TOKEN, site_of
from tests.server.workflows import Workflows
from treadle import Engine
from treadle_tools.server import create_app


@pytest.mark.slow
class TestPostgres(Workflows):
    @pytest.fixture
    async def orchard(self, url):
        async with Engine(harvest, url) as engine, working(url, harvest):
            app = create_app(engine, token={"finance": TOKEN}, a2a=False, shutdown_seconds=0)
            async with site_of(app) as site:
                yield site
