import pytest

from tests.page.conftest import assert_accessible, press
from tests.page.test_talk import lose_the_next_reply
from tests.server.people import app_of, office_of
from treadle import Agent, Engine, Price, Reply, ToolContext, ToolRequest, Usage, read_jsonl, tool
from treadle.testing import ScriptedModel, assert_replays

pytestmark = pytest.mark.anyio
slow = pytest.mark.slow

LOOK, NOTE = ("look_up", {"order": "7"}), ("note", {"text": "Cracked"})


def look_up(order: str) -> dict:
    """Look an order up."""
    return {"order": order, "total": 120}


def note(text: str) -> str:
    """Write a note."""
    return "Noted."


@tool(approval=True)
def refund(ctx: ToolContext[list], amount: int) -> str:
    """Refund the order."""
    ctx.deps.append(amount)
    return "Refunded."


def calling(*calls, name="large"):
    def reply(request):
        if request.turn == len(calls):
            return Reply(f"**Done.** {request.messages[-1].text}", usage=Usage(1000, 10))
        return Reply(tool_calls=[ToolRequest(*calls[request.turn])], usage=Usage(1000, 10))

    return ScriptedModel(reply, name=name)


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def engine(store_path, paid):
    model, tools = calling(LOOK, NOTE, ("refund", {"amount": 120})), [look_up, note, refund]
    agent = Agent("billing", model, instructions="Be <b>brief</b>.", tools=tools)
    prices = {"large": Price(3, 15), "small": Price(1, 5)}
    async with Engine(agent, store_path, deps=paid, prices=prices) as engine:
        execution = await engine.run("Refund order 7", id="t")
        execution.approve(execution.tool_calls_with_pending_approvals[0].id)
        await engine.resume(execution)
        yield engine


async def seq_of(engine, type):
    return next(event.seq for event in (await engine.load("t")).events if event.type == type)


async def compared(engine, id):
    async with office_of(app_of(engine, drive=False)) as office:
        return (await office.call("operator", "GET", f"/page/tasks/{id}/comparison")).json()


@pytest.mark.parametrize(
    ("calls", "verdicts", "first"),
    [
        ([LOOK, NOTE, ("refund", {"amount": 120})], ["same"] * 3, None),
        ([NOTE, LOOK, ("refund", {"amount": 120})], ["same"] * 3, None),
        ([LOOK, ("refund", {"amount": 120})], ["same", "dropped", "same"], 1),
        ([LOOK, NOTE, ("refund", {"amount": 60})], ["same", "same", "call"], 2),
        ([LOOK, NOTE, ("refund", {"amount": 120}), NOTE], [*["same"] * 3, "added"], 3),
    ],
)
async def test_a_rehearsal_is_aligned_by_call(engine, calls, verdicts, first):
    rehearsal = await engine.rehearse("t", model=calling(*calls), save_as="r")
    found = await compared(engine, "r")
    assert [row["verdict"] for row in found["rows"]] == verdicts
    assert (found["first_difference"], rehearsal.same_calls) == (first, first is None)


async def test_a_long_comparison_opens_at_its_first_difference(engine, monkeypatch):
    from treadle_tools.server.viewing.trials import comparison

    monkeypatch.setattr(comparison, "WINDOW", 2)
    monkeypatch.setattr(comparison, "_ROWS_BEFORE_THE_DIFFERENCE", 1)
    await engine.rehearse("t", model=calling(LOOK, NOTE), save_as="r")
    found = await compared(engine, "r")
    assert (found["start"], found["total"]) == (1, 3)
    assert [row["verdict"] for row in found["rows"]] == ["same", "dropped"]


async def test_what_a_fork_has_yet_to_do_is_no_difference(engine):
    fork = (await engine.load("t")).fork(await seq_of(engine, "CallCompleted"), id="f")
    await engine.save(fork)
    found = await compared(engine, "f")
    assert [row["verdict"] for row in found["rows"]] == ["same", "open", "open"]
    assert "neither a fork nor a rehearsal" in (await compared(engine, "t"))["detail"]


async def test_a_rehearsal_that_changes_nothing_says_so(visit, expect, engine):
    await engine.rehearse("t", save_as="r")
    page = await visit("/compare?id=r")
    await expect(page.locator(".verdict")).to_have_text(
        "No call differs. The answers are the same."
    )


