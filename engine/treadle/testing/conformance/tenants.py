"""Tenants with the same ids never meet, and a call's row shows who has approved it so far."""

from __future__ import annotations

from unittest import SkipTest

from treadle.agents.agent import Agent
from treadle.agents.functions.tools import tool
from treadle.errors import StoreError, TaskExecutionError, TaskNotFoundError
from treadle.execution.data.addresses import NO_TENANT
from treadle.execution.messages import ToolRequest
from treadle.execution.policies import Approval
from treadle.execution.requests import Reply
from treadle.runtime.engine import Engine
from treadle.testing.conformance.harness import Harness, engine, raises
from treadle.testing.scripted import ScriptedModel

_TENANTS = (None, "x", "y")


class TenantTests(Harness):
    def _one_for_each(self) -> None:
        if not self.store.has_tenants:
            raise SkipTest("This store has no tenants.")
        for tenant in _TENANTS:
            self._saved(session_id="s", metadata={"k": 1}, tenant=tenant)

    def test_a_store_without_tenants_refuses_them(self) -> None:
        if self.store.has_tenants:
            raise SkipTest("This store has tenants.")
        self._saved()
        with raises(StoreError):
            self._saved("b", tenant="x")
        with raises(StoreError):
            engine(self.store).run_sync("look", tenant="x")
        assert len(self.store.list()) == 1 and not self.store.list(tenant="x")

    def test_an_id_names_one_task_for_each_tenant(self) -> None:
        self._one_for_each()
        other = self._other()
        assert tuple(other.load("a", tenant=tenant).tenant for tenant in _TENANTS) == _TENANTS
        execution = other.load("a", tenant="x")
        execution.approve(execution.tool_calls_with_pending_approvals[0].id)
        other.save(execution)
        (wake_up,) = self.store.wake_ups()
        assert engine(self.store).resume_sync(wake_up.id).tenant == "x"
        assert [row.tenant for row in other.list(status="completed")] == ["x"]
        other.delete("a", tenant="y")
        assert [row.tenant for row in other.list()] == ["x", None]
        assert other.repair().rebuilt == []

    def test_no_text_reaches_another_tenant(self) -> None:
        self._one_for_each()
        spelled_out = str(self.store.summary("a", tenant="x").address)
        for id, tenant in (("a", "z"), (spelled_out, None), (spelled_out, "y")):
            with raises(TaskNotFoundError):
                self.store.load(id, tenant=tenant)
        for wrong in ("", " "):
            with raises(TaskExecutionError):
                self.store.list(tenant=wrong)

    def test_lists_are_of_every_tenant_unless_one_is_named(self) -> None:
        self._one_for_each()
        store = self._other()
        self._pending("b", session_id="s2", tenant="z")
        for given, found in ((None, [*_TENANTS]), ("x", ["x"]), (NO_TENANT, [None])):
            for rows in (
                store.list(tenant=given, status="halted", oldest_first=True),
                store.list(tenant=given, session_id="s", oldest_first=True),
                store.list(tenant=given, metadata={"k": 1}, first_of_session=True)[::-1],
                store.list_by_update(tenant=given, halt_reason="approval_required")[::-1],
                store.open_calls(tenant=given),
            ):
                assert [row.tenant for row in rows] == found

    def test_a_session_is_one_tenants(self) -> None:
        self._one_for_each()
        run = engine(self.store).run_sync
        first = run("look", session_id="s", history="session", tenant="z")
        second = run("look", session_id="s", history="session", tenant="z")
        assert second.active_thread.messages[1].text == first.result

    def test_an_approval_short_of_the_count_shows_in_the_calls_row(self) -> None:
        @tool(approval=Approval(count=2))
        def pay() -> None: ...

        model = ScriptedModel([Reply(tool_calls=[ToolRequest("pay"), ToolRequest("pay")])])
        execution = Engine(Agent("clerk", model, tools=[pay]), self.store).run_sync("Pay.")
        execution.approve(execution.tool_calls_with_pending_approvals[0].id, "one")
        self.store.save(execution)
        if not self.store.has_tenants:
            raise SkipTest("A store of the first release need not write a call's row twice.")
        assert [call.approved_by for call in self._other().open_calls()] == [("one",), ()]
