"""Fetches a request's attachments before code on the event loop can ask for them."""

from __future__ import annotations

from treadle.execution import files
from treadle.execution.deferred import held
from treadle.execution.requests import Request
from treadle.os_threads import in_thread


async def fetch_attachments(request: Request) -> None:
    if not files.any_is_unread():  # which spares most turns a pass over their messages
        return
    for attachment in [each for message in request.messages for each in message.attachments]:
        data = held(attachment, "data")
        if isinstance(data, files.StoredFile) and not data.is_read:
            await in_thread(data.get)
