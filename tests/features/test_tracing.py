"""OpenTelemetry spans, and the libraries that stay unloaded until they are used."""

import json
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.cli import orchard
from tests.features.helpers import Script, approve_all, call
from treadle import (
    Agent,
    DefinitionError,
    Engine,
    ModelSettings,
    Reply,
    Usage,
    attach,
    events,
    tool,
    workflow,
)
from treadle.runtime.drive.tracing import Tracer


@pytest.fixture
def spans(monkeypatch):
    exporter = InMemorySpanExporter()
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return sorted(map(path, spans))


def team(approval=False):
    @tool(approval=approval)
    def fetch(key: str) -> str:
        with trace.get_tracer("app").start_as_current_span("query"):
            if key == "private-bad":
                raise KeyError(key)
            return "private-result"

    calls = [call("fetch", key="private-key"), call("fetch", key="private-bad")]
    child = Agent("child", Script(calls, "private-answer", name="small"), tools=[fetch])
    ask = call("ask_agent", agent="child", task="private-task")
    answer = Reply("private-final", usage=Usage(10, 5, cached=4))
    model = Script(ask, answer, name="big")
    return Agent("lead", model, instructions="private-instructions", delegates=[child])


@pytest.mark.anyio
async def test_spans_nest_as_threads_do_between_the_callers_and_the_tools_own(spans):
    with trace.get_tracer("app").start_as_current_span("request"):
        await Engine(team(), tracing=True).run("go")
    lead = "request > invoke_agent lead"
    child = f"{lead} > invoke_agent child"
    twice = [f"{lead} > chat big", f"{child} > chat small", f"{child} > execute_tool fetch"]
    twice.append(f"{child} > execute_tool fetch > query")
    assert paths(spans()) == sorted(["request", lead, child, *twice, *twice])


def test_spans_carry_usage_and_failures(spans):
    Engine(team(), tracing=True).run_sync("go", id="x")
    last = [span for span in spans() if span.name == "chat big"][-1].attributes
    assert (last["gen_ai.usage.input_tokens"], last["gen_ai.usage.output_tokens"]) == (10, 5)
    assert (last["gen_ai.usage.cache_read.input_tokens"], last["treadle.execution.id"]) == (4, "x")
    tools = [span for span in spans() if span.name == "execute_tool fetch"]
    assert sorted(span.status.is_ok for span in tools) == [False, True]


def chats(spans):
    return [span.attributes for span in spans() if span.name.startswith("chat")]


