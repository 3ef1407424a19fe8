import pytest

from tests.page.conftest import go, press, refresh
from tests.page.test_views import outcome_of
from tests.server.people import app_of, make_bank, office_of
from treadle import Limits
from treadle_tools.server.viewing import cards

pytestmark = pytest.mark.anyio


@pytest.fixture
def bank(tmp_path):
    with make_bank(tmp_path / "bank.db", []) as engine:
        yield engine


@pytest.mark.slow
async def test_a_card_shows_its_policy_and_waits_for_the_count(visit, expect, bank):
    task = await bank.run("pay", id="t", tenant="north", submitted_by="clerk")
    (call,) = task.tool_calls_with_pending_approvals
    page = await visit(app=app_of(bank), token="clerk")
    await expect(page.locator(".terms")).to_have_text(
        "It is a lot. Needs 2 people with the role finance, other than clerk. "
        "Nobody has approved it yet."
    )
    await expect(page.get_by_text("The policy excludes you from approving it")).to_be_visible()
    await expect(page.locator(".card footer button")).to_have_text(["Reject"])

    await page.evaluate("() => { location.hash = 'token=controller' }")
    await expect(page.locator("#holder")).to_have_text("controller")
    await press(page, "Approve")
    await expect(page.get_by_text("The call waits for more approvers")).to_be_visible()
    await expect(page.locator(".terms")).to_contain_text("Approved so far by controller.")
    await bank.approve(task.address, call.id, by="treasurer", roles=["finance"])
    await refresh(page)
    await expect(page.get_by_text("Approved by controller and treasurer")).to_be_visible()


@pytest.mark.slow
async def test_an_operator_tells_tenants_apart_and_a_link_finds_its_card(visit, expect, bank):
    for tenant in ("north", "south"):
        task = await bank.run("note", id="t", tenant=tenant)
    (call,) = task.tool_calls_with_pending_approvals
    link = f"/execution?id=t&tenant=south&call={call.id}"
    page = await visit(link, app=app_of(bank), token="operator")
    await expect(page.locator(".card footer")).to_be_focused()
    await press(page, "Approve")
    await expect(page.locator(".title .pill")).to_have_text("Completed")

    await page.locator("#nav-inbox").click()
    await expect(page.locator(".card .for")).to_have_text("Execution t, of tenant north")
    await page.locator(".card").get_by_role("link").click()
    await press(page, "Cancel…")
    await press(page, "Cancel for good")
    await expect(page.locator(".title .pill")).to_contain_text("Cancel")
    await page.wait_for_url("**id=t&tenant=north&at=*")


async def test_an_edit_ends_one_card_and_the_count_ends_the_next(bank):
    task = await bank.run("pay", id="t")
    (first,) = cards.waiting(task)
    task.approve(first.call_id, "controller", {"amount": 5}, roles=["finance"])
    (second,) = cards.waiting(task)
    task.approve(second.call_id, "treasurer", roles=["finance"])
    assert [outcome_of(task, card).words for card in (first, second)] == [
        "Edited by controller, and asked again",
        "Approved by controller and treasurer",
    ]


@pytest.mark.slow
async def test_an_execution_offers_only_what_its_reader_may_do(visit, expect, bank):
    await bank.run("note", id="poor", tenant="north", limits=Limits(max_generations=0))
    await bank.run("note", id="halted", tenant="north", limits=Limits(max_iterations=0))
    page = await visit(app=app_of(bank), token="operator")
    cancel = page.get_by_role("button", name="Cancel…")
    for who, may_manage in (("no-manage", False), ("no-submit", True)):
        await go(page, f"token={who}")
        await expect(page.locator("#holder")).to_have_text(who)
        for task, why, label in (
            ("poor", "Out of model", "Top up"),
            ("halted", "Out of steps", "Resume"),
        ):
            await go(page, f"/execution?id={task}")
            halt = page.locator(".halt")
            await expect(halt).to_contain_text(why)
            await expect(halt.get_by_role("button")).to_have_text([label] * may_manage)
            assert ("the permission “manage”" in await halt.inner_text()) != may_manage
            assert await page.get_by_label("Model calls").is_enabled() == may_manage
            assert await page.get_by_text("Save limits").is_visible() == may_manage
            assert await cancel.is_visible() != may_manage  # cancelling needs `submit`


async def test_briefings_come_together_and_keep_to_their_tenants(bank):
    for tenant in ("north", "south", None):
        await bank.run(f"note {tenant}", id="t", tenant=tenant)
    tasks = [["t", "north"], ["t", "south"], ["t", None], ["gone", None]]

    async with office_of(app_of(bank)) as office:

        async def requests(who):
            answer = await office.call(who, "POST", "/page/briefings", {"tasks": tasks})
            return [each and each["requests"][0]["text"] for each in answer.json()]

        assert await requests("operator") == ["note north", "note south", "note None", None]
        assert await requests("rival") == [None, "note south", "note south", None]
        too_many = await office.call("rival", "POST", "/page/briefings", {"tasks": tasks * 13})
        assert too_many.status_code == 422
