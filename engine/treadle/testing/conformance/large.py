"""Large values come back whole, and outlive whatever else shared them."""

from __future__ import annotations

import pickle
from typing import Any

from treadle.agents.agent import Agent
from treadle.agents.functions.context import ToolContext
from treadle.execution.changing.creation import Input
from treadle.execution.messages import Attachment, ToolRequest
from treadle.execution.requests import Reply, Request
from treadle.execution.task_execution import TaskExecution
from treadle.runtime.engine import Engine
from treadle.stores.base import Store
from treadle.stores.jsonl import to_jsonl
from treadle.testing.conformance.harness import Harness
from treadle.testing.scripted import ScriptedModel

BYTES = bytes(range(256)) * 200
TEXT = 'nul\0 "q" \\ é 😀\n' * 5000
PDF = Attachment("application/pdf", "JVBE" * 10_000, name="terms.pdf")


async def render(ctx: ToolContext[Any]) -> str:
    """Attaches two large files, and has a large result."""
    ctx.add_artifact("a.bin", BYTES)
    ctx.add_artifact("a.txt", TEXT)
    return TEXT


def _reply(request: Request) -> Reply:
    if request.messages[-1].text == "render":
        return Reply(tool_calls=[ToolRequest("render")])
    return Reply(f"Seen {len(request.messages)}.")


def renderer(store: Store | None = None) -> Engine:
    return Engine([Agent("clerk", ScriptedModel(_reply), tools=[render])], store)


def rendered(id: str = "a") -> TaskExecution:
    """A completed execution with an attachment, two artifacts and a large result, in no store."""
    return TaskExecution.from_events(renderer().run_sync(["render", PDF], id=id).events)


def _lines(execution: TaskExecution) -> list[str]:
    return to_jsonl(execution).split("\n")[:-1]


class LargeValueTests(Harness):
    def test_large_values_come_back_whole(self) -> None:
        self.store.save(execution := rendered())
        other = self._other()
        assert other.read("a") == _lines(execution) == _lines(other.load("a"))
        files = [(each.size, each.data) for each in other.load("a").artifacts]
        assert files == [(len(BYTES), BYTES), (len(TEXT.encode()), TEXT)]

    def test_a_fork_outlives_its_parent(self) -> None:
        self.store.save(execution := rendered())
        self.store.save(self.store.load("a").fork(id="b"))
        self.store.delete("a")
        assert self._other().read("b")[1:-1] == _lines(execution)[1:]
        assert self._other().load("b").threads["__main__"].messages[0].attachments == (PDF,)

    def test_what_was_loaded_outlives_its_deletion(self) -> None:
        self.store.save(execution := rendered())
        loaded = self.store.load("a")
        self._other().delete("a")
        assert _lines(pickle.loads(pickle.dumps(loaded))) == _lines(execution)
        self.store.save(loaded.fork(id="b"))
        assert self.store.load("b").artifacts == execution.artifacts

    def test_what_was_loaded_outlives_the_store_object(self) -> None:
        self.store.save(execution := rendered())
        loaded = self.store.load("a")
        self.store.close()
        assert _lines(loaded) == _lines(execution)

    def test_a_task_keeps_its_history_when_earlier_tasks_are_deleted(self) -> None:
        inputs: list[Input] = [["Read.", PDF], TEXT, "So?", "And?"]
        with renderer(self.store) as engine:
            for number, input in enumerate(inputs):
                last = engine.run_sync(input, id=f"t{number}", session_id="s", history="session")
        for number in range(3):
            self.store.delete(f"t{number}")
        assert (last.result, self._other().read("t3")) == ("Seen 7.", _lines(last))
        messages = self._other().load("t3").threads["__main__"].messages
        assert (messages[0].attachments, messages[2].text) == ((PDF,), TEXT)

    def test_values_are_saved_and_deleted_by_several_at_once(self) -> None:
        execution = rendered()

        def come_and_go(store: Store, number: int) -> None:
            for _ in range(8):
                store.save(fork := execution.fork(id=f"f{number}"))
                assert store.read(fork.id) == _lines(fork)
                store.delete(fork.id)

        self._race(come_and_go)
