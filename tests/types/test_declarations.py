"""What is declared only for type checkers agrees with what runs."""

import inspect
from typing import get_args

import attrs
import pytest

from treadle import Agent, Stream, SyncStream, TaskExecution, events
from treadle.agents import agent
from treadle.execution import events as defined

KINDS = [
    kind
    for kind in vars(defined).values()
    if inspect.isclass(kind) and issubclass(kind, events.Event)
    if kind not in (defined.Event, defined.Decision, defined.Fact, defined.Plan)
]


def test_every_event_is_in_the_union():
    assert set(get_args(events.AnyEvent)) == set(KINDS)


def test_every_event_declares_its_type():
    declared = {kind.type: kind.__annotations__.get("type") for kind in KINDS}
    assert declared == {name: f"ClassVar[Literal[{name!r}]]" for name in declared}


def test_the_overloads_of_agent_take_every_field():
    keywords = {name: t.__forward_arg__ for name, t in agent._Keywords.__annotations__.items()}
    fields = {field.name: field.type for field in attrs.fields(Agent)}
    assert keywords == {n: t for n, t in fields.items() if n not in ("name", "model", "output")}


@pytest.mark.parametrize("generic", [Agent, TaskExecution, Stream, SyncStream])
def test_a_type_argument_can_be_given_at_run_time(generic):
    assert get_args(generic[int]) == (int,)
