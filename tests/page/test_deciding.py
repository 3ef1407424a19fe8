"""A card tells all that a decision needs, sends what was typed, and says truly what came of it."""

import json
import re
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Literal

import anyio
import pytest
from msgspec import Meta

from tests.page.busy_day import Books, app_of, make_shop
from tests.page.conftest import go, press, refresh
from tests.page.test_talk import lose_the_next_reply
from tests.server.conftest import until
from tests.server.test_command import serving
from treadle import Agent, Engine, Reply, ToolRequest, attach, tool
from treadle.testing import ScriptedModel
from treadle_tools.server.viewing import cards

pytestmark = pytest.mark.anyio
slow = pytest.mark.slow

LATE = "Your decision came later, and changed nothing."


@pytest.fixture
def books():
    return Books()


@pytest.fixture
def engine(store_path, books):
    with make_shop(store_path, books) as engine:
        yield engine


@pytest.fixture
def inbox(visit, engine):
    async def inbox(*inputs, token="maria", **options):
        for n, text in enumerate(inputs):
            await engine.run(text, id=f"t{n}", agent="billing")
        return await visit(app=app_of(engine), token=token, **options)

    return inbox


def said(card):
    return card.get_by_role("status").first


async def result_of(engine, id):
    await until(lambda: engine.store.summary(id).finished)
    return engine.store.load(id).result


async def test_a_card_shows_the_whole_picture(inbox, expect, engine):
    request = "Pay invoice 88. " + "It was delivered. " * 40 + "But only half of it."
    task = await engine.run([request, attach(b"a,b", name="bill.csv")], agent="billing")
    await engine.approve(task.id, cards.waiting(task)[0].call_id, by="omar", roles=["finance"])
    card = (await inbox("Wire 7")).locator(".card").nth

    await expect(card(0).locator(".purpose")).to_have_text("Pay a supplier's invoice.")
    await expect(card(0).get_by_text("In euros.")).to_be_visible()
    await expect(card(0).locator(".terms")).to_have_text(
        "Payments to suppliers need a second look. Needs 2 people with the role finance. "
        "Approved so far by omar."
    )
    await press(card(0), "Show the whole request")
    await expect(card(0).locator(".asked")).to_contain_text(request)
    await expect(card(0).locator(".asked")).to_contain_text("With 1 file: bill.csv")
    await expect(card(0).locator("footer button")).to_have_text(["Approve", "Edit", "Reject"])
    await expect(card(1).locator(".purpose")).to_have_text("Send money by bank transfer.")
    await expect(card(1).get_by_text("In US cents.")).to_be_visible()


@slow
async def test_a_card_offers_only_what_its_reader_may_do(inbox, expect):
    page = await inbox("Refund 7", "Pay 8", token="support")
    await expect(page.locator(".why-not")).to_have_text(
        ["You can only read this. It needs the role “finance”."]
    )
    await go(page, "token=auditor")
    await expect(page.locator(".why-not")).to_contain_text(["permission “decide”"] * 2)
    await expect(page.locator(".card footer button")).to_have_count(0)


@slow
async def test_enter_in_a_field_of_one_line_adds_nothing_to_it(inbox, expect, engine, books):
    page = await inbox("Refund 7")
    await press(page, "Edit")
    await page.get_by_label("order").fill("A-8")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("amount")).to_be_focused()
    await press(page, "Approve with these")
    await expect(page.locator(".arguments dd").first).to_have_text('A-8 was "7"')
    await result_of(engine, "t0")
    assert books.refunds == [("A-8", 120, "2027-01-08", "card")]


@slow
async def test_a_result_reaches_the_agent_as_it_was_typed(inbox, expect, engine):
    page = await inbox("Wire 1", "Wire 2")
    for n, typed in enumerate(["12E45", "4471.10"]):
        card = page.locator(".card").nth(n)
        await press(card, "It went through")
        await page.keyboard.type(typed)
        await press(card, "Record the result")
        await expect(card.locator(".recorded .value")).to_have_text(typed)
        assert await result_of(engine, f"t{n}") == typed


