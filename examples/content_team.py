"""An editor plans on a task board, and a researcher and a writer produce a short article.

    treadle run examples/content_team.py "Write a short article about honey bees."

The researcher's library has notes on honey bees, tides and sourdough. The small local model can
do the members' work but cannot plan it, so the editor follows a fixed plan. To let a capable
model lead, add --model, such as --model openai:gpt-6-sol.
"""

from typing import Literal

from treadle import Agent, Engine, ModelSettings, Reply, Request, ToolRequest, Usage

LIBRARY = {
    "honey bees": [
        "A colony has one queen and up to 60,000 workers.",
        "A forager tells others where flowers are with a waggle dance.",
        "In winter the bees cluster and shiver to keep the queen warm.",
    ],
    "tides": [
        "Tides are raised mainly by the Moon's gravity.",
        "Most coasts have two high tides a day, about 12 hours and 25 minutes apart.",
        "The Bay of Fundy has the largest range, about 16 metres.",
    ],
    "sourdough": [
        "A starter is a culture of wild yeasts and lactic acid bacteria.",
        "The yeasts make the gas that lifts the dough.",
        "The bacteria make the acids that give the sour taste.",
    ],
}


def read_notes(topic: Literal["honey bees", "tides", "sourdough"]) -> str:
    """Read the library's notes on a topic."""
    return " ".join(LIBRARY[topic])


researcher = Agent(
    "researcher",
    model="local",
    description="Finds facts about a topic.",
    instructions="Read the notes on the topic. Then answer with all the facts in them.",
    tools=[read_notes],
    settings=ModelSettings(tool_choice="read_notes"),  # for its first call only
    sees_request=True,
)

writer = Agent(
    "writer",
    model="local",
    description="Writes an article from the researcher's facts.",
    instructions="Answer with an article of one paragraph. Use only the facts that you are given.",
    settings=ModelSettings(tool_choice="none"),  # a small model calls any tool: report_failure too
    sees_request=True,
)


class FixedPlan:
    """Stands in for the editor's model: it makes one plan, and answers with the team's report."""

    name = "fixed-plan"

    async def generate(self, request: Request) -> Reply:
        if request.turn:
            return Reply(request.messages[-1].text, usage=Usage())
        research = {"title": "Find the facts", "assignee": "researcher"}
        writing = {"title": "Write the article", "assignee": "writer", "depends_on": ["t1"]}
        calls = [ToolRequest("create_task", research), ToolRequest("create_task", writing)]
        return Reply(tool_calls=[*calls, ToolRequest("execute_tasks", {})], usage=Usage())


editor = Agent(
    "editor",
    model=FixedPlan(),
    mode="tasks",
    instructions=(
        "You are an editor. Have the facts researched, and then a short article written from "
        "them. Answer with the article."
    ),
    delegates=[researcher, writer],
)

engine = Engine([editor])
