"""What the requests of both protocols have in common."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException

from treadle import Attachment, ToolSpec, attach
from treadle_tools.server.tasks.attachments import from_base64, is_web_url
from treadle_tools.server.wire import Id


class _Message(Protocol):
    id: str
    role: str


T = TypeVar("T")
M = TypeVar("M", bound=_Message)


class ChatOptions(Struct):
    """`agent_id` takes each new task of the chat. With none, the server picks one."""

    agent_id: Id | None = None


def read_as(kind: type[T], value: object, what: str) -> T:
    """For the parts of a body whose shape depends on where they stand. Raises 422."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"{what} is wrong: {str(error)[:300]}.") from None


def split_user_messages(messages: Iterable[M]) -> tuple[list[str], M | None]:
    """The ids of the user's earlier messages, and their last one if nothing has replied to it."""
    spoken = [message for message in messages if message.role in ("user", "assistant")]
    new = spoken.pop() if spoken and spoken[-1].role == "user" else None
    return [message.id for message in spoken if message.role == "user"], new


def browser_tool(name: str, description: str | None, parameters: dict[str, Any] | None) -> ToolSpec:
    return ToolSpec(name, description or "", parameters or {"type": "object", "properties": {}})


def attachment_of(data: str, media_type: str | None, name: str | None = None) -> Attachment:
    """From base64."""
    try:
        content = from_base64(data)
    except ValueError:
        raise HTTPException(422, "An attachment's data is not base64.") from None
    return attach(content, _known(media_type), name)


def attachment_at(url: str, media_type: str | None, name: str | None = None) -> Attachment:
    """From a data URL or a web address."""
    if is_web_url(url):
        return attach(url, _known(media_type), name)
    if not url.startswith("data:"):
        raise HTTPException(422, "An attachment's URL must be a data, http or https URL.")
    header, _, data = url.removeprefix("data:").partition(",")
    media_type = media_type or header.removesuffix(";base64")
    if header.endswith(";base64"):
        return attachment_of(data, media_type, name)
    return attach(unquote_to_bytes(data), _known(media_type), name)


def _known(media_type: str | None) -> str | None:
    """A browser gives this type to any file that it does not know, such as Markdown."""
    return None if media_type == "application/octet-stream" else media_type