def test_calls_and_their_results_are_parts_of_the_messages(spans):
    def add(n: int) -> dict:
        return {"sum": n + 1}

    model = Script(call("add", n=1), "2")
    model.provider = "mistral"
    agent = Agent("a", model, tools=[add], settings=ModelSettings(temperature=0.0))
    Engine(agent, tracing="content").run_sync("go")
    first, second = chats(spans)
    [id] = [s.attributes["gen_ai.tool.call.id"] for s in spans() if s.name == "execute_tool add"]
    asked = [{"type": "tool_call", "id": id, "name": "add", "arguments": {"n": 1}}]
    told = [{"type": "tool_call_response", "id": id, "response": '{"sum":2}'}]
    assert json.loads(first["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": asked, "finish_reason": "tool_call"}
    ]
    assert json.loads(second["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "go"}]},
        {"role": "assistant", "parts": asked},
        {"role": "tool", "parts": told},
    ]
    assert first["gen_ai.response.finish_reasons"] == ("tool_call",)
    assert (first["gen_ai.provider.name"], first["gen_ai.request.temperature"]) == ("mistral_ai", 0)


def test_a_tools_attachment_is_traced_by_its_type_alone(spans):
    image = attach(b"GIF89a a screenshot")

    def look() -> list:
        return ["The screen:", image]

    Engine(Agent("a", Script(call("look"), "ok"), tools=[look]), tracing="content").run_sync("go")
    part = {"type": "attachment", "mime_type": "image/gif"}
    [looked] = [span.attributes for span in spans() if span.name == "execute_tool look"]
    result = json.loads(looked["gen_ai.tool.call.result"])
    assert result == [{"type": "text", "content": "The screen:"}, part]
    assert json.loads(chats(spans)[1]["gen_ai.input.messages"])[-1]["parts"][1] == part
    assert image.data not in "".join(span.to_json() for span in spans())


@pytest.mark.parametrize(
    ("ours", "theirs"), [("end", "stop"), ("length", "length"), ("refusal", "content_filter")]
)
def test_finish_reasons_are_those_of_the_conventions(spans, ours, theirs):
    Engine(Agent("a", Script(Reply("Hi", stop_reason=ours))), tracing=True).run_sync("go")
    assert chats(spans)[0]["gen_ai.response.finish_reasons"] == (theirs,)


@pytest.mark.parametrize(("size", "calls"), [(20_000, 2), (200, 300)])
def test_content_that_is_cut_is_still_json(spans, size, calls):
    def echo(text: str) -> list:
        return [text]

    long = '"\n\x00' * size
    model = Script([call("echo", text=long)] * calls, long)
    Engine(Agent("a", model, instructions=long, tools=[echo]), tracing="content").run_sync(long)
    keys = "system_instructions input.messages output.messages tool.call.arguments tool.call.result"
    for key in keys.split():
        values = {span.attributes.get(f"gen_ai.{key}") for span in spans()} - {None}
        assert values and all(json.loads(value) and len(value) <= 32_000 for value in values)


@pytest.mark.parametrize("tracing", [True, "content"])
def test_content_is_left_out_unless_it_is_asked_for(spans, tracing):
    Engine(team(), tracing=tracing).run_sync("private-input")
    text = "".join(span.to_json() for span in spans() if span.name != "query")
    for part in ("input", "instructions", "task", "key", "bad", "result", "answer", "final"):
        assert (f"private-{part}" in text) == (tracing == "content")


@pytest.mark.anyio
async def test_a_halt_ends_every_span_and_loading_makes_none(spans, tmp_path):
    with Engine(team(approval=True), tmp_path / "runs.db", tracing=True) as engine:
        await engine.run("go", id="x")
        before = spans()
        assert len(paths(before)) == 4
        assert before[-1].attributes["treadle.halt_reason"] == "approval_required"
        execution = await engine.load("x")
        execution.fork()
        await engine.save(approve_all(execution))
        assert spans() == before
        await engine.resume("x")
    resumed = paths(spans()[4:])
    assert resumed.count("invoke_agent lead > invoke_agent child > execute_tool fetch") == 2
    assert resumed.count("invoke_agent lead > chat big") == 1


def test_tracing_is_off_by_default(spans):
    Engine(team()).run_sync("go")
    assert {span.name for span in spans()} == {"query"}


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", None)
    with pytest.raises(DefinitionError, match=r"pip install .*\[otel\]"):
        Engine(team(), tracing=True)


def test_importing_and_a_plain_run_load_no_optional_library():
    code = """
import sys, treadle, treadle.testing, treadle_tools.mcp
treadle_tools.mcp.MCPServer.stdio("unused")
model = treadle.testing.ScriptedModel([treadle.Reply("hi", usage=treadle.Usage(1, 1))])
assert treadle.Engine(treadle.Agent("a", model)).run_sync("go").result == "hi"
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    optional = "anthropic genai_prices httpx2 mcp openai opentelemetry pydantic tiktoken"
    assert set(optional.split()) & set(loaded) == set()


def test_spans_nest_as_a_workflows_steps_do(spans):
    Engine(orchard.harvest, tracing=True).run_sync("Elm")
    top = "invoke_workflow harvest"
    ship = f"{top} > invoke_workflow ship"
    twice = [f"{top} > execute_tool pick", f"{ship} > execute_tool weigh"]
    clerk = [f"{ship} > invoke_agent clerk", f"{ship} > invoke_agent clerk > chat scripted"]
    assert paths(spans()) == sorted([top, ship, *clerk, *twice, *twice])
    assert [s.status.is_ok for s in spans() if s.name == "execute_tool weigh"] == [False, True]
    (span,) = (span for span in spans() if span.name == "invoke_workflow ship")
    assert span.attributes["gen_ai.workflow.name"] == "ship"
    assert [event.name for event in span.events] == ["wait began"] * 2
    assert "paid" not in span.to_json()


def test_a_workflow_that_only_waits_has_a_span_in_each_drive(spans):
    @workflow
    async def listen(flow) -> str:
        return await flow.receive("word")

    engine = Engine(listen, tracing="content")
    execution = engine.run_sync({})
    execution.signal("word", "hello")
    engine.resume_sync(execution)
    assert paths(spans()) == ["invoke_workflow listen"] * 2
    assert spans()[0].attributes["treadle.halt_reason"] == "waiting"
    assert spans()[0].events[0].attributes["treadle.wait.signal"] == "word"


def test_without_content_no_result_is_read(spans):
    class Unread(events.CallCompleted):
        @property
        def result(self):
            raise AssertionError("It would be fetched from the store.")

    event, execution = object.__new__(Unread), Engine(team()).run_sync("go")
    Tracer(execution, content=False)._outcome(trace.INVALID_SPAN, event)
    with pytest.raises(AssertionError, match="fetched"):
        Tracer(execution, content=True)._outcome(trace.INVALID_SPAN, event)
