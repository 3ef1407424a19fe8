"""Agents and tools for workflows to use."""

from dataclasses import dataclass, field
from uuid import uuid4

from tests.core.kit import reloaded
from treadle import Agent, Engine, Reply, Usage
from treadle.testing import ScriptedModel


@dataclass
class Plan:
    queries: list[str]
    id: str = field(default_factory=lambda: uuid4().hex)


def saying(name, answer, **options):
    """An agent whose answer is text, or a function of its input."""

    def generate(request):
        text = answer(request.messages[0].text) if callable(answer) else answer
        return Reply(text, usage=Usage(10, 5))

    return Agent(name, ScriptedModel(generate), **options)


planner = saying("planner", '{"queries": ["a", "b"]}', output=Plan)
echo = saying("echo", str.upper)


async def double(n: int) -> int:
    return 2 * n


async def explode(text: str = "No.") -> str:
    raise KeyError(text)


async def ran(flow, input="Go.", **options):
    """Run a workflow, and see that its log verifies, and loads as it is."""
    engine = Engine(flow)
    execution = await engine.run(input, **options)
    report = await engine.verify(reloaded(execution))
    assert report, report.divergence
    return execution
