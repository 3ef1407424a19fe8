from datetime import datetime, time
from decimal import Decimal
from enum import Enum

import anyio
import pytest

from tests.page.conftest import assert_accessible, press
from tests.page.front_desk import Clerk, make_desk
from tests.server.conftest import TOKEN
from tests.server.people import app_of, office_of
from treadle import Agent, Engine, Flow, ModelError, Reply, Retry, Verdict, check, workflow
from treadle.testing import ScriptedModel
from treadle_tools.server import TaskDefinition
from treadle_tools.server.viewing.talk import agents

pytestmark = pytest.mark.anyio
slow = pytest.mark.slow


@pytest.fixture
async def clerk():
    return Clerk()


@pytest.fixture
def refunded():
    return []


@pytest.fixture
def engine(store_path, clerk, refunded):
    with make_desk(store_path, clerk, refunded) as engine:
        yield engine


def box(page):
    return page.get_by_role("textbox", name="Message")


async def write(page, text, button="Send"):
    await page.locator(".composer textarea:not([readonly])").fill(text)
    await press(page, button)


async def begin(page, text):
    await write(page, text)
    await page.locator(".exchange").wait_for()


def replies(page):
    return page.locator(".entry[data-role=agent]:not(.draft) .body > :not(.who)")


async def lose_the_next_reply(page, pattern):
    async def lose(route):
        await route.fetch()
        await route.abort()

    await page.route(pattern, lose, times=1)


async def test_a_conversation_streams_remembers_and_outlives_a_reload(visit, expect, clerk):
    page = await visit("/talk")
    await page.get_by_role("radio", name="sales").check()
    await begin(page, "Slowly")
    await expect(page.locator(".draft")).to_have_text("salesHalf <b>of")
    await box(page).fill("A draft")
    await page.reload()
    await expect(page.locator(".draft")).to_have_text("salesHalf <b>of")
    clerk.go_on.set()
    await expect(replies(page)).to_have_text(["Half <b>of it, and the rest."])
    await expect(page.locator(".draft")).to_have_count(0)
    await box(page).press("Enter")
    await expect(replies(page).last).to_have_text("Heard Slowly | A draft")
    await expect(page.locator(".who")).to_have_text(["sales", "sales"])
    await expect(page.locator(".recent [aria-current]")).to_contain_text("Slowly")


@slow
async def test_calls_are_approved_and_answered_in_place(visit, expect, refunded):
    page = await visit("/talk")
    await box(page).wait_for()
    await assert_accessible(page)
    await begin(page, "Refund it")
    await expect(page.locator(".card")).to_contain_text("refund")
    await assert_accessible(page)
    await press(page, "Approve")
    await expect(replies(page).locator("strong")).to_have_text("1042")
    assert refunded == ["1042"]
    await write(page, "Ask")
    question = page.locator(".card[data-kind=question]")
    await question.get_by_role("textbox").fill("blue")
    await question.get_by_role("textbox").press("Control+Enter")
    await expect(replies(page).last).to_have_text("You said blue")
    await assert_accessible(page)


@slow
async def test_a_message_steers_interrupts_or_stops_the_turn(visit, expect, engine, refunded):
    page = await visit("/talk")
    await begin(page, "Refund it")
    await page.locator(".card").wait_for()
    await write(page, "Yes")
    await expect(page.locator(".entry").last).to_have_text("YesNot read yet")
    await write(page, "Slowly", "Interrupt")
    await expect(page.locator(".card")).to_contain_text("Dropped for a new message")
    await expect(page.locator(".draft")).to_contain_text("Half")
    await write(page, "Leave it", "Interrupt")
    await expect(replies(page)).to_have_text(["Heard Refund it | Yes | Slowly | Leave it"])
    await expect(page.locator(".draft")).to_have_count(0)
    assert (len(await engine.list()), refunded) == (1, [])

    await write(page, "Slowly")
    await press(page, "Stop")
    await expect(page.locator(".stopped")).to_contain_text("Cancelled")
    await write(page, "Again")
    await expect(replies(page).last).to_contain_text("Again")


