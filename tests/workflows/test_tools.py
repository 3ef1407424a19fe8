"""Which tool a step means, and what its result is read back as."""

from dataclasses import dataclass, field
from functools import partial

import pydantic
import pytest

from tests.workflows.kit import ran
from treadle import Flow, Wait, tool, workflow

pytestmark = pytest.mark.anyio


@dataclass
class Sender:
    name: str

    def send(self) -> str:
        return self.name


def post(channel: str = "general") -> str:
    return channel


live, trial = Sender("live"), Sender("trial")
news, sales = partial(post, channel="news"), partial(post, channel="sales")


async def calling(target, tools):
    @workflow(tools=tools)
    async def job(flow: Flow):
        return [await flow.call(target)]

    return await ran(job)


@pytest.mark.parametrize(
    ("target", "tools", "result"),
    [
        (trial.send, [live.send, tool(trial.send, name="try_out")], "trial"),
        (live.send, [live.send, tool(trial.send, name="try_out")], "live"),
        (sales, [news, tool(sales, name="to_sales")], "sales"),
        (post, [news], "news"),
        (post, [news, tool(post, name="to_all")], "general"),
    ],
)
async def test_a_step_runs_the_function_given_and_no_namesake(target, tools, result):
    assert (await calling(target, tools)).output == [result]


@pytest.mark.parametrize(("target", "tools"), [(trial.send, [live.send]), (sales, [post])])
async def test_a_namesake_of_a_declared_tool_is_a_mistake(target, tools):
    assert "not the very one among its tools" in (await calling(target, tools)).halt_detail


class Order(pydantic.BaseModel):
    count: int

    @pydantic.computed_field
    @property
    def total(self) -> int:
        return 3 * self.count


@dataclass
class Receipt:
    count: int
    total: int = field(init=False)

    def __post_init__(self):
        self.total = 3 * self.count


@pytest.mark.parametrize("kind", [Order, Receipt])
async def test_a_result_with_a_derived_field_is_read_back(kind):
    def order() -> kind:
        return kind(count=2)

    @workflow(tools=[order])
    async def job(flow: Flow) -> int:
        return (await flow.call(order)).total

    assert (await ran(job)).output == 6


@dataclass
class Till:
    receipts: list[Receipt]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (list[Receipt], [Receipt(1), Receipt(2)]),
        (dict[int, tuple[Receipt, str]], {7: (Receipt(2), "cash")}),
        (Receipt | None, Receipt(2)),
        (Receipt | Sender, Receipt(2)),
        (Till, Till([Receipt(2)])),
    ],
)
async def test_a_derived_field_may_be_anywhere_in_a_result_an_argument_or_an_answer(kind, value):
    def echo(given: kind) -> kind:
        return given

    @workflow(tools=[echo])
    async def job(flow: Flow) -> kind:
        return await flow.call(echo, value)

    assert (await ran(job)).output == value


async def test_a_tool_that_chooses_to_sleep_succeeds_whatever_else_it_may_return():
    def pace() -> Wait | None:
        return Wait(timeout=0)

    assert (await calling(pace, [pace])).output == [None]
