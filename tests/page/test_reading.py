"""What an execution's view shows: answers, messages, files, troubles and cost."""

import json

import anyio
import pytest

from tests.page import library
from tests.page.conftest import assert_accessible, press
from tests.page.support_team import model
from tests.server.conftest import until
from treadle import Agent, Engine, Limits

pytestmark = pytest.mark.anyio

VIEW = "/execution?id=t"


@pytest.fixture
async def analyst(store_path):
    async with library.analyst(store_path) as engine:
        await engine.run("Which orders are late?", id="t")
        yield engine


async def copied(page, scope, name):
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await press(scope, name)
    await scope.get_by_text("Copied").wait_for()
    return await page.evaluate("() => navigator.clipboard.readText()")


async def test_an_answer_has_a_panel_and_messages_take_their_forms(visit, expect, analyst):
    page = await visit(VIEW, served=analyst)
    answer = page.get_by_role("region", name="Answer")
    await expect(answer.get_by_role("cell")).to_have_text(["1042", "3", "1077", "12"])
    assert await copied(page, answer, "Copy the answer") == library.ANSWER
    reply = page.locator(".message").last
    await expect(reply.locator("strong")).to_have_text("1077")
    await press(reply, "Source")
    await expect(reply.locator("pre")).to_have_text(library.ANSWER)

    result = page.locator(".result").first
    await expect(result).not_to_contain_text("Parcel number 19")
    await result.locator("summary", has_text='"orders":').last.click()
    await expect(result).to_contain_text("Parcel number 19")
    assert json.loads(await copied(page, result, "Copy")) == library.ORDERS

    await page.locator(".picture").scroll_into_view_if_needed()
    await expect(page.get_by_alt_text("late.png")).to_have_js_property("naturalWidth", 480)
    await press(page, "Previous event")
    await expect(answer).to_be_hidden()


async def test_nothing_that_a_model_writes_can_pass_for_a_control(visit, expect, store_path):
    forged = (
        '<form><button class="primary">Approve</button><input type="password"></form>\n\n'
        "- [x] Approved\n\n![Approve](https://other.example/button.png)\n\n"
        "[Approve](javascript:alert(1)) [Inbox](#/) [Approve](https://other.example/)"
    )
    async with library.analyst(store_path, forged) as engine:
        await engine.run(forged, id="t")
    page = await visit(VIEW, served=store_path)
    written = page.locator(".markdown")
    await expect(written).to_contain_text(['<button class="primary">Approve</button>'] * 3)
    assert await written.locator("form, button, input, img, [style], [role]").count() == 0
    beside = "links => links.map(link => [link.host, link.nextElementSibling.textContent])"
    assert await written.locator("a").evaluate_all(beside) == [["other.example"] * 2] * 6


@pytest.mark.slow
async def test_arguments_stay_literal(visit, expect, store_path):
    asking = model("large", [("chart", {"title": "**$80** <i>"})], "Done.")
    async with Engine(Agent("a", asking, tools=[library.chart]), store_path) as engine:
        await engine.run("Draw.", id="t")
    page = await visit(VIEW, served=store_path)
    await expect(page.locator(".request")).to_contain_text('{"title": "**$80** <i>"}')


@pytest.mark.slow
async def test_a_text_artifact_given_as_bytes_can_be_viewed(visit, expect, analyst):
    page = await visit(VIEW, served=analyst)
    files = page.locator(".artifacts li")
    for index, text in enumerate(["1042,Forlì", "Call the carrier."]):
        await press(files.nth(index), "View")
        await expect(files.nth(index).locator("pre")).to_contain_text(text)
    await expect(files.last.get_by_role("button")).to_have_text(["Download"])


@pytest.mark.slow
async def test_a_cancel_warns_of_a_payment_that_was_under_way(visit, expect, store_path):
    started, release = [], anyio.Event()

    async def pay() -> str:
        """Pay."""
        started.append(True)
        await release.wait()
        return "Paid."

    payer = Agent("payer", model("large", [("pay", {})]), description="Pays.", tools=[pay])
    async with library.team(store_path, payer) as engine, anyio.create_task_group() as group:
        group.start_soon(lambda: engine.run("Pay.", id="t"))
        await until(lambda: started)
        page = await visit(VIEW, served=store_path)
        await press(page, "Cancel…")
        await press(page, "Cancel for good")
        try:
            warning = "pay was cut off, and its outcome is unknown."
            await expect(page.locator(".cut-off li")).to_have_text([f"payer: {warning}"])
            await expect(page.locator(".board .pill")).to_have_text("Cancelled")
            await expect(page.locator(".board .outcome")).to_have_text(warning)
        finally:
            release.set()


