"""axe-core finds no serious or critical fault in any view of the page, in either theme."""

import pytest

from tests.page.busy_day import Books, app_of, fill_inbox, make_shop
from tests.page.conftest import assert_accessible, go, press

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def engine(store_path):
    with make_shop(store_path, Books()) as engine:
        yield engine


@pytest.mark.parametrize("width", [1280, 375])
async def test_every_view_is_accessible(visit, expect, engine, width):
    await fill_inbox(engine, 6)
    await engine.run("Refund 7\u202e", id="odd", agent="billing")
    await engine.run("Greet Ada", id="halted", agent="billing")
    await engine.rehearse("t2", save_as="rehearsal")
    page = await visit(app=app_of(engine), token=None, viewport={"width": width, "height": 800})
    card = page.locator(".card").nth

    async def check(selector, address=None):
        if address:
            await go(page, address)
        await expect(page.locator(selector).first).to_be_visible()
        await assert_accessible(page)

    await page.get_by_label("Token").fill("wrong")
    await press(page, "Sign in")
    await check(".notice.error")
    await page.get_by_label("Token").fill("maria")
    await press(page, "Sign in")
    await expect(page.locator(".card .kind")).to_contain_text(["Approval", "Question", "In doubt"])
    await check(".unseen")

    await press(page, "Filters")
    await press(card(0), "Edit")
    await card(0).get_by_label("amount").fill("$80")
    await press(card(0), "Approve with these")
    await press(card(1), "Reject")
    await press(card(2), "Approve")
    await press(card(4), "It went through")
    await press(card(5), "Reject")
    await page.keyboard.type("Too late.")
    await press(card(5), "Reject the call")
    await check("[data-outcome=CallRejected]")

    await check(".rows", "/executions")
    await check(".bulk .primary", "/executions?halt=error")
    await press(page, "Resume all…")
    await check("dialog")
    await check(".execution .card", "/execution?id=t1")
    await check(".execution .message", "/execution?id=t2")
    await check(".verdict", "/compare?id=rehearsal")
    await check(".composer", "/talk")
