"""What models read and write: messages, and the parts that they are made of."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import attrs

from treadle.execution.data.deferred import deferrable, have_equal_fields
from treadle.execution.data.values import Json

Role = Literal["user", "assistant", "tool"]
StopReason = Literal["end", "length", "refusal"]

# Citations are logged as blocks of this provider. They quote and point into the reply's text, so
# they must go wherever a check withholds or replaces it, as blocks do.
CITATION = "treadle:citation"


@deferrable("data")
@attrs.frozen(eq=False)
class Attachment:
    """An image or document in a message: base64 `data`, or a `url` that is never fetched.

    Make one with `treadle.attach`.
    """

    media_type: str
    data: str | None = attrs.field(default=None, repr=False)
    url: str | None = None
    name: str | None = None

    # Neither reads data that is still in a store, if it can be helped.

    def __eq__(self, other: object) -> bool:
        return have_equal_fields(self, other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.media_type, self.url, self.name))


@attrs.frozen
class ProviderBlock:
    """A part of a reply that only its provider can read, such as signed reasoning.

    It is stored and sent back untouched. Models of other providers leave it out.
    """

    provider: str
    data: Json


@attrs.frozen
class Citation:
    """A source that a reply names. `quote` is the source's own words, if the provider gave them.

    `text[start:end]` is the part of the reply that the source belongs to, if the provider said so.
    """

    url: str | None = None
    title: str | None = None
    quote: str | None = None
    start: int | None = None
    end: int | None = None


def citations_in(blocks: Iterable[ProviderBlock]) -> tuple[Citation, ...]:
    names = attrs.fields_dict(Citation)
    found = (b.data for b in blocks if b.provider == CITATION and isinstance(b.data, dict))
    return tuple(Citation(*map(fields.get, names)) for fields in found)


@attrs.frozen
class ToolRequest:
    """A model's request to call a tool.

    In a `Reply`, `arguments` is an object or the raw JSON text, and `id` is the provider's.
    In a `Message`, `id` is the engine's own, `provider_id` the provider's, and `arguments`
    is text only if the model's text was no JSON object.
    """

    name: str
    arguments: Json = attrs.Factory(dict)
    id: str | None = None
    provider_id: str | None = None


@attrs.frozen
class Message:
    """One message of a thread.

    An `assistant` message with `tool_calls` is followed by exactly one `tool` message for
    each, in the same order, whose `call_id` is that call's `id`.
    """

    role: Role
    text: str = ""
    tool_calls: tuple[ToolRequest, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    id: str | None = None
    attachments: tuple[Attachment, ...] = ()
    blocks: tuple[ProviderBlock, ...] = ()

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that a reply names."""
        return citations_in(self.blocks)
