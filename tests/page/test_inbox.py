import pytest
from starlette.applications import Starlette

from tests.page.conftest import press, refresh
from tests.server.conftest import TOKEN, until
from treadle import Agent, Engine, OutcomeUnknown, Reply, ToolRequest, tool
from treadle import events as ev
from treadle.testing import ScriptedModel
from treadle_tools.server import create_app

pytestmark = pytest.mark.anyio

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def logged(engine, id, kind):
    return [event for event in engine.store.load(id).events if isinstance(event, kind)]


@pytest.mark.slow
async def test_signing_in_under_a_prefix(visit, expect, engine):
    await engine.run("refund", id="a/b #?%2F")
    parent = Starlette()
    create_app(engine, token={"finance": TOKEN}, shutdown_seconds=0).mount_in(parent, "/agents")
    page = await visit(app=parent, prefix="/agents", token="wrong")
    await expect(page.get_by_text("does not accept that token")).to_be_visible()
    assert "wrong" not in page.url

    await page.keyboard.type(TOKEN)
    await page.keyboard.press("Enter")
    await expect(page.locator("#holder")).to_have_text("finance")
    await page.locator(".card").get_by_role("link").click()
    await page.reload()
    await press(page, "Approve")
    await expect(page.locator(".title .pill")).to_have_text("Completed")
    assert TOKEN not in page.url

    await press(page, "Sign out")
    await expect(page.get_by_label("Token")).to_be_focused()
    assert await page.evaluate("() => sessionStorage.length") == 0


async def test_every_kind_of_decision_reaches_the_log(visit, expect, engine, till):
    inputs = ["refund", "refund", "refund", "ask_user", "wire", "wire", "wire"]
    for n, text in enumerate(inputs):
        await engine.run(text, id=str(n))
    page = await visit()
    await expect(page.locator("#count")).to_have_text("7")
    card = page.locator(".card").nth

    await card(0).get_by_role("button", name="Approve").dblclick()
    await expect(card(0).get_by_role("status")).to_have_text("Approved by finance.")

    await press(card(1), "Edit")
    await card(1).get_by_label("amount").fill("60.5")
    await press(card(1), "Approve with these")
    await expect(card(1).locator(".value")).to_have_text(["7", "60.5"])

    await card(2).get_by_role("button", name="Reject").press("Enter")
    await page.keyboard.type("Too much.")
    await page.keyboard.press("Control+Enter")

    await card(3).get_by_label("Your answer").fill("Order 7")
    await press(card(3), "Answer")
    await press(card(4), "It went through")
    await page.keyboard.type('{"ref": 9007199254740993}')
    await card(4).get_by_label("It is JSON").check()
    await press(card(4), "Record the result")
    await press(card(5), "It failed")
    await page.keyboard.type("No funds")
    await press(card(5), "Record the failure")
    await press(card(6), "Run again")
    await press(card(6), "Run the call again")

    await expect(page.locator(".card[data-outcome]")).to_have_count(7)
    await until(lambda: all(engine.store.summary(str(n)).finished for n in range(6)))
    assert sorted(till.refunds) == [("7", 60.5), ("7", 120)]
    assert [engine.store.load(str(n)).result for n in range(2, 6)] == [
        "Done: The call was rejected, and did not run. Reason: Too much.",
        "Done: Order 7",
        'Done: {"ref":9007199254740993}',
        "Done: No funds",
    ]
    assert [(e.outcome, e.by) for e in logged(engine, "6", ev.CallResolved)] == [
        ("retry", "finance")
    ]

    await until(lambda: len(logged(engine, "6", ev.CallDoubted)) == 2)
    await press(page, "Clear decided")
    await expect(page.locator(".card .kind")).to_have_text(["In doubt"])


@pytest.mark.slow
async def test_a_lost_race_says_who_won_and_moves_nothing(visit, expect, engine):
    calls = [(await engine.run("refund")).tool_calls_with_pending_approvals[0] for _ in range(4)]
    page = await visit(viewport={"width": 375, "height": 700})
    card = page.locator(".card").nth
    await expect(card(3)).to_be_visible()
    top = "() => document.querySelectorAll('.card')[3].offsetTop"
    before = await page.evaluate(top)

    async def overtake(route):
        """The other decision lands while this one is on its way."""
        first = calls[0].id in route.request.url
        call, decide = (calls[0], engine.approve) if first else (calls[1], engine.reject)
        await decide(call.execution_id, call.id, by="ops")
        await route.continue_()

    await page.route("**/approve*", overtake)
    late = "Your decision came later, and changed nothing."
    for n, verb in enumerate(["Approved", "Rejected"]):
        await press(card(n), "Approve")
        await expect(card(n).get_by_role("status")).to_have_text(f"{verb} by ops. {late}")

    execution = engine.store.load(calls[2].execution_id)
    execution.cancel()
    engine.store.save(execution)
    await refresh(page)
    await expect(card(2).get_by_role("status")).to_have_text("Cancelled before anyone decided.")
    assert await page.evaluate(top) == before