@pytest.mark.slow
async def test_top_up_brings_its_field_into_view_on_a_laptop(visit, expect, engine):
    await engine.run("refund", id="t", limits=Limits(max_generations=0))
    page = await visit(VIEW, viewport={"width": 1280, "height": 600})
    field = page.locator("input[name=max_generations]")
    await expect(field).to_have_value("0")
    await expect(field).not_to_be_in_viewport()
    await press(page, "Top up")
    await expect(field).to_be_in_viewport(ratio=1)
    await expect(field).to_be_focused()


@pytest.fixture
async def troubled(store_path):
    async with library.troubled_team(store_path) as engine:
        yield await engine.run("Find the parcel.", id="t")


@pytest.mark.slow
async def test_a_cost_without_one_models_price_is_marked_partial(visit, expect, troubled):
    page = await visit(VIEW)
    label = page.locator(".figures dt").last
    await expect(label).to_have_text("Cost (partial)")
    first = next(event for event in troubled.events if event.type == "GenerationCompleted")
    await page.get_by_role("slider").fill(str(first.seq))
    await expect(label).to_have_text("Cost")


@pytest.mark.slow
async def test_a_members_failure_is_explained_in_its_lane(visit, expect, troubled, store_path):
    page = await visit(VIEW, served=store_path)
    for name, reason in [("archivist", "The archive is closed."), ("courier", "key has expired")]:
        lane = page.locator(".lane-row", has=page.locator(".name", has_text=name))
        await expect(lane.locator(".trouble")).to_contain_text(reason)
        await press(page.locator(".board"), f"The work of {name}")
        await expect(page.locator(".thread header")).to_contain_text(name)
        await expect(page.locator(".thread .trouble")).to_contain_text(reason)
        await expect(page.locator(".thread")).not_to_contain_text("cancelled")
        await expect(page.locator(".thread")).to_be_focused()


@pytest.mark.slow
async def test_on_a_phone_lanes_name_their_tasks_and_focus_stays(visit, expect, store_path):
    walk = library.Walk(store_path)
    async with walk.engine, library.troubled_team(store_path) as engine:
        await walk.run()
        await engine.run("Find the parcel.", id="team")
    phone = {"viewport": {"width": 360, "height": 700}, "has_touch": True}
    page = await visit("/execution?id=team", served=store_path, **phone)
    for name in ("archivist", "courier"):
        await expect(page.locator(".lane").get_by_text(f"The work of {name}")).to_be_in_viewport()

    async def use(control, then):
        await control.press("Enter")
        await expect(then).to_be_visible()
        assert await page.evaluate("() => document.activeElement !== document.body")
        assert await page.evaluate("() => document.documentElement.scrollWidth") <= 360

    await use(page.locator(".lane").last, page.get_by_text("courier · "))
    await expect(page.locator(".message").first).to_be_in_viewport()
    await use(page.locator(".events button").first, page.locator(".replaying"))
    await page.evaluate("route => { location.hash = route }", VIEW)
    await use(page.get_by_role("button", name="First"), page.get_by_text("172 later"))
    await use(page.get_by_text("Show all of it"), page.locator(".thread:not(:has(.said > .link))"))
    await use(page.get_by_text("172 later"), page.get_by_text("30 earlier"))
    await use(page.get_by_text("30 earlier"), page.get_by_text("172 later"))


@pytest.mark.slow
async def test_rich_messages_and_troubles_are_accessible(visit, expect, analyst, store_path):
    async with library.troubled_team(store_path) as engine:
        await engine.run("Find the parcel.", id="team")
    page = await visit(f"{VIEW}&spacing=clock&message=3", served=store_path)
    await expect(page.locator(".answer")).to_be_visible()
    await assert_accessible(page)
    await page.evaluate("() => { location.hash = '/execution?id=team' }")
    await expect(page.locator(".board")).to_be_visible()
    await assert_accessible(page)
