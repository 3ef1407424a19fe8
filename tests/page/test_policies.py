import pytest

from tests.page.conftest import press, refresh
from tests.page.test_views import outcome_of
from tests.server.people import app_of, make_bank
from treadle_tools.server.viewing import cards

pytestmark = pytest.mark.anyio


@pytest.fixture
def bank(tmp_path):
    with make_bank(tmp_path / "bank.db", []) as engine:
        yield engine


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
    assert page.url.endswith("id=t&tenant=north")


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
