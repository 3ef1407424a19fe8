"""Finding one call or execution among many, and keeping one's place."""

import re
from datetime import date, timedelta

import pytest

from tests.page.busy_day import Books, app_of, fill_inbox, make_shop
from tests.page.conftest import go, press, refresh
from tests.server.conftest import until
from treadle_tools.server.viewing import cards

pytestmark = pytest.mark.anyio
slow = pytest.mark.slow

PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def books():
    return Books()


@pytest.fixture
def engine(store_path, books):
    with make_shop(store_path, books) as engine:
        yield engine


@pytest.fixture
def busy(visit, engine):
    async def busy(count, route="/", token="maria", **options):
        await fill_inbox(engine, count)
        return await visit(route, app=app_of(engine), token=token, **options)

    return busy


def tasks_shown(page):
    return page.locator(".card .for bdo")


def named(*numbers):
    return [f"t{n}" for n in numbers]


async def test_the_inbox_is_searched_and_filtered_and_its_address_says_how(busy, expect):
    page = await busy(12)
    total = page.locator(".total")
    await expect(total).to_have_text("12 calls, oldest first")
    await page.keyboard.press("/")
    await page.keyboard.type("ШЕВЧЕНКО")
    await expect(tasks_shown(page)).to_have_text(named(3, 9))
    await press(page, "Filters")
    await page.get_by_label("Kind of call").select_option("In doubt")
    await expect(total).to_have_text("1 call matches, oldest first")
    await expect(page.locator("#count")).to_have_text("12")

    await page.reload()
    await expect(tasks_shown(page)).to_have_text(named(9))
    await expect(page.get_by_role("searchbox")).to_have_value("ШЕВЧЕНКО")
    await press(page, "Remove the filter Kind of call: In doubt")
    await expect(tasks_shown(page)).to_have_text(named(3, 9))
    await page.get_by_role("searchbox").fill("nobody")
    await press(page, "Clear the filters")
    await expect(total).to_have_text("12 calls, oldest first")
    assert page.url.endswith("#/")


@slow
@pytest.mark.parametrize("view", ["", "executions"])
async def test_each_filter_narrows_both_lists(busy, expect, engine, view):
    await engine.run("Refund 5", id="far", agent="billing", tenant="north", session_id="s")
    page = await busy(6, token="support")
    tomorrow = date.today() + timedelta(days=1)
    for query, count in {
        "q=WEISS+invoice": 1,
        "agent=returns": 2,
        "tool=refund": 4,
        "kind=question": 1,
        "halt=outcome_unknown": 1,
        f"from={tomorrow + timedelta(days=1)}": 0,
        f"from=2020-01-01&to={tomorrow}": 7,
        "to=2020-01-01": 0,
        "tenant=north": 1,
        "session=s": 1,
        "mine=true": 6,  # a payment needs the role finance
        "kind=nonsense&from=soon&state=lost": 7,
    }.items():
        await go(page, f"/{view}?{query}")
        await expect(page.locator(".total"), query).to_have_text(re.compile(f"^{count} "))
        await expect(page.locator(".card, .rows a"), query).to_have_count(count)


@slow
async def test_back_returns_to_the_same_place_with_the_draft(busy, expect):
    page = await busy(60)
    await press(page, "Show more (10 left)")
    card = page.locator(".card").nth(55)
    await press(card, "Reject")
    await page.keyboard.type("Ask for the photos")
    link = card.get_by_role("link")
    await link.focus()
    top = (await card.bounding_box())["y"]
    await link.press("Enter")
    await expect(page.locator(".execution").get_by_label("Reason")).to_have_value(
        "Ask for the photos"
    )
    await page.get_by_label("Reason").fill("Ask for the photos first")
    await page.go_back()
    await expect(link).to_be_focused()
    await expect(card.get_by_label("Reason")).to_have_value("Ask for the photos first")
    assert (await card.bounding_box())["y"] == top


