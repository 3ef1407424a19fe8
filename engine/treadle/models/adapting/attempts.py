"""What the code of each API is given, and what it must offer."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

import attrs
import msgspec

from treadle.errors import DefinitionError
from treadle.execution.data.values import Json, clean_text, to_text
from treadle.execution.messages import Message
from treadle.execution.requests import Reply, Request
from treadle.models.adapting.mends import Mend
from treadle.models.content.schemas import is_enforceable
from treadle.models.content.thoughts import StreamedText


class Assembler(Protocol):
    """Puts the events of a stream together."""

    def add(self, event: Json) -> StreamedText:
        """Take one event, and return what it adds."""

    def body(self) -> Json:
        """What a plain call would have returned. Raises if the stream was cut short."""


@attrs.frozen
class Api:
    """A wire format. One function reads plain and assembled bodies, so their replies are equal.

    `name` marks the blocks of its replies in the log. `write` may give fields that are None, which
    are left out. `reasoning` gives the readable reasoning in a body.
    """

    name: str
    path: Callable[[Attempt], str]
    write: Callable[[Attempt], dict[str, Json]]
    assembler: Callable[[], Assembler]
    read: Callable[[Attempt, Json], Reply]
    reasoning: Callable[[Json], str]


@attrs.frozen
class Attempt:
    """One request to one model, with all that the model had learnt when it was made.

    `host` is who is known to serve it, and `provider` whose prices apply. `refused` holds the
    marks of the blocks that the provider no longer takes back, and `left_out` the places of
    the attachments that the request tells of in words.
    """

    api: Api
    model: str
    request: Request
    host: str | None
    provider: str
    structured_output: bool | None
    mends: frozenset[Mend]
    refused: Collection[int]
    left_out: frozenset[int]

    @property
    def author(self) -> str:
        """What this model's blocks are marked with."""
        return f"{self.api.name}:{self.model}"

    @property
    def stream(self) -> bool:
        chosen = self.request.settings.stream
        return self.request.stream if chosen is None else chosen

    @property
    def caches(self) -> bool:
        # Writing to the cache costs extra, and nothing reads a summary's prompt again.
        return self.request.settings.cache and self.request.purpose != "summary"

    @property
    def provider_tools(self) -> list[Json]:
        """The tools that the user gave in the API's own terms. Only a turn has use for them."""
        tools = self.request.settings.extra.get("tools") or ()
        if not isinstance(tools, list | tuple) or not all(isinstance(t, dict) for t in tools):
            raise DefinitionError("The tools in the setting `extra` must be a list of objects.")
        return list(tools) if self.request.purpose == "turn" else []

    def blocks_of(self, message: Message) -> Sequence[Json]:
        """The blocks of a message that this very model wrote, and still accepts."""
        if not message.blocks:
            return ()
        author = self.author
        blocks = [block.data for block in message.blocks if block.provider == author]
        return () if self.refused and _mark(blocks) in self.refused else blocks

    def marks(self) -> list[int]:
        """A mark for each message whose blocks this attempt sends."""
        return [_mark(blocks) for blocks in map(self.blocks_of, self.request.messages) if blocks]

    def native_schema(self, by_default: bool) -> Json:
        """The output schema, if the server is to enforce it.

        Compatible servers are not asked by default: with a schema, many can call no tool.
        """
        schema = self.request.output_schema
        wanted = by_default if self.structured_output is None else self.structured_output
        return schema if wanted and schema and is_enforceable(schema) else None

    def body(self) -> dict[str, Json]:
        """The request in the API's terms, with the user's extra fields."""
        body = self.api.write(self)
        for name, value in self.request.settings.extra.items():
            if name == "tools" and value is not None:
                value = _joined(body.get("tools") or [], self.provider_tools) or None
            elif isinstance(value, dict) and isinstance(body.get(name), dict):
                value = body[name] | value
            body[name] = value
        return without_none(body)


def asks_for_reasoning(request: Request) -> bool:
    """Nobody listens to a summary or a routing call, and the effort `none` leaves none to show."""
    settings = request.settings
    is_wanted = settings.show_reasoning and request.purpose == "turn"
    return is_wanted and settings.reasoning_effort != "none"


def without_none(fields: dict[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}


def encode(body: dict[str, Json]) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return clean_text(json.dumps(body, ensure_ascii=False)).encode()
    except TypeError as error:
        raise DefinitionError(f"The model's settings must be JSON: {error}.") from error


def tokens(counts: Json, *path: str) -> int | None:
    """The count at `path` in a server's usage object, or None if it reported no sane one."""
    for name in path:
        counts = counts.get(name) if isinstance(counts, dict) else None
    return int(counts) if type(counts) in (int, float) and 0 <= counts < 1 << 53 else None


def _joined(ours: list[Json], theirs: list[Json]) -> list[Json]:
    """Both lists of tools. The user's definition of a name replaces ours."""

    def name(tool: Json) -> Json:
        return tool.get("function", tool).get("name")

    taken = set(map(name, theirs)) - {None}
    return [tool for tool in ours if name(tool) not in taken] + theirs


def _mark(blocks: Sequence[Json]) -> int:
    return hash(to_text(blocks))