@slow
async def test_a_double_click_or_a_lost_reply_counts_once(visit, expect, engine, clerk):
    page = await visit("/talk")
    await lose_the_next_reply(page, "**/tasks?deltas*")
    await write(page, "One")
    await expect(page.locator(".composer .notice")).to_contain_text("safe to send this again")
    await page.reload()
    await press(page, "Send", click_count=2)
    await expect(replies(page)).to_have_text(["Heard One"])

    # The turn that the lost request began is open by now, and must not be sent its own input.
    await lose_the_next_reply(page, "**/tasks?deltas*")
    await write(page, "Slowly")
    await expect(page.locator(".draft")).to_be_visible()
    await press(page, "Send")
    await expect(box(page)).to_have_value("")

    # The turn that took the lost message has ended by now, and no other must begin.
    await lose_the_next_reply(page, "**/messages*")
    await write(page, "Two")
    await expect(page.locator(".composer .notice")).to_contain_text("safe to send this again")
    clerk.go_on.set()
    await expect(replies(page).last).to_have_text("Heard One | Slowly | Two")
    await press(page, "Send")
    await expect(box(page)).to_have_value("")
    assert [row.input for row in await engine.list()] == ["Slowly", "One"]


@slow
async def test_files_are_attached_and_a_refused_one_loses_nothing(visit, expect):
    page = await visit("/talk")

    async def attach(name, data):
        file = {"name": name, "mimeType": "application/vnd.ms-excel", "buffer": data}
        await page.locator("input[type=file]").set_input_files(file)

    await attach("large.txt", b"x" * 3_000_000)
    await write(page, "Read")
    await expect(page.locator(".composer .notice")).to_contain_text("--max-body-bytes")
    await press(page, "Remove large.txt")
    await attach("orders.csv", b"id\n7\n")
    await press(page, "Send")
    await expect(replies(page)).to_have_text(["Heard Read | orders.csv as text/csv"])
    await expect(page.locator("[data-role=user]")).to_contain_text("Attached: orders.csv")


@slow
async def test_a_task_opens_as_an_execution(visit, expect):
    page = await visit("/talk")
    await write(page, "Once", "Run as a task")
    await expect(page.locator(".execution")).to_contain_text("Heard Once")


@slow
async def test_a_workflow_starts_from_a_form_of_its_parameters(visit, expect, engine):
    page = await visit("/talk")
    await page.get_by_role("radio", name="restock").check()
    await page.get_by_label("count").fill("9007199254740993")
    await page.get_by_label("price").fill("$80")
    await page.get_by_label("shelves").fill('["top"]')
    await press(page, "Start")
    problems = ["This is required.", "This is required.", "Enter a number such as 80.50."]
    await expect(page.locator(".problem:not(:empty)")).to_have_text(problems)
    await assert_accessible(page)
    await page.get_by_label("sku").fill("007")
    await page.get_by_label("by", exact=True).fill("2030-01-31")
    await page.get_by_label("price").fill("")
    await page.get_by_label("is_gift").select_option("Yes")
    await page.get_by_label("sku").press("Enter")
    await expect(page.locator(".parameters .notice")).to_contain_text("shelves")
    await page.get_by_label("shelves").fill("[1, 2]")
    await press(page, "Start", click_count=2)
    answer = "9007199254740993 of 007 by 31 January at 9.5, slow, True, [1, 2]"
    await expect(replies(page)).to_have_text([answer])
    await expect(box(page)).to_be_hidden()
    assert len(await engine.list()) == 1