@slow
async def test_keys_move_between_cards_but_not_while_typing(busy, expect):
    page = await busy(4)
    card = page.locator(".card").nth
    await expect(card(3)).to_be_attached()
    for key, n in [("j", 0), ("j", 1), ("k", 0), ("k", 0), ("j", 1), ("j", 2), ("j", 3)]:
        await page.keyboard.press(key)
        await expect(card(n)).to_be_focused()
    await card(3).get_by_label("Your answer").press_sequentially("ok/j")
    await expect(card(3).get_by_label("Your answer")).to_have_value("ok/j")
    await page.keyboard.press("Escape")
    await page.keyboard.press("k")
    await expect(card(2)).to_be_focused()


@slow
async def test_the_halts_that_match_are_resumed_together(visit, expect, engine, books):
    inputs = {"a": "Greet Ada", "b": "Greet Ada again", "c": "Greet Sam", "d": "Garble Ada"}
    for id, text in {**inputs, "e": "Refund Ada"}.items():
        await engine.run(text, id=id, agent="billing")
    books.provider_is_up = True
    page = await visit("/executions?q=ada", app=app_of(engine), token="maria")
    await press(page, "Stopped by an error")
    await expect(page.locator(".total")).to_contain_text("3 executions match")
    await press(page, "Resume all…")
    await expect(page.get_by_role("dialog")).to_contain_text("Resume 2 executions?")
    await press(page, "Not now")
    await page.get_by_role("link", name="Needs input", exact=True).click()
    await expect(page.locator(".total")).to_contain_text("2 executions match")
    await press(page, "Resume all…")
    await expect(page.get_by_role("dialog")).to_contain_text("Resume 2 executions?")
    await press(page, "Resume them")
    await expect(page.get_by_text("Resumed 2 executions.")).to_be_visible()
    await until(lambda: all(engine.store.summary(id).finished for id in "ab"))
    halts = [engine.store.summary(id).halt_reason for id in "abcde"]
    assert halts == ["completed", "completed", "error", "error", "approval_required"]

    await go(page, "token=auditor")
    await go(page, "/executions?halt=error")
    await expect(page.locator(".rows a")).to_have_count(2)
    await expect(page.locator(".bulk")).to_have_count(0)


@slow
async def test_on_a_phone_focus_is_never_dropped_and_nothing_overflows(busy, expect, engine):
    page = await busy(5, **PHONE)
    card = page.locator(".card").nth

    async def tap(scope, name, then):
        await scope.get_by_role("button", name=name, exact=True).tap()
        await expect(then).to_be_visible()
        assert await page.evaluate("() => document.activeElement !== document.body"), name
        assert await page.evaluate("() => document.documentElement.scrollWidth") == 375, name

    await tap(card(0), "Edit", card(0).get_by_label("amount"))
    await tap(card(0), "Back", card(0).get_by_text("Always allow"))
    await tap(card(0), "Approve", card(0).get_by_text("Approved by maria"))
    await tap(card(1), "Approve", card(1).get_by_text("You have approved it"))
    await tap(card(2), "Reject", card(2).get_by_label("Reason"))
    (call,) = cards.waiting(engine.store.load("t2"))
    await engine.approve("t2", call.call_id, by="omar")
    await refresh(page)
    await expect(card(2).locator("footer")).to_be_focused()
    await tap(page, "Clear decided", card(0).get_by_text("You have approved it"))
    await tap(page, "Filters", page.get_by_label("Halt"))
    await page.get_by_label("Agent").fill("nobody")
    await tap(page, "Clear the filters", card(0))


@slow
async def test_a_page_of_cards_takes_two_requests_for_its_briefings(busy, expect):
    page = await busy(50)
    await expect(page.locator(".card .asked")).to_have_count(50)
    await expect(page.locator(".card").last).to_contain_text("Send money by bank transfer.")
    urls = await page.evaluate("() => performance.getEntriesByType('resource').map(e => e.name)")
    assert sum("briefing" in url for url in urls) == 2
