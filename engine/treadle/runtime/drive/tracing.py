"""OpenTelemetry spans for agents, workflows, generations and tool calls, nested as threads are.

This module is imported only when tracing is on. Attributes follow the `gen_ai` conventions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from treadle.errors import DefinitionError, missing_extra
from treadle.execution import events as ev
from treadle.execution.state import ThreadState
from treadle.execution.task_execution import TaskExecution, replica_of
from treadle.runtime.drive import gen_ai
from treadle.runtime.plan.step import Generate, Job, RunTool

if TYPE_CHECKING:
    from opentelemetry.trace import Span

T = TypeVar("T")

_WITHOUT_A_JOB = (ev.WorkflowStarted, ev.WorkflowReturned, ev.WaitBegan, ev.WaitExpired)


def check_tracing(value: object) -> None:
    if value not in (True, "content"):
        raise DefinitionError(f'tracing must be True, False or "content", not {value!r}.')
    try:
        import opentelemetry.trace  # noqa: F401
    except ImportError:
        raise missing_extra("Tracing", "otel") from None


class Tracer:
    """The spans of one drive. A thread has one span for each agent that holds it."""

    def __init__(self, execution: TaskExecution, *, content: bool) -> None:
        from opentelemetry import context, trace

        self._trace, self._tracer = trace, trace.get_tracer("treadle")
        self._root = context.get_current()
        self._execution, self._content = execution, content
        self._replica = replica_of(execution)
        self._agents: dict[str, tuple[str | None, Span]] = {}
        self._seen = len(self._replica.state.events)

    @contextmanager
    def span_of(self, job: Job) -> Iterator[None]:
        """Run a job and record its outcome inside this."""
        thread = self._replica.state.threads[job.thread_id]
        parent, began = self._agent_span(thread), len(thread.events)
        span = self._job_span(job, parent)
        try:
            with self._trace.use_span(span or parent, False, False, False):
                yield
        finally:
            if span:
                for event in self._replica.state.threads[job.thread_id].events[began:]:
                    if getattr(event, "call_id", None) == getattr(job, "call_id", None):
                        self._outcome(span, event)
                span.end()

    def sweep(self) -> None:
        """Trace what has happened outside any job, and end the spans of threads that have ended."""
        threads, events = self._replica.state.threads, self._replica.state.events
        for event in events[self._seen :]:
            if isinstance(event, _WITHOUT_A_JOB):
                self._note(threads[event.thread_id], event)
        self._seen = len(events)
        for thread_id in [each for each in self._agents if threads[each].ending]:
            _, span = self._agents.pop(thread_id)
            if threads[thread_id].ending == "failed":
                span.set_status(self._trace.StatusCode.ERROR)
            span.end()

    def close(self) -> None:
        reason = self._execution.halt_reason
        for thread_id, (_, span) in reversed(self._agents.items()):
            if reason and thread_id == ev.MAIN_THREAD_ID:
                span.set_attribute("treadle.halt_reason", reason.value)
            span.end()
        self._agents.clear()

    def _note(self, thread: ThreadState, event: ev.Event) -> None:
        """A wait can outlast its drive, so it is an event on its thread's span, and no span."""
        span = self._agent_span(thread)
        if isinstance(event, ev.WorkflowStarted):  # a check of its input may have begun the span
            _name_as_workflow(span, thread)
        elif isinstance(event, ev.WaitBegan):
            attributes: dict[str, str | float] = {"gen_ai.tool.call.id": event.call_id}
            if event.deadline is not None:
                attributes["treadle.wait.deadline"] = event.deadline
            if event.signal is not None and self._content:
                attributes["treadle.wait.signal"] = event.signal
            span.add_event("wait began", attributes)
        elif isinstance(event, ev.WaitExpired):
            span.add_event("wait expired", {"gen_ai.tool.call.id": event.call_id})

    def _start(self, operation: str, name: str, parent: Span | None, **attributes: str) -> Span:
        context = self._trace.set_span_in_context(parent) if parent else self._root
        kind = self._trace.SpanKind.CLIENT if operation == "chat" else self._trace.SpanKind.INTERNAL
        attributes |= {
            "gen_ai.operation.name": operation,
            "treadle.execution.id": self._execution.id,
        }
        if self._execution.session_id:
            attributes["gen_ai.conversation.id"] = self._execution.session_id
        return self._tracer.start_span(f"{operation} {name}".strip(), context, kind, attributes)

    def _agent_span(self, thread: ThreadState) -> Span:
        chain = [thread]
        while (above := chain[-1].parent) and above.id not in self._agents:
            chain.append(above)
        for each in reversed(chain):
            known = self._agents.get(each.id)
            if known is None or known[0] != each.agent_id:
                if known:
                    known[1].end()
                parent = self._agents[each.parent.id][1] if each.parent else None
                name = each.agent_id or ""
                attributes = {"gen_ai.agent.name": name, "treadle.thread.id": each.id}
                span = self._start("invoke_agent", name, parent, **attributes)
                if each.workflow:
                    _name_as_workflow(span, each)
                self._agents[each.id] = each.agent_id, span
        return self._agents[thread.id][1]

    def _job_span(self, job: Job, parent: Span) -> Span | None:
        if isinstance(job, RunTool):
            attributes = {
                "gen_ai.tool.name": job.tool.name,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": job.call_id,
            }
            span = self._start("execute_tool", job.tool.name, parent, **attributes)
            arguments = self._replica.state.running[job.call_id].arguments
            self._put(span, "gen_ai.tool.call.arguments", gen_ai.tool_value, arguments)
            return span
        if isinstance(job, Generate):
            name, request = job.model.name, job.request
            attributes = {"gen_ai.request.model": name, "treadle.purpose": request.purpose}
            attributes |= gen_ai.request_attributes(request, getattr(job.model, "provider", None))
            span = self._start("chat", name, parent, **attributes)
            self._put(span, "gen_ai.system_instructions", gen_ai.instructions, request)
            self._put(span, "gen_ai.input.messages", gen_ai.input_messages, request)
            return span
        return None

    def _outcome(self, span: Span, event: ev.Event) -> None:
        if isinstance(event, ev.GenerationCompleted):
            span.set_attribute("gen_ai.response.model", event.model)
            span.set_attribute("gen_ai.response.finish_reasons", [gen_ai.finish_reason(event)])
            if not event.usage.unknown:
                span.set_attribute("gen_ai.usage.input_tokens", event.usage.input)
                span.set_attribute("gen_ai.usage.output_tokens", event.usage.output)
                span.set_attribute("gen_ai.usage.cache_read.input_tokens", event.usage.cached)
                span.set_attribute(
                    "gen_ai.usage.cache_creation.input_tokens", event.usage.cache_write
                )
                if reasoning := event.usage.reasoning:
                    span.set_attribute("gen_ai.usage.reasoning.output_tokens", reasoning)
            self._put(span, "gen_ai.output.messages", gen_ai.output_messages, event)
        elif isinstance(event, ev.CallCompleted):
            # Reading a large result may fetch it from the store, so that is left to `_put`.
            self._put(span, "gen_ai.tool.call.result", gen_ai.tool_result, event)
        elif isinstance(event, ev.AttemptFailed):
            span.add_event("attempt failed", {"gen_ai.request.model": event.model})
        elif isinstance(
            event, ev.GenerationFailed | ev.CallFailed | ev.CallRetrying | ev.CallDoubted
        ):
            span.set_attribute("error.type", getattr(event, "kind", event.type))
            words = event.detail if isinstance(event, ev.CallDoubted) else event.error
            span.set_status(self._trace.StatusCode.ERROR, words if self._content else None)

    def _put(self, span: Span, key: str, spell: Callable[[T], str], content: T) -> None:
        if self._content:
            span.set_attribute(key, spell(content))


def _name_as_workflow(span: Span, thread: ThreadState) -> None:
    name = thread.agent_id or ""
    span.update_name(f"invoke_workflow {name}")
    span.set_attributes({"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": name})
