"""Turns a server's result into text for the model, and artifacts and attachments for the rest."""

from __future__ import annotations

import base64
import json
import mimetypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from treadle import Attachment, TaskCreationError, ToolContext, TreadleError, attach
from treadle_tools.mcp.endpoints import redacted

if TYPE_CHECKING:
    from mcp import types

# Bytes in one result. As base64, they and the text must fit in one value of the log.
_MAX_ATTACHED = 20 << 20


def unpack(result: types.CallToolResult, ctx: ToolContext[Any], secrets: Sequence[str]) -> object:
    """The call's result, less any `secrets`. Raises if the server says that the tool failed."""
    files = _Files(ctx, secrets)
    lines = [_text_for(block, n, files) for n, block in enumerate(result.content, 1)]
    data = result.structured_content
    if lines and data not in (None, {}) and not _repeats(data, result.content):
        lines.append(_without_media(json.dumps(data, ensure_ascii=False), result.content))
    value = _without_secrets("\n".join(lines) if lines else data, secrets)
    if result.is_error:
        raise TreadleError(str(value or "The tool failed, and the server did not say why."))
    if files.attachments:
        return [value, *files.attachments]
    return "" if value is None else value


def _repeats(data: object, blocks: Sequence[types.ContentBlock]) -> bool:
    """Whether the text already says what the structured content does.

    SDKs put a value that is no object under one key, and give each item of a list its own block.
    """
    texts = [block.text for block in blocks if block.type == "text"]
    values = [_as_json(text) for text in texts]
    readings = [*texts, *values, texts, values]
    wrapped = list(data.values()) if isinstance(data, dict) and len(data) == 1 else []
    return any(each in readings for each in (data, *wrapped))


def _as_json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _without_media(text: str, blocks: Sequence[types.ContentBlock]) -> str:
    """Structured content may repeat an image, whose base64 is of no use to a model."""
    for block in blocks:
        holder = getattr(block, "resource", block)
        if encoded := getattr(holder, "data", None) or getattr(holder, "blob", None):
            text = text.replace(json.dumps(encoded), '"[attached]"')
    return text


def _without_secrets(value: Any, secrets: Sequence[str]) -> Any:
    if not secrets:
        return value
    if isinstance(value, dict):
        return {
            redacted(key, secrets): _without_secrets(item, secrets) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_without_secrets(item, secrets) for item in value]
    if isinstance(value, bytes):  # Latin-1 gives back every byte as it was
        return redacted(value.decode("latin-1"), secrets).encode("latin-1")
    return redacted(value, secrets) if isinstance(value, str) else value


def _text_for(block: types.ContentBlock, number: int, files: _Files) -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[A link to {block.name}: {block.uri}] {block.description or ''}".strip()
    if block.type != "resource":
        return files.add(number, block.data, block.mime_type)
    from mcp.types import TextResourceContents

    resource = block.resource
    if isinstance(resource, TextResourceContents):
        return f"[{resource.uri}]\n{resource.text}"
    return f"[{resource.uri}]\n{files.add(number, resource.blob, resource.mime_type)}"


class _Files:
    """The files of one result. Each is an artifact, and an attachment too if models can read it."""

    def __init__(self, ctx: ToolContext[Any], secrets: Sequence[str]) -> None:
        self.attachments: list[Attachment] = []
        self._ctx, self._secrets = ctx, secrets
        self._room = _MAX_ATTACHED

    def add(self, number: int, encoded: str, media_type: str | None) -> str:
        """Keep a file, and return the words that stand for it in the text."""
        media_type = media_type or "application/octet-stream"
        try:
            data = _without_secrets(base64.b64decode(encoded), self._secrets)
        except ValueError:  # the tool has run, so this must not look like a failure
            return f"[{media_type} content was left out: it is not valid base64]"
        # The name is ours, since a server's could be a path.
        name = f"{self._ctx.call_id}-{number}{mimetypes.guess_extension(media_type) or ''}"
        self._ctx.add_artifact(name, data, media_type)
        words = f"{media_type}, {len(data)} bytes, attached as the artifact {name}"
        if len(data) > self._room:
            return f"[{words}, and too large to show]"
        if attachment := _readable(data, redacted(media_type, self._secrets), name):
            self.attachments.append(attachment)
            self._room -= len(data)
        return f"[{words}]"


def _readable(data: bytes, media_type: str, name: str) -> Attachment | None:
    if data and media_type.startswith("audio/"):
        return Attachment(media_type, base64.b64encode(data).decode(), name=name)
    try:
        return attach(data, name=name)  # which goes by the content, as providers do
    except TaskCreationError:
        return None
