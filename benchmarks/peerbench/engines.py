"""The engines that are compared, and the packages that they need."""

from __future__ import annotations

import importlib
from dataclasses import dataclass

from .adapters import Adapter

# By virtual environment. Pydantic AI's add-on pins an older core, so it cannot share one.
REQUIREMENTS = {
    "main": (
        "agno",
        "sqlalchemy",
        "langchain",
        "langchain-openai",
        "langgraph",
        "langgraph-checkpoint-sqlite",
        "openai-agents",
        "pydantic-ai-slim[dbos,openai]",
        "matplotlib",
    ),
    "harness": ("pydantic-ai-harness",),
}
REPORTED_VERSIONS = {
    "main": (
        "agno",
        "langchain",
        "langchain-openai",
        "langgraph",
        "langgraph-checkpoint-sqlite",
        "openai-agents",
        "pydantic-ai-slim",
        "dbos",
        "openai",
    ),
    "harness": ("pydantic-ai-harness",),
}


@dataclass(frozen=True)
class Engine:
    label: str
    module: str
    adapter: str
    is_peer: bool = True
    environment: str = "main"

    def load(self) -> type[Adapter]:
        module = importlib.import_module(f"{__package__}.adapters.{self.module}")
        adapter: type[Adapter] = getattr(module, self.adapter)
        return adapter


ENGINES = {
    "treadle": Engine("Treadle", "treadle", "Treadle", is_peer=False),
    "floor": Engine("Bare loop", "floor", "Floor", is_peer=False),
    "sdk_loop": Engine("Bare loop on the SDK", "floor", "SdkLoop", is_peer=False),
    "json_loads": Engine("json.loads", "treadle", "JsonLoads", is_peer=False),
    "log_load": Engine("Loading the log", "treadle", "LogLoad", is_peer=False),
    "agno": Engine("Agno", "agno", "Agno"),
    "langgraph": Engine("LangGraph", "langgraph", "LangGraph"),
    "langgraph_delta": Engine("LangGraph, delta", "langgraph", "LangGraphDelta"),
    "langgraph_functional": Engine("LangGraph, functional", "langgraph_functional", "Functional"),
    "dbos": Engine("DBOS", "dbos", "Dbos"),
    "openai_agents": Engine("OpenAI Agents", "openai_agents", "OpenAIAgents"),
    "pydantic_ai": Engine("Pydantic AI", "pydantic_ai", "PydanticAI"),
    "pydantic_dbos": Engine("Pydantic AI + DBOS", "pydantic_dbos", "PydanticDBOS"),
    "pydantic_harness": Engine(
        "Pydantic AI + harness", "pydantic_harness", "PydanticHarness", environment="harness"
    ),
}
PEERS = [name for name, engine in ENGINES.items() if engine.is_peer]