@slow
async def test_a_rehearsal_is_labelled_and_stands_beside_its_original(visit, expect, engine):
    model = calling(LOOK, NOTE, ("refund", {"amount": 60}), name="small")
    await engine.rehearse("t", model=model, save_as="r")
    page = await visit("/executions")
    await expect(page.locator(".rows .pill")).to_have_text(["Rehearsal", "Completed"])
    await page.locator(".rows a").last.click()
    await page.locator(".relatives").get_by_role("link", name="r").click()
    await expect(page.locator(".verdict")).to_contain_text("They part at call 3")
    parting = page.locator("[data-parting] > *")
    await expect(parting).to_contain_text(["First difference", '"amount": 120', '"amount": 60'])
    await expect(page.locator("tbody tr").last.locator("td")).to_contain_text(
        ["Done. Refunded.", "No answer"]
    )
    figures = ["large", "small", "4", "3", "4,040", "3,030", "$0.0126", "$0.0032"]
    await expect(page.locator("tfoot td")).to_have_text(figures)
    await assert_accessible(page)
    await page.get_by_role("link", name="Rehearsal").click()
    await expect(page.locator(".title .pill")).to_have_text("Rehearsal")
    await expect(page.get_by_role("button", name="Test case…")).to_be_visible()
    await expect(page.get_by_role("button", name="Fork…")).to_have_count(0)


@slow
async def test_a_fork_is_made_once_and_runs_only_when_resumed(visit, expect, engine, paid):
    page = await visit(f"/execution?id=t&at={await seq_of(engine, 'ApprovalRequested')}")
    await press(page, "Fork…", click_count=2)
    await expect(page.get_by_role("dialog")).to_contain_text("runs real tools")
    await assert_accessible(page)
    await lose_the_next_reply(page, "**/fork*")
    await press(page, "Make a paused fork")
    await expect(page.get_by_role("dialog")).to_contain_text("safe to send this again")
    await press(page, "Make a paused fork", click_count=2)
    await expect(page.locator(".relatives")).to_contain_text("A fork of t after event")
    fork, _ = await engine.list()
    assert fork.halt_reason == "paused"

    waiting = (await engine.load(fork.id)).tool_calls_with_pending_approvals
    await engine.reject(fork.id, waiting[0].id, "Too much.")
    await press(page, "Resume")
    await expect(page.locator(".title .pill")).to_have_text("Completed")
    await page.get_by_role("link", name="Compare the two").click()
    parting = page.locator("[data-parting] > *")
    await expect(parting).to_contain_text(["Another result", "Refunded.", "Too much."])
    await expect(page.locator(".verdict")).to_contain_text("The answers differ.")
    await expect(page.locator("tfoot")).to_contain_text("of which 3,030 before the fork")
    assert paid == [120]


@slow
async def test_the_log_up_to_an_event_downloads_as_a_test_case(visit, engine):
    at = await seq_of(engine, "ApprovalRequested")
    page = await visit(f"/execution?id=t&at={at}")
    await press(page, "Test case…")
    async with page.expect_download() as waiting:
        await press(page.get_by_role("dialog"), "Download")
    download = await waiting.value
    path = await download.path()
    assert download.suggested_filename == f"t-{at}.jsonl"
    assert len(read_jsonl(path).execution.events) == at
    assert_replays(engine.agents, path)
    with pytest.raises(AssertionError):
        assert_replays(Agent("billing", calling(), tools=[look_up, note]), path)


@slow
async def test_a_request_is_shown_as_it_was_written(visit, expect, engine):
    page = await visit(f"/execution?id=t&at={await seq_of(engine, 'GenerationStarted')}")
    await press(page, "Request")
    parts = ["Be <b>brief</b>.", "Refund the order.", "Refund order 7"]
    await expect(page.get_by_role("dialog").locator("section")).to_contain_text(parts)
    await assert_accessible(page)


@slow
async def test_without_manage_there_is_no_request_fork_or_log(visit, expect, engine):
    execution = await engine.run("Refund order 7", id="t", tenant="north")
    at = next(event.seq for event in execution.events if event.type == "GenerationStarted")
    page = await visit(f"/execution?id=t&at={at}", app=app_of(engine), token="no-manage")
    await expect(page.locator(".event-actions button")).to_have_text(["Copy link"])
    assert "brief" not in await page.content()
