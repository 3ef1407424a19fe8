"""The agents that wrote this folder's logs, on the first release: `python team.py`.

Each log holds something that later editions would show or read otherwise. The models say
something new once a log's last halt is behind them.
"""

import datetime
from dataclasses import dataclass
from pathlib import Path

import pydantic

from treadle import Agent, Engine, Reply, ToolRequest, Usage, Verdict, check, to_jsonl, tool
from treadle.testing import ScriptedModel


@dataclass
class Approve:
    reason: str


@dataclass
class Refuse:
    reason: str


@dataclass
class Refund:
    amount: int
    at: datetime.datetime | None = None


class Flight(pydantic.BaseModel):
    day: datetime.date


class NoFlight(pydantic.BaseModel):
    pass


class Stamp(datetime.datetime):
    pass


NEW_YEAR = Stamp(2030, 1, 1)


@tool(approval=True)
async def book(start: datetime.datetime, seats: int, until: datetime.datetime = NEW_YEAR) -> str:
    """Book a table."""
    return f"{start:%F %R} for {seats}"


@tool(approval=lambda verdict: isinstance(verdict, Approve))
async def record(verdict: Approve | Refuse) -> str:
    """Record a verdict."""
    return type(verdict).__name__


@check("answer")
async def polite(text: str):
    return None if "please" in text else Verdict.send_back("Say please.")


def script(*replies):
    return ScriptedModel(
        [
            Reply(each, usage=Usage(1, 1))
            if isinstance(each, str)
            else Reply(tool_calls=[ToolRequest(*call) for call in each], usage=Usage(1, 1))
            for each in replies
        ]
    )


NEAR_MISS = ("book", {"start": "2030-01-02T09:30", "seats": "2"})
EXACT = ("book", {"start": "2030-01-02T09:30:00", "seats": 2})
UNTAGGED = ("record", {"verdict": {"reason": "Fine."}})
TAGGED = ("record", {"verdict": {"type": "Refuse", "reason": "Fraud."}})
DRAFTED = '<think>```json\n{"amount": 900}\n```</think>{"amount": 90}'
IN_A_SENTENCE = 'Here it is: {"amount": 90}'

AGENTS = [
    Agent(
        "calls",
        script([NEAR_MISS], [EXACT, UNTAGGED], [NEAR_MISS, TAGGED], "Done."),
        tools=[book, record],
    ),
    Agent("drafted", script(IN_A_SENTENCE, DRAFTED), output=Refund),
    Agent("unread", script(*[IN_A_SENTENCE] * 4), output=Refund),
    Agent("alike", script('{"reason": "Fine."}'), output=Approve | Refuse),
    Agent("swallowed", script('{"day": "Jan 10"}'), output=Flight | NoFlight),
    Agent("stubborn", script(*["No."] * 8, "Yes, please."), checks=[polite]),
]


def engine():
    return Engine(AGENTS)


if __name__ == "__main__":
    for agent in AGENTS:
        execution = engine().run_sync("Go.", agent.name, id=agent.name)
        for call in execution.tool_calls_with_pending_approvals[:1]:
            execution.approve(call.id, "manager")
        with Path(__file__).with_name(f"{agent.name}.jsonl").open("xb") as file:
            file.write(to_jsonl(execution).encode())