@slow
async def test_an_approval_sent_again_after_a_lost_reply_is_approved(inbox, expect, engine, books):
    page = await inbox("Refund 7")
    card = page.locator(".card")
    await expect(card).to_be_visible()
    await page.route("**/page/inbox*", lambda route: route.abort())  # or it would find out itself
    await lose_the_next_reply(page, "**/approve*")
    await press(card, "Approve")
    await expect(said(card)).to_contain_text("It is safe to send it again.")
    await result_of(engine, "t0")
    await press(card, "Approve")
    await expect(said(card)).to_have_text("Approved by maria.")
    assert len(books.refunds) == 1


@slow
async def test_a_card_finds_out_by_itself_that_a_lost_approval_was_saved(inbox, expect):
    page = await inbox("Refund 7")
    await lose_the_next_reply(page, "**/approve*")
    await press(page, "Approve")
    await expect(said(page.locator(".card"))).to_have_text("Approved by maria.")


@slow
async def test_of_two_tabs_that_reject_with_one_token_the_loser_is_told(
    inbox, browser, expect, engine
):
    first = await inbox("Refund 7")
    async with await browser.new_context() as context:
        second = await context.new_page()
        await second.goto(first.url.replace("#/", "#token=maria"))
        for page, reason in ((first, "Too much."), (second, "Wrong order.")):
            await press(page, "Reject")
            await page.keyboard.type(reason)
        await second.route("**/page/inbox*", lambda route: route.abort())  # it has not heard yet
        for page, words in ((first, "Rejected by maria."), (second, f"Rejected by maria. {LATE}")):
            await press(page, "Reject the call")
            await expect(said(page.locator(".card"))).to_have_text(words)
            await expect(page.locator(".recorded .value")).to_have_text("Too much.")
    assert (await result_of(engine, "t0")).endswith("Reason: Too much.")


@slow
async def test_a_mistyped_value_gets_plain_advice_until_it_is_mended(inbox, expect, engine, books):
    page = await inbox("Refund 7")
    await press(page, "Edit")
    number, day = "Enter a number such as 80.50.", "Enter a date such as 2026-12-31."
    for name, wrong, advice, right in [
        ("amount", "$80", number, "80"),
        ("amount", "80,50", number, "80.50"),
        ("by", "31/12/2026", day, "2026-12-31"),
        ("by", "2027-02-30", day, "2027-02-28"),
    ]:
        field = page.locator(f"[name='argument:{name}']")
        await field.fill(wrong)
        await press(page, "Approve with these")
        await expect(field).to_be_focused()
        await expect(field).to_have_accessible_description(advice)
        await field.fill(right)
        await expect(page.get_by_text(advice)).to_have_count(0)
    await page.locator("[name='argument:to']").select_option('"voucher"')
    await press(page, "Approve with these")
    await result_of(engine, "t0")
    assert books.refunds == [("7", 80.5, "2027-02-28", "voucher")]


@slow
async def test_an_edit_that_only_the_server_can_refuse_leaves_the_call_waiting(
    visit, expect, tmp_path
):
    @tool(approval=True)
    def ship(boxes: list[int]) -> str:
        """Ship boxes."""
        return "Shipped."

    model = ScriptedModel([Reply(tool_calls=[ToolRequest("ship", {"boxes": [1]})]), Reply("Done.")])
    with Engine(Agent("a", model, tools=[ship]), tmp_path / "ship.db") as engine:
        await engine.run("Ship.")
        page = await visit(served=engine)
        card = page.locator(".card")
        await press(card, "Edit")
        await card.get_by_label("boxes").fill('["all"]')
        await press(card, "Approve with these")
        await expect(said(card)).to_contain_text("The call still waits")
        await card.get_by_label("boxes").fill("[1, 2]")
        await expect(card).not_to_contain_text("The call still waits")
        await press(card, "Approve with these")
        await expect(said(card)).to_contain_text("by finance")


