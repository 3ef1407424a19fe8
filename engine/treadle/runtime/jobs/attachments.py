"""Takes the attachments out of a tool's result, and fetches stored ones before they are read."""

from __future__ import annotations

import base64
from collections.abc import Iterable

import attrs

from treadle.errors import TaskCreationError
from treadle.execution.changing.creation import user_message
from treadle.execution.data import files
from treadle.execution.data.deferred import held
from treadle.execution.data.values import UnstorableError
from treadle.execution.messages import Attachment, Message
from treadle.execution.requests import Request
from treadle.os_threads import in_thread
from treadle.runtime.secrets import Redactor

_MAY_HOLD_FILES = (Attachment, list, tuple)


def as_message(result: object, redact: Redactor | None) -> Message | None:
    """The result's text and files, if it is an attachment, or texts with some among them.

    Raises `UnstorableError`.
    """
    if not isinstance(result, _MAY_HOLD_FILES):
        return None
    parts = (result,) if isinstance(result, Attachment) else result
    if not all(isinstance(part, str | Attachment) for part in parts):
        return None
    if not any(isinstance(part, Attachment) for part in parts):
        return None
    try:
        message = user_message(parts)
        files = tuple(_fit(each, redact) for each in message.attachments)
    except (TaskCreationError, ValueError) as error:
        raise UnstorableError(f"has an attachment that cannot be stored ({error})") from None
    return attrs.evolve(message, attachments=files)


def _fit(attachment: Attachment, redact: Redactor | None) -> Attachment:
    data, url, name = attachment.data, attachment.url, attachment.name
    if (data is None) == (url is None):
        raise ValueError("it needs either data or a url")
    content = None if data is None else base64.b64decode(data, validate=True)
    if redact is None:
        return attachment
    data = None if content is None else base64.b64encode(redact(content)).decode()
    return Attachment(attachment.media_type, data, redact(url), redact(name))


async def fetch_attachments(request: Request) -> None:
    if files.any_is_unread():  # which spares most turns a pass over their messages
        await fetch([each for message in request.messages for each in message.attachments])


async def fetch(attachments: Iterable[Attachment]) -> None:
    """So that code on the event loop does not wait for a store when it reads them."""
    for attachment in attachments:
        data = held(attachment, "data")
        if isinstance(data, files.StoredFile) and not data.is_read:
            await in_thread(data.get)
