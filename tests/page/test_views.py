"""The routes behind the page. These need no browser."""

import pytest

from tests.page import support_team
from tests.server.conftest import TOKEN, client_for, listening
from treadle import Agent, Engine, Reply, TaskExecution, ToolRequest, Verdict, attach, check
from treadle import events as ev
from treadle.testing import ScriptedModel
from treadle_tools.server import create_app
from treadle_tools.server.viewing import cards, moment, outcomes, timeline, transcript, words
from treadle_tools.server.viewing import routes as views
from treadle_tools.server.viewing.moment import Position

pytestmark = pytest.mark.anyio


@pytest.fixture
async def http(engine):
    async with listening(create_app(engine.store, token=TOKEN)) as url, client_for(url) as http:
        yield http


def outcome_of(execution, card):
    return outcomes.outcome(execution, card.call_id, outcomes.PageWait(card.since_ms))


async def test_every_route_needs_the_token_and_refuses_bad_input(http, engine):
    await engine.run("refund", id="t")
    for operation in views.OPERATIONS:
        url = operation.path.format(task_id="t", call_id="c")
        refused = await http.request(operation.method, url, headers={"Authorization": ""})
        assert refused.status_code == 401
    refusals = {
        "t/moment?at=0": 422,
        "t/moment?at=999": 422,
        "t/moment?start=-1": 422,
        "t/attachment?message=99": 404,
        "t/search?at=999": 422,
        "t/timeline?after=x": 422,
        "t/artifact?index=0": 404,
        "nobody/moment": 404,
        "%00/timeline": 404,
    }
    assert {url: (await http.get(f"/page/tasks/{url}")).status_code for url in refusals} == refusals
    for body, status in (({}, 422), ({"since_ms": 1}, 404)):
        assert (await http.post("/page/tasks/t/calls/c", json=body)).status_code == status


async def test_every_prefix_of_a_log_has_a_moment_and_a_timeline_that_only_grows():
    engine = support_team.make_engine(None)
    execution = await support_team.open_ticket(engine)
    fork = execution.fork()
    fork.approve(fork.tool_calls_with_pending_approvals[0].id)
    execution = await engine.resume(fork)
    whole = timeline.since(execution, 0)
    for seq in range(1, len(execution.events) + 1):
        then = execution.at(seq)
        for thread in then.threads.values():
            shown = moment.of(execution, Position(seq, thread.id))
            assert [m.text for m in shown.transcript.messages] == [m.text for m in thread.messages]
        assert timeline.since(then, 0).marks + timeline.since(execution, seq).marks == whole.marks
    opened = [seq for seq, mark in enumerate(whole.marks, 1) if mark.opens]
    assert sorted(mark.closes for mark in whole.marks if mark.closes) == opened
    assert "refund: Approved" in [mark.words for mark in whole.marks]


def test_every_kind_of_event_has_words():
    kinds = {k for k in vars(ev).values() if isinstance(k, type) and ev.Event in k.__bases__}
    decisions = {ev.CallApproved, ev.CallRejected, ev.CallResolved, ev.QuestionAnswered}
    said = {*words._PLAIN, *words._TEMPLATES, *decisions, ev.ApprovalExpired, ev.UnknownEvent}
    assert kinds - said == set()


async def test_text_that_a_check_has_not_passed_is_never_shown():
    @check("answer")
    def discreet(text):
        if text.startswith("1"):
            return Verdict.send_back("Again.")
        return Verdict.replace("Fine.")

    @check("after_tool")
    def masked(result):
        return Verdict.replace("***")

    def look() -> str:
        """Look."""
        return "0 private"

    replies = [Reply(tool_calls=[ToolRequest("look")]), Reply("1 private"), Reply("2 private")]
    agent = Agent("a", ScriptedModel(replies), tools=[look], checks=[discreet, masked])
    execution = await Engine(agent).run("Go.")
    moments = [moment.of(execution, Position(e.seq)) for e in execution.events]
    assert "private" not in repr(moments)
    threads = [execution.at(e.seq).threads["__main__"] for e in execution.events]
    assert not any(transcript.search(thread, "private").total for thread in threads)
    assert moments[-1].transcript.messages[-1].text == "Fine."


def test_a_long_message_is_cut_until_it_is_asked_for():
    execution = TaskExecution.from_task("x" * 5000)
    cut, whole = (
        moment.of(execution, Position(1, "?", start=99, whole=n)).transcript.messages[0]
        for n in (None, 0)
    )
    assert (len(cut.text), cut.is_cut, len(whole.text), whole.is_cut) == (2000, True, 5000, False)


async def test_a_wait_has_an_outcome_once_it_is_decided(engine):
    execution = await engine.run("refund", id="t")
    (card,) = cards.waiting(execution)
    assert outcome_of(execution, card) is None
    decided = await engine.reject("t", card.call_id, by="ops")
    assert outcome_of(decided, card).words == "Rejected by ops"


@pytest.mark.parametrize("input", ["refund", "wire", "ask_user"])
async def test_a_wait_that_a_fork_inherits_has_an_outcome(engine, input):
    fork = (await engine.run(input)).fork()
    (card,) = cards.waiting(fork)
    assert outcome_of(fork, card) is None
    fork.cancel()
    assert outcome_of(fork, card).words.startswith("Cancelled before")


async def test_messages_are_shown_unread_and_then_in_their_place(engine):
    execution = await engine.run("refund", id="t")
    (call,) = cards.waiting(execution)
    execution.send("x" * 3000, by="maria")
    execution.send("Never mind.", interrupt=True)
    shown = moment.of(execution, Position()).transcript
    assert [(m.index, m.is_cut) for m in shown.unread] == [(2, True), (3, False)]
    assert len(moment.of(execution, Position(whole=2)).transcript.unread[0].text) == 3000

    await engine.resume(execution)
    shown = moment.of(execution, Position()).transcript
    assert (shown.unread, shown.messages[-2].text) == ([], "Never mind.")
    marks = timeline.since(execution, 0).marks
    said = {mark.words: mark for mark in marks}
    assert said["maria sent a message"].tone == "person"
    assert said["The user interrupted with a message"].closes is None
    assert said["The agent read the next message"].tone == "person"
    dropped = said["refund was dropped for a new message"]
    assert marks[dropped.closes - 1].words == "refund waits for approval"
    assert outcome_of(execution, call).words.startswith("Dropped")


async def test_a_tools_files_are_named_unless_a_check_holds_them():
    def look() -> list:
        """Take a screenshot."""
        return ["Here.", attach(b"a,b", name="table.csv")]

    @check("after_tool")
    def hide(result):
        return Verdict.replace("Hidden.")

    model = ScriptedModel([Reply(tool_calls=[ToolRequest("look", {})]), Reply("Seen.")])
    engine = Engine(Agent("a", model, tools=[look]))
    execution = await engine.run("Look.")
    result = moment.of(execution, Position()).transcript.messages[2]
    assert (result.tool, result.text, result.attachments[0].name) == ("look", "Here.", "table.csv")
    assert "look returned, with 1 file" in [m.words for m in timeline.since(execution, 0).marks]

    checked = await engine.run("Look.", checks=[hide])
    for event in checked.events:
        assert "table.csv" not in repr(moment.of(checked, Position(event.seq)))