@slow
async def test_many_tabs_hold_one_stream_between_them(visit, expect, browser, clerk):
    page = await visit("/talk")
    await begin(page, "Slowly")
    context, streams = await browser.new_context(), []
    context.on("request", lambda sent: "/stream" in sent.url and streams.append(sent))
    tabs = [await context.new_page() for _ in range(7)]
    for tab in tabs:
        await tab.goto(page.url.partition("#")[0] + f"#token={TOKEN}")
        await tab.goto(page.url)
        await expect(tab.locator(".working")).to_be_visible()
    assert len(streams) == 1
    await tabs[0].close()
    await expect(tabs[1].locator(".draft")).to_contain_text("Half")
    clerk.go_on.set()
    await expect(replies(tabs[-1])).to_contain_text(["the rest"])
    await context.close()


@slow
async def test_a_server_with_no_agents_says_so(visit, expect, store_path):
    page = await visit("/talk", served=store_path)
    await expect(page.locator(".empty")).to_contain_text("This server has no agents")


@slow
async def test_talking_keeps_to_tenants_and_permissions(visit, expect, engine):
    page = await visit("/talk", app=app_of(engine), token="clerk")
    await begin(page, "North")
    (task,) = await engine.list()
    assert (task.tenant, task.metadata) == ("north", {"started_in": "page"})
    await box(page).fill("A draft")

    async def become(who, route):
        await page.evaluate("who => { location.hash = `token=${who}` }", who)
        await expect(page.locator("#holder")).to_have_text(who)
        await page.evaluate("route => { location.hash = route }", route)

    await become("rival", f"/talk?session={task.session_id}")
    await expect(page.locator(".empty")).to_contain_text("cannot be shown")
    await expect(page.locator(".recent li")).to_have_count(0)
    await become("no-submit", "/talk")
    await expect(page.locator(".empty")).to_contain_text("needs the permission submit")
    await page.get_by_role("link", name="North").click()
    await expect(replies(page)).to_have_text(["Heard North"])
    await expect(box(page)).to_have_count(0)
    await become("operator", "/talk")
    await page.get_by_role("link", name="North").click()
    await page.locator(".exchange").wait_for()
    await expect(box(page)).to_have_value("")
    await write(page, "More")
    await expect(replies(page).last).to_have_text("Heard North | More")


@slow
async def test_a_halt_says_why_and_where_to_lift_it(visit, expect, store_path):
    def fail(request):
        raise ModelError("No key is set.")

    with Engine(Agent("a", ScriptedModel(fail), retry=Retry(attempts=1)), store_path) as engine:
        page = await visit("/talk", served=engine)
        await begin(page, "Hi")
        await expect(page.locator(".stopped")).to_contain_text("No key is set.")
        await expect(page.get_by_role("link", name="Open the execution")).to_be_visible()


async def test_a_turn_leaves_out_what_a_check_has_not_let_through(store_path):
    @check("answer")
    def discreet(answer):
        return Verdict.halt("Too frank.")

    agent = Agent("a", ScriptedModel([Reply("The secret.")]), checks=[discreet])
    with Engine(agent, store_path) as engine, anyio.fail_after(30):
        async with office_of(app_of(engine)) as office:
            await office.settled("clerk", TaskDefinition("Tell", "t"))
            answer = await office.call("clerk", "GET", "/page/tasks/t/turn")
            again = await office.call("clerk", "GET", f"{answer.url}?head={answer.json()['head']}")
    assert [each["withheld"] for each in answer.json()["messages"]] == [False, True]
    assert "secret" not in answer.text
    assert again.json() is None


def test_a_workflows_form_reads_a_schema_as_a_card_does():
    class Size(Enum):
        SMALL = "small"

    @workflow
    async def order(flow: Flow, size: Size | None, price: Decimal, at: time, on: datetime) -> None:
        """Order."""

    assert [(p.kind, p.choices, p.is_nullable) for p in agents.of(order).parameters] == [
        ("choice", ['"small"'], True),
        ("decimal", [], False),
        ("time", [], False),
        ("date-time", [], False),
    ]
