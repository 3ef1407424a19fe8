"""Getting about in an execution, and staying put while it runs."""

import anyio
import pytest

from tests.page import library
from tests.page.conftest import press
from tests.server.conftest import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

VIEW = "/execution?id=t"


@pytest.fixture
async def walk(store_path):
    """It has taken 25 steps, and so has more messages than are shown at once."""
    walk = library.Walk(store_path, allowed=25)
    async with walk.engine, anyio.create_task_group() as group:
        group.start_soon(walk.run)
        await until(lambda: walk.waits_at == 25)
        yield walk
        walk.allowed = 100


@pytest.fixture
async def walked(store_path):
    walk = library.Walk(store_path)
    async with walk.engine:
        return await walk.run()


async def advance(walk, steps):
    walk.allowed += steps
    await until(lambda: walk.waits_at == walk.allowed)


def numbers(page):
    return page.locator(".gutter").evaluate_all("all => all.map(each => +each.dataset.number)")


async def open_as_a_receiver(page, address):
    await page.goto("about:blank")
    await page.goto(address)
    await page.locator(".message").first.wait_for()


async def test_a_running_thread_holds_still(visit, expect, walk, store_path):
    page = await visit(VIEW, served=store_path)
    await press(page.locator(".artifacts li").first, "View")
    await expect(page.locator(".preview pre")).to_have_text("Reached 0.")
    read = page.get_by_text("Taking step 12.")
    await read.click(click_count=3)
    place = await read.bounding_box()
    await advance(walk, 20)
    await expect(page.get_by_text("Taking step 45.")).to_be_attached()
    assert await read.bounding_box() == place
    assert await page.evaluate("() => getSelection().toString().trim()") == "Taking step 12."
    await expect(page.locator(".artifacts li")).to_have_count(3)
    await expect(page.locator(".preview pre")).to_be_visible()

    await press(page, "Follow")
    await advance(walk, 5)
    await expect(page.get_by_text("Taking step 50.")).to_be_in_viewport()
    assert len(await numbers(page)) == 30


async def test_a_click_is_not_lost_to_news_that_comes_during_it(visit, expect, walk, store_path):
    page = await visit(VIEW, served=store_path)
    event = page.locator(".events button").first
    seq = await event.get_attribute("data-key")
    await event.hover()
    await page.mouse.down()
    async with page.expect_response("**/moment?*") as news:
        await advance(walk, 5)
    await (await news.value).finished()
    await page.evaluate("() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    await page.mouse.up()
    await expect(page.locator(".execution")).to_have_attribute("data-seq", seq)


async def test_the_address_at_the_last_event_names_that_moment(visit, expect, walk, store_path):
    page = await visit(VIEW, served=store_path)
    await expect(page.get_by_text("Taking step 25.")).to_be_attached()
    await page.wait_for_url("**at=*")
    await page.evaluate("() => { const now = performance.now(); performance.now = () => now }")
    before = page.url
    await advance(walk, 5)
    head = len((await walk.engine.load("t")).events)
    await expect(page.locator(".execution")).to_have_attribute("data-seq", str(head))
    async with page.expect_response("**/timeline?*"):
        pass
    assert page.url == before  # or the browser's history would gain an entry for each event
    await page.evaluate("() => dispatchEvent(new Event('blur'))")  # as the address bar causes
    await page.wait_for_url(f"**at={head}")
    address, shown = page.url, await numbers(page)
    await advance(walk, 5)
    await page.reload()  # the sender's own tab goes on following
    await expect(page.get_by_text("Taking step 35.")).to_be_attached()

    await open_as_a_receiver(page, address)
    await expect(page.locator(".execution")).to_have_attribute("data-seq", str(head))
    assert await numbers(page) == shown


async def test_the_address_after_paging_names_those_messages(visit, expect, walk, store_path):
    page = await visit(VIEW, served=store_path)
    await press(page, "22 earlier")
    await page.wait_for_url("**from=1&*")
    address = page.url
    await advance(walk, 5)
    await open_as_a_receiver(page, address)
    assert await numbers(page) == list(range(1, 31))
    await expect(page.get_by_role("button", name="22 later")).to_be_visible()


async def test_a_link_to_a_call_that_still_waits_lets_it_be_decided(visit, expect, engine):
    execution = await engine.run("refund", id="t")
    page = await visit(f"{VIEW}&at={len(execution.events)}")
    await press(page, "Approve")
    await expect(page.locator(".answer")).to_contain_text("refunded 120")


async def test_a_long_thread_is_searched_and_jumped_through(visit, expect, walked, store_path):
    page = await visit(VIEW, served=store_path)
    search, current = page.get_by_role("searchbox"), page.locator(".message[aria-current]")
    await search.fill("needle")  # which is in a fold, in the part of a result that is cut off
    for status, index in [("1 of 2", "22"), ("2 of 2", "142"), ("1 of 2", "22")]:
        await expect(page.locator(".finder")).to_contain_text(status)
        await expect(current).to_have_attribute("data-index", index)
        await expect(current.get_by_text('"a Needle"', exact=True)).to_be_in_viewport()
        await search.press("Enter")
    await expect(current).to_have_attribute("data-index", "142")
    await search.fill("(haystack")
    await expect(page.locator(".finder")).to_contain_text("No match")

    await page.get_by_label("Go to message").fill("100")
    await page.keyboard.press("Enter")
    await expect(current).to_contain_text("Taking step 49.")
    await page.wait_for_url("**message=100&*")
    await open_as_a_receiver(page, page.url)
    await expect(current.get_by_text("Taking step 49.")).to_be_in_viewport()
    await press(page, "Last")
    await expect(current.get_by_text("Taking step 100.")).to_be_in_viewport()


async def test_the_timeline_can_be_spaced_by_the_clock(visit, expect, store_path, engine):
    execution = await engine.run("refund", id="t")
    asked = len(execution.events)
    await anyio.sleep(0.3)
    execution.approve(execution.tool_calls_with_pending_approvals[0].id)
    times = [event.time for event in (await engine.resume(execution)).events]
    page = await visit(f"{VIEW}&at={asked + 1}")
    await press(page, "By the clock")
    await page.wait_for_url("**spacing=clock*")
    await expect(page.locator(".axis span").first).to_have_text("0 ms")
    slider = page.get_by_role("slider")
    for seq in (asked + 1, asked, asked - 1):
        await expect(page.locator(".execution")).to_have_attribute("data-seq", str(seq))
        place = (float(await slider.input_value()) - 1) / (len(times) - 1)
        share = (times[seq - 1] - times[0]) / (times[-1] - times[0])
        assert place == pytest.approx(share, abs=0.01)
        await slider.press("ArrowLeft")

    for key, seq in [("Home", 1), ("ArrowRight", 2), ("Home", 1), ("End", len(times))]:
        await slider.press(key)  # the events at either end may be of one millisecond
        await expect(page.locator(".execution")).to_have_attribute("data-seq", str(seq))

    # The wait's bar now spans the time that it took.
    middle = ((times[asked - 1] + times[asked]) / 2 - times[0]) / (times[-1] - times[0])
    colour = """(canvas, at) => [...canvas.getContext("2d")
        .getImageData(8 + at * (canvas.width - 16), canvas.height / 2 - 3, 1, 1).data]"""
    assert await page.locator(".track canvas").evaluate(colour, middle) == [237, 165, 43, 255]