@pytest.mark.slow
async def test_an_old_card_tells_of_its_own_wait_and_not_a_later_one(visit, expect, engine):
    (call,) = (await engine.run("wire", id="t")).tool_calls_in_doubt
    page = await visit()
    card = page.locator(".card").nth
    await press(card(0), "Run again")

    await page.route("**/page/inbox*", lambda route: route.abort())  # so the card is out of date
    execution = engine.store.load("t")
    execution.resolve(call.id, retry=True, by="ops")
    engine.store.save(execution)
    await until(lambda: len(logged(engine, "t", ev.CallDoubted)) == 2)
    await press(card(0), "Run the call again")
    await expect(card(0)).to_have_attribute("data-outcome", "CallResolved")
    await expect(card(0).get_by_role("status")).to_have_text(
        "Sent to run again by ops. Your decision came later, and changed nothing."
    )
    assert [event.by for event in logged(engine, "t", ev.CallResolved)] == ["ops"]

    await page.unroute_all()
    await refresh(page)
    await expect(card(1).get_by_role("button", name="Run again")).to_be_visible()


@pytest.mark.slow
async def test_an_approval_is_settled_though_its_call_is_now_in_doubt(visit, expect, store_path):
    @tool(approval=True)
    def wire() -> str:
        """Wire money."""
        raise OutcomeUnknown("The bank did not answer.")

    model = ScriptedModel([Reply(tool_calls=[ToolRequest("wire", {})])])
    with Engine(Agent("payer", model, tools=[wire]), store_path) as engine:
        (call,) = (await engine.run("Pay.", id="t")).tool_calls_with_pending_approvals
        page = await visit(app=create_app(engine.store, token=TOKEN))
        card = page.locator(".card").nth
        await expect(card(0)).to_be_visible()
        await page.context.set_offline(True)  # so that it misses the time between the two waits
        await engine.approve("t", call.id, by="ops")
        await engine.resume("t")
        await page.context.set_offline(False)
        await refresh(page)
        await expect(card(1).locator(".kind")).to_have_text("In doubt")
        await expect(card(0).get_by_role("status")).to_have_text("Approved by ops.")


async def test_arguments_cannot_mislead_and_survive_an_edit(visit, expect, store_path):
    given = {
        "to": "p\u0430y\u200bpal\U000e0041",
        "note": "pay \u202e001\u202c\r\n",
        "hebrew": "\u05d0 1 2",
        "html": MARKUP,
        "big": 9007199254740993,
        "nested": {"k\u2060": ["\u00a0"]},
        "n": 1,
    }
    got = []

    @tool(approval=True)
    def send(to: str, note: str, hebrew: str, html: str, big: int, nested: dict, n: int) -> str:
        """Send."""
        got.append((to, note, hebrew, html, big, nested, n))
        return MARKUP

    model = ScriptedModel([Reply(MARKUP, [ToolRequest("send", given)]), Reply(MARKUP)], name=MARKUP)
    with Engine(Agent("mailer", model, tools=[send]), store_path) as engine:
        await engine.run(MARKUP, id=MARKUP)
        page = await visit(served=engine)
        await expect(page.locator(".unseen")).to_have_text(
            ["U+200B", "U+E0041", "U+202E", "U+202C U+000D", "U+2060", "U+00A0"]
        )
        assert (await page.locator(".value").all_text_contents())[3:5] == [
            MARKUP,
            str(given["big"]),
        ]
        await expect(page.get_by_text("Mixes alphabets")).to_have_count(1)
        lefts = (
            await page.locator(".value bdo")
            .nth(2)
            .evaluate(
                """node => [0, 2, 4].map(at => {
                const range = new Range();
                range.setStart(node.firstChild, at);
                range.setEnd(node.firstChild, at + 1);
                return range.getBoundingClientRect().left;
            })"""
            )
        )
        assert lefts == sorted(lefts)

        await page.locator(".card").get_by_role("link").click()
        await press(page.locator(".execution"), "Edit")
        await page.locator(".card textarea").last.fill("2")
        await press(page, "Approve with these")
        await expect(page.locator(".message").last).to_have_text(f"Agent{MARKUP}")
        assert got == [tuple({**given, "n": 2}.values())]
        assert await page.locator("main img, main b:text-is('bold')").count() == 0


@pytest.mark.slow
async def test_empty_and_offline(visit, expect, engine):
    page = await visit()
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    await engine.run("refund")
    await refresh(page)
    await expect(page.locator(".card")).to_be_visible()

    await page.context.set_offline(True)
    await press(page, "Approve")
    await expect(page.locator(".card")).to_contain_text("It is safe to send it again")
    await expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    await page.context.set_offline(False)
    await press(page, "Approve")
    await expect(page.locator(".card")).to_contain_text("Approved by finance")
    await expect(page.get_by_role("alert")).to_be_hidden()
