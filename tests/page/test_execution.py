from pathlib import Path

import anyio
import pytest

from benchmarks.page import long_execution
from tests.page import support_team
from tests.page.conftest import go, press, refresh
from tests.server.conftest import until
from treadle import Limits

pytestmark = pytest.mark.anyio

TICKET = f"/execution?id={support_team.TICKET}"


@pytest.fixture
async def team(store_path):
    with support_team.make_engine(store_path) as engine:
        await support_team.open_ticket(engine)
        yield engine


@pytest.mark.slow
async def test_replaying_shows_what_the_log_says_and_live_follows(visit, expect, team):
    execution = team.store.load(support_team.TICKET)
    page = await visit(TICKET, served=team)
    lanes = page.locator(".lane .name")
    await expect(lanes).to_have_text(["support", "orders", "billing", "shipping"])
    await expect(page.locator(".usage tbody th bdi")).to_have_text(["large-model", "small-model"])
    slider = page.get_by_role("slider")

    for seq in (1, 20, len(execution.events) - 1):
        then = execution.at(seq)
        await slider.fill(str(seq))
        await expect(page.locator(".execution")).to_have_attribute("data-seq", str(seq))
        statuses = "pills => pills.map(pill => pill.dataset.state)"
        shown = await page.locator(".board .pill:visible").evaluate_all(statuses)
        assert shown == [task.status for task in (then.board.tasks if then.board else ())]
        assert await page.locator(".figures dd").nth(1).text_content() == f"{then.usage.total:,}"
        assert await page.locator(".message").count() == len(then.threads["__main__"].messages)
    await expect(page.locator(".card:visible")).to_contain_text("refund")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    await slider.press("ArrowLeft")
    await page.wait_for_url(f"**at={seq - 1}")
    await page.reload()
    await expect(slider).to_have_value(str(seq - 1))
    await slider.press("End")
    await press(page, "Approve")
    await expect(lanes.last).to_have_text("writer")
    await expect(page.get_by_text("4 of 4 done")).to_be_visible()
    await lanes.nth(2).click()
    await expect(page.locator(".message").last).to_contain_text("The second charge is refunded.")

    await press(page, "View")
    await expect(page.locator(".preview")).to_contain_text("ch_72,148.00")
    async with page.expect_download() as started:
        await press(page, "Download")
    download = await started.value
    assert download.suggested_filename == "charges.csv"
    assert Path(await download.path()).read_text() == execution.artifacts[0].data


async def test_listing_topping_up_resuming_and_cancelling(visit, expect, engine, till):
    await engine.run("hello", id="done")
    await engine.run("outage", id="down")
    await engine.run("refund", id="poor", limits=Limits(max_generations=0))
    page = await visit("/executions")
    await expect(page.locator(".rows code")).to_have_text(["poor", "down", "done"])
    await page.get_by_role("link", name="Failed").click()
    await expect(page.get_by_text("No execution matches")).to_be_visible()
    await page.get_by_label("State").get_by_role("link", name="Needs input").click()
    await expect(page.locator(".rows code")).to_have_text(["poor", "down"])

    await page.get_by_role("link", name="outage").click()
    till.provider_is_up = True
    await press(page, "Resume")
    await expect(page.locator(".title .pill")).to_have_text("Completed")

    await page.go_back()
    await page.get_by_role("link", name="poor").click()
    await press(page, "Top up")
    await page.keyboard.type("5")
    await refresh(page)
    await page.keyboard.press("Enter")
    await expect(page.locator(".card")).to_contain_text("refund")
    assert engine.store.load("poor").limits == Limits(max_generations=5)

    await press(page, "Cancel…")
    await press(page, "Cancel for good")
    await expect(page.locator(".title .pill")).to_have_text("Cancelled")
    await expect(page.locator(".card")).to_contain_text("Cancelled before anyone decided")

    engine.store.delete("poor")
    await refresh(page)
    await expect(page.get_by_text("There is no execution 'poor'")).to_be_visible()


@pytest.mark.slow
async def test_a_phone_in_the_dark_needs_no_sideways_scrolling(visit, expect, team, engine):
    await engine.run("refund " + "x" * 300, id="y" * 200)
    size = {"width": 320, "height": 640}
    page = await visit(served=team, viewport=size, has_touch=True, color_scheme="dark")
    for route, last in [("/", ".card"), ("/executions", ".rows"), (TICKET, ".limits")]:
        await page.evaluate("route => { location.hash = route }", route)
        await expect(page.locator(last).last).to_be_visible()
        assert await page.evaluate("() => document.documentElement.scrollWidth") <= size["width"]
    await expect(page.locator("html")).to_have_css("background-color", "rgb(18, 19, 23)")
    await press(page, "Switch between light and dark")
    await expect(page.locator("html")).to_have_css("background-color", "rgb(246, 245, 242)")


@pytest.mark.slow
async def test_ten_thousand_events_stay_a_small_page(visit, expect, store_path):
    execution = await long_execution(store_path)
    assert len(execution.events) > 10_000
    page = await visit("/execution?id=long")
    await expect(page.get_by_text("Threads 1\u201310 of 26")).to_be_visible()
    await press(page, "Later threads")
    await page.locator(".lane").last.click()
    await press(page, "172 earlier")
    await expect(page.get_by_role("button", name="30 later")).to_be_visible()
    assert await page.locator("*").count() < 1000

    asked, is_released = [], anyio.Event()

    async def hold(route):
        asked.append(route.request.url.partition("at=")[2].partition("&")[0])
        await is_released.wait()
        await route.continue_()

    await page.route("**/moment?*", hold)
    await page.get_by_role("slider").fill("9000")
    await until(lambda: asked)
    await page.get_by_role("slider").evaluate(
        """slider => { for (let at = 8990; at >= 5000; at -= 10) {
            slider.value = at;
            slider.dispatchEvent(new Event("input"));
        } }"""
    )
    await expect(page.locator(".caption")).to_contain_text("Event 5,000 of")
    is_released.set()
    tokens = f"{execution.at(5000).usage.total:,}"
    await expect(page.locator(".figures dd").nth(1)).to_have_text(tokens)
    assert asked == ["9000", "5000"]


@pytest.mark.slow
async def test_a_message_is_marked_until_the_agent_has_read_it(visit, expect, engine):
    await engine.run("refund", id="t")
    await engine.send("t", "<b>Thanks</b>")
    page = await visit("/execution?id=t")
    unread = page.locator(".message[data-unread]")
    await expect(unread).to_contain_text("<b>Thanks</b>The agent has not read this yet.")
    await press(page, "Approve")
    await expect(unread).to_have_count(0)
    await expect(page.locator(".message[data-role=user]").last).to_have_text("Input<b>Thanks</b>")


@pytest.mark.slow
async def test_a_task_that_nothing_takes_up_says_what_to_start(visit, expect, engine, store_path):
    await engine.submit("hello", id="t", session_id="s")
    page = await visit("/execution?id=t", served=store_path)
    note = page.get_by_text("Nothing has taken this up yet")
    await expect(note).to_be_visible()
    await go(page, "/talk?session=s")
    await expect(page.locator(".exchange").locator(note)).to_be_visible()
    await engine.resume("t")
    await expect(note).to_be_hidden()