@slow
async def test_a_card_says_that_it_is_sending_while_the_server_hangs(inbox, expect):
    page, answers = await inbox("Refund 7"), anyio.Event()

    async def hang(route):
        await answers.wait()
        await route.continue_()

    await page.route("**/approve*", hang)
    card = page.locator(".card")
    await press(card, "Approve")
    await expect(said(card)).to_have_text(re.compile("^(Sending|Still sending)"))
    await expect(card.get_by_role("button", name="Reject")).to_be_disabled()
    answers.set()
    await expect(said(card)).to_have_text("Approved by maria.")


@slow
async def test_a_server_with_a_named_token_prints_a_way_in(tab, expect, tmp_path):
    with serving(tmp_path, "--token", "maria:s3cret") as (_, url, printed):
        assert printed == f"Open {url}/ and paste your token."
        await tab.goto(url)
        await tab.get_by_label("Token").fill(f"{url}/")
        await press(tab, "Sign in")
        await expect(tab.get_by_role("status")).to_contain_text("Paste the token itself")
        for pasted in ("maria:s3cret", f"{url}/#token=s3cret"):
            await tab.get_by_label("Token").fill(pasted)
            await press(tab, "Sign in")
            await expect(tab.locator("#holder")).to_have_text("maria")
            await press(tab, "Sign out")
        await tab.goto("about:blank")


@slow
async def test_an_approval_can_be_remembered_and_forgotten(inbox, expect, engine):
    page = await inbox("Refund 7")
    await press(page, "Always allow")
    await press(page, "Approve and remember")
    await expect(page.get_by_text("Later calls of refund are approved too.")).to_be_visible()
    await result_of(engine, "t0")
    assert [each.tool for each in engine.store.load("t0").remembered] == ["refund"]
    await press(page, "Ask again from now on")
    await expect(page.get_by_text("Later calls of refund need approval again.")).to_be_visible()
    assert not engine.store.load("t0").remembered


@slow
async def test_a_card_shows_what_somebody_else_recorded(inbox, expect, engine):
    page = await inbox("Refund 7")
    await expect(page.locator(".card")).to_be_visible()
    (call,) = cards.waiting(engine.store.load("t0"))
    await engine.reject("t0", call.call_id, "<b>Fraud</b>", by="omar")
    await refresh(page)
    await press(page, "Show what was recorded")
    await expect(page.locator(".recorded .arguments")).to_have_text("Reason<b>Fraud</b>")


async def test_each_argument_gets_the_field_that_its_type_needs():
    @tool(approval=True)
    def book(
        seats: Annotated[int, Meta(ge=1, le=9)],
        price: Decimal,
        day: date,
        at: time,
        cabin: Literal["first", "coach"],
        note: str | None,
        legs: list[str],
    ) -> str:
        """Book a flight."""

    given = {"seats": 2, "price": "9.10", "day": "2027-01-08", "at": "09:30:00"}
    given |= {"cabin": "first", "note": None, "legs": []}
    model = ScriptedModel([Reply(tool_calls=[ToolRequest("book", given)])])
    (card,) = cards.waiting(await Engine(Agent("a", model, tools=[book])).run("Book."))
    seats, _, _, _, cabin, note, _ = card.arguments
    kinds = [each.field.kind for each in card.arguments]
    assert kinds == ["integer", "decimal", "date", "time", "text", "text", "json"]
    assert seats.field.bounds == {"minimum": 1, "maximum": 9}
    assert sorted(map(json.loads, cabin.choices)) == ["coach", "first"]
    assert (note.field.is_optional, seats.field.is_optional) == (True, False)


@pytest.mark.parametrize(
    "schema",
    [
        None,
        {"properties": []},
        {"properties": {"x": True}},
        {"properties": {"x": {"$ref": "#/nowhere"}}},
        {"properties": {"x": {"anyOf": [7, {"type": ["a"]}], "description": 3}}},
    ],
)
def test_a_schema_that_says_nothing_usable_leaves_a_plain_field(schema):
    (argument,) = cards.arguments({"x": 1}, schema)
    assert (argument.field.kind, argument.description, argument.choices) == ("json", None, None)
