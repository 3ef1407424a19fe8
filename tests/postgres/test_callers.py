import pytest

from tests.server.people import app_of, make_bank, office_of
from treadle_tools.server import TaskDefinition

pytestmark = pytest.mark.anyio


async def test_tenants_decide_list_and_erase_apart_over_http(store, url):
    paid = []
    async with make_bank(url, paid) as bank, office_of(app_of(bank, drive=True)) as office:
        for who in ("rival", "clerk"):
            task = TaskDefinition("pay", "t", "s", metadata={"team": "eu"})
            (call,) = (await office.settled(who, task)).waiting
        for who in ("controller", "treasurer"):
            await office.dialer(who).approve("t", call.call_id)
        items = [item async for item in office.dialer("clerk").stream("t")]
        assert items[-1].is_last and paid == [("north", 9000)]

        assert (await office.call("rival", "DELETE", "/sessions/s")).status_code == 409
        assert (await office.call("clerk", "DELETE", "/sessions/s")).status_code == 204
        (left,) = (await office.dialer("operator").approvals(metadata={"team": "eu"})).items
        assert (left.tenant, left.approved_by) == ("south", [])
    assert [row.tenant for row in store.list()] == ["south"]
