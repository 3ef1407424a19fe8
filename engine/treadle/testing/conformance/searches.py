"""Executions and waiting calls are found by their text and by filters, and are counted."""

from __future__ import annotations

from typing import Any
from unittest import SkipTest

from treadle.agents.agent import Agent
from treadle.agents.functions.tools import tool
from treadle.execution.data.addresses import NO_TENANT
from treadle.execution.messages import ToolRequest
from treadle.execution.policies import Approval
from treadle.execution.requests import Reply
from treadle.execution.task_execution import TaskExecution
from treadle.runtime.engine import Engine
from treadle.testing.conformance.harness import Harness, ids
from treadle.testing.scripted import ScriptedModel


class SearchTests(Harness):
    def _asked(self, id: str, input: str, **fields: Any) -> None:
        self.store.save(TaskExecution.from_task(input, id=id, **fields))

    def _refund(
        self, id: str, to: object, policy: Approval | None = None, agent: str = "billing"
    ) -> TaskExecution:
        """It waits for the approval of one call."""

        @tool(approval=policy or True)
        def refund(to: Any) -> str:
            """Waits for approval."""
            return "refunded"

        model = ScriptedModel([Reply(tool_calls=[ToolRequest("refund", {"to": to})])])
        ran = Engine(Agent(agent, model, tools=[refund])).run_sync("Money back!", id=id)
        self.store.save(execution := TaskExecution.from_events(ran.events))
        return execution

    def _tasks(self, **filters: Any) -> list[str]:
        found = ids(self.store.list(oldest_first=True, **filters))
        assert self.store.count(**filters) == len(found)
        return found

    def _calls(self, **filters: Any) -> list[str]:
        found = [call.execution_id for call in self.store.open_calls(**filters)]
        assert self.store.count_calls(**filters) == len(found)
        return found

    def test_words_are_found_in_any_case_and_script(self) -> None:
        inputs = {
            "latin": "Refund Zoë in the Hauptstraße",
            "greek": "Επιστροφή ΟΔΥΣΣΕΑΣ",
            "cyrillic": "Вернуть деньги Ольге",
            "turkish": "İZMİR Iğdır",  # noqa: RUF001
            "chinese": "请给王小明退款",
            "korean": "김철수에게 환불",
            "strokes": "Søren Łukasz O\u2019Neil",
            "arabic": "مُحَمَّد",
            "long": f"{'Nothing yet. ' * 100}At last: Zanzibar",
        }
        for id, input in inputs.items():
            self._asked(id, input)
        wanted = {
            "HAUPTSTRASSE zoe": ["latin"],
            "οδυσσεας": ["greek"],
            "ОЛЬГЕ": ["cyrillic"],
            "izmir IĞDIR": ["turkish"],
            "小明": ["chinese"],
            "철수": ["korean"],
            "\u200esoren LUKASZ o'neil": ["strokes"],
            "محمد": ["arabic"],
            "zanzib": ["long"],
            "cyrillic": ["cyrillic"],
            "refund ольге": [],
            " ": list(inputs),
        }
        assert {q: self._tasks(q=q) for q in wanted} == wanted

    def test_no_character_of_a_search_has_a_meaning(self) -> None:
        odd = ["100%", "a_b", "o'neil", '"x"', "c:\\d", "{}", "%s", "?", "*", "...", "n\0l"]
        for number, word in enumerate(odd):
            self._asked(f"t{number}", f"Say {word}")
        self._asked("other", "Say 1000 axb x")
        assert [self._tasks(q=word) for word in odd] == [[f"t{n}"] for n in range(len(odd))]

    def test_a_call_is_found_by_its_arguments_while_it_waits(self) -> None:
        first = self._refund("a", {"name": "Åsa", "orders": [4471], "amounts": [80.5, 120]})
        self._refund("b", "Bo")
        assert self._calls(q="ASA 4471 money") == self._tasks(q="ASA 4471 money") == ["a"]
        assert self._calls(q="80.5 80.50 120 120.00") == ["a"]
        assert self._calls(q="refund") == ["a", "b"]
        (call,) = first.tool_calls_with_pending_approvals
        assert self._calls(q=call.id) == ["a"]
        first.reject(call.id)
        self.store.save(first)
        assert self._calls(q="4471") == []

    def test_a_call_that_has_waited_goes_on_finding_its_execution(self) -> None:
        decided = self._refund("a", "Åsa", Approval(count=2))
        self._saved("b", "look")
        (call,) = decided.tool_calls_with_pending_approvals
        decided.approve(call.id, "ann", {"to": "Ölund"})
        self.store.save(decided)
        decided.reject(decided.tool_calls_with_pending_approvals[0].id)
        self.store.save(decided)
        self.store.save(decided.fork(id="fork"))
        for filters in ({"q": "asa olund money"}, {"q": call.id}, {"tool": "refund"}):
            assert (self._tasks(**filters), self._calls(**filters)) == (["a", "fork"], [])
        assert self._tasks(tool="refund", kind="approval") == self._tasks(tool="look") == []
        assert self.store.repair().rebuilt == []
        self.store.delete("a")
        self._asked("a", "Hello")
        assert self._tasks(q="olund") == self._tasks(tool="refund") == ["fork"]

    def test_a_call_that_was_in_doubt_finds_its_execution(self) -> None:
        execution = self._saved("a", "lose")
        execution.cancel()
        self.store.save(execution)
        assert (self._tasks(tool="lose"), self._tasks(kind="doubt")) == (["a"], [])

    def test_later_messages_find_the_execution_and_its_waiting_calls(self) -> None:
        execution = self._refund("a", "Ann")
        self._refund("b", "Ann")
        execution.send("It was order 4471.")
        self.store.save(execution)
        assert self._tasks(q="ann 4471") == self._calls(q="ann 4471") == ["a"]

    def test_filters_narrow_each_other(self) -> None:
        self._refund("a", "Ann", agent="büro")
        self._saved("b", "pay lose", metadata={"agent_id": "büro"})
        self._saved("c", "look")
        assert self._tasks(agent_id="büro") == self._calls(agent_id="büro") == ["a"]
        assert self._tasks(agent_id="clerk") == ["b", "c"]
        assert self._tasks(tool="pay") == self._calls(tool="pay") == ["b"]
        assert self._tasks(kind="approval") == ["a", "b"]
        assert self._tasks(kind="doubt", tool="pay") == self._calls(tool="pa") == []
        assert self._tasks(agent_id="clerk", halt_reason="completed", q="look") == ["c"]
        assert self._calls(halt_reason="approval_required", q="ann") == ["a"]
        assert self._calls(halt_reason="paused") == []

    def test_since_is_inclusive_and_until_is_not(self) -> None:
        execution = self._refund("a", "Ann")
        (call,) = execution.tool_calls_with_pending_approvals
        for find, time in ((self._tasks, execution.summary.created_at), (self._calls, call.since)):
            assert find(since=time, until=time + 1) == ["a"]
            assert find(until=time) == find(since=time + 1) == []

    def test_a_person_finds_what_they_can_decide(self) -> None:
        self._refund("any", 1)
        self._refund("role", 1, Approval("finance"))
        pair = self._refund("pair", 1, Approval(count=2, exclude=["eve"]))
        pair.approve(pair.tool_calls_with_pending_approvals[0].id, "ann")
        self.store.save(pair)
        wanted = {
            ("bob", ("sales", "finance")): ["any", "role", "pair"],
            ("bob", ()): ["any", "pair"],
            ("ann", ()): ["any"],
            ("eve", ("finance",)): ["any", "role"],
            (None, ()): ["any"],
        }
        for find in (self._calls, self._tasks):
            assert {who: find(decidable_by=who) for who in wanted} == wanted

    def test_a_search_is_paged_and_forgets_what_is_deleted(self) -> None:
        for id in "abcde":
            self._asked(id, "Hello" if id == "c" else "Oslo")
        self.store.delete("e")
        self._asked("e", "Bergen")
        first = self._other().list(q="oslo", limit=2)
        rest = self._other().list(q="oslo", limit=2, cursor=first.next_cursor)
        assert (ids(first), ids(rest), rest.next_cursor) == (["d", "b"], ["a"], None)

    def test_a_search_keeps_to_its_tenant(self) -> None:
        if not self.store.has_tenants:
            raise SkipTest("This store has no tenants.")
        self._saved("a", "pay", tenant="north")
        self._saved("a", "lose", tenant="south")
        self._saved("a", "hurry")
        for find in (self._tasks, self._calls):
            assert find(q="pay") == find(q="pay", tenant="north") == ["a"]
            assert find(q="pay", tenant="south") == find(tool="pay", tenant=NO_TENANT) == []
            assert (len(find()), len(find(tenant="south")), find(q="north")) == (3, 1, [])
