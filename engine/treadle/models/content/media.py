"""Attachments as a request holds them: as they are, as text, or as words that stand for them."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal

import attrs

from treadle.execution.messages import Attachment, Message
from treadle.models.content.attachments import PDF, TEXT

Kind = Literal["image", "pdf", "recording", "text"]
# Whether an API takes this attachment inside this tool result.
Holds = Callable[[Message, Attachment], bool]


def kind_of(attachment: Attachment) -> Kind:
    """A type that is not known is taken for text, which `text_of` then finds out."""
    media_type = attachment.media_type
    if media_type.startswith(("audio/", "video/")):
        return "recording"
    if media_type.startswith("image/") and not TEXT.fullmatch(media_type):  # SVG is text
        return "image"
    return "pdf" if media_type == PDF else "text"


def is_opening(messages: Sequence[Message]) -> bool:
    """Whether a request holds only its task's input, whose attachments are never left out.

    No work is lost if that request fails, and an error serves better than a blind answer.
    """
    return len(messages) == 1


def url_of(attachment: Attachment) -> str:
    return attachment.url or f"data:{attachment.media_type};base64,{attachment.data}"


def text_of(attachment: Attachment) -> str:
    """A text attachment, marked off from the words around it. Any other is said to be left out."""
    if kind_of(attachment) != "text":
        return left_out(attachment)
    text = base64.b64decode(attachment.data or "").decode(errors="replace")
    if not TEXT.fullmatch(attachment.media_type) and re.search("[\0\ufffd]", text):
        return left_out(attachment)
    name = f" name={attachment.name!r}" if attachment.name else ""
    return f"<document{name}>\n{text or attachment.url}\n</document>"


def left_out(attachment: Attachment) -> str:
    where = f" at {attachment.url}" if attachment.url else ""
    return f"[The attachment {_label(attachment)}{where} is left out: you cannot be shown it.]"


def leave_out(message: Message, is_out: Callable[[Attachment], bool]) -> Message:
    """The message, with words in place of some attachments. Each is asked about once, in order."""
    kept, words = [], []
    for attachment in message.attachments:
        if is_out(attachment):
            words.append(left_out(attachment))
        else:
            kept.append(attachment)
    return _with_words(message, kept, words) if words else message


def _with_words(message: Message, kept: Iterable[Attachment], words: Iterable[str]) -> Message:
    """The message with only the `kept` attachments, and `words` in place of the others."""
    text = "\n\n".join(filter(None, (message.text, *words)))
    return attrs.evolve(message, text=text, attachments=tuple(kept))


def placed(messages: Iterable[Message], holds: Holds) -> Iterator[Message]:
    """The messages, with each attachment of a tool's result where the API takes it.

    Texts join the result's own. What a result cannot hold comes in a user's message after all the
    results of that reply, since nothing may stand between those.
    """
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        moved: list[Attachment] = []
        for message in group:
            yield _result(message, holds, moved) if are_results and message.attachments else message
        if moved:
            which = "attachment is" if len(moved) == 1 else f"{len(moved)} attachments are"
            note = f"[Here the first {which} from the tool results above, not from the user.]"
            yield Message("user", note, attachments=tuple(moved))


def _result(result: Message, holds: Holds, moved: list[Attachment]) -> Message:
    kept, words = [], []
    for attachment in result.attachments:
        if kind_of(attachment) == "text":
            words.append(text_of(attachment))
        elif holds(result, attachment):
            kept.append(attachment)
        else:
            moved.append(attachment)
            words.append(f"[{_label(attachment)} is attachment {len(moved)} after the results.]")
    return _with_words(result, kept, words)


def _label(attachment: Attachment) -> str:
    name, media_type = attachment.name, attachment.media_type
    return f"{name!r} ({media_type})" if name else media_type
