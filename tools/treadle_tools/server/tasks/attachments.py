"""Attachments that callers send, in any protocol.

`attach` reads text that is no web address as a path on this machine. So a caller's text may reach
it only once `is_web_url` has passed it.
"""

import base64
from collections.abc import Iterable

from treadle import Attachment, TaskCreationError, attach


def checked_attachments(attachments: Iterable[Attachment]) -> list[Attachment]:
    """What `attach` makes of each, so that a caller's files meet the same rules as a program's."""
    found = []
    for n, each in enumerate(attachments):
        try:
            found.append(attach(_source(each), each.media_type, each.name))
        except TaskCreationError as error:
            raise TaskCreationError(f"attachments[{n}] is wrong. {error}") from None
    return found


def _source(attachment: Attachment) -> bytes | str:
    data, url = attachment.data, attachment.url
    if data is not None and url is None:
        try:
            return from_base64(data)
        except ValueError:
            raise TaskCreationError("Its data must be base64, with no `data:` prefix.") from None
    if data is None and url is not None and is_web_url(url):
        return url
    raise TaskCreationError("It needs either base64 data, or an http or https url.")


def is_web_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def from_base64(data: str) -> bytes:
    """Raises `ValueError`. White space is ignored, since the `base64` command wraps its lines."""
    return base64.b64decode("".join(data.split()), validate=True)
