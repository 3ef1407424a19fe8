"""The agent card, which tells an A2A client what this server offers and how to call it."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import version

from a2a.types import a2a_pb2 as pb

from treadle import Agent


def card_of(agents: Sequence[Agent], url: str) -> pb.AgentCard:
    skills = [
        pb.AgentSkill(id=a.name, name=a.name, description=a.description or a.name, tags=[a.name])
        for a in agents
    ]
    bearer = pb.HTTPAuthSecurityScheme(scheme="bearer")
    return pb.AgentCard(
        name=", ".join(skill.name for skill in skills),
        description=" ".join(skill.description for skill in skills),
        version=version("treadle"),
        supported_interfaces=[
            pb.AgentInterface(url=f"{url}/", protocol_binding="JSONRPC", protocol_version="1.0"),
            pb.AgentInterface(url=url, protocol_binding="HTTP+JSON", protocol_version="1.0"),
        ],
        capabilities=pb.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"token": pb.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[pb.SecurityRequirement(schemes={"token": pb.StringList()})],
        default_input_modes=[
            "text/plain",
            "application/json",
            "application/pdf",
            *(f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp")),
        ],
        default_output_modes=["text/plain", "application/json"],
        skills=skills,
    )
