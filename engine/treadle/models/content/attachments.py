"""Images and documents for a task's input."""

from __future__ import annotations

import base64
import codecs
import os
import re
import stat
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from treadle.errors import TaskCreationError
from treadle.execution.data.values import MAX_VALUE_BYTES, clean_text
from treadle.execution.messages import Attachment

PDF = "application/pdf"
MAX_BYTES = MAX_VALUE_BYTES * 3 // 4 - (1 << 20)  # as base64, with room for the text beside it

_MAGIC = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    PDF: rb"(?:\xef\xbb\xbf)?\s{0,64}%PDF-",
}
# Not the mimetypes module: its answers depend on the machine.
_SUFFIXES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".pdf": PDF,
    ".txt": "text/plain",
    ".md": "text/markdown",
    ".csv": "text/csv",
    ".html": "text/html",
    ".json": "application/json",
    ".xml": "application/xml",
}
TEXT = re.compile(r"text/[\w.+-]+|[\w.-]+/([\w.-]+\+)?(json|xml|yaml|toml)")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SUPPORTED = "Attach a PNG, JPEG, GIF or WebP image, a PDF, or text."


def attach(
    source: str | os.PathLike[str] | bytes, media_type: str | None = None, name: str | None = None
) -> Attachment:
    """An image (PNG, JPEG, GIF, WebP), a PDF or a text, from a path, bytes or an http(s) URL.

    A file is read now, and stored with the execution. A URL is passed on to the provider and
    never fetched by Treadle. The type comes from the content, or else from the name. Text is
    UTF-8, has a byte order mark, or names its encoding: `text/csv; charset=cp1252`.
    """
    if not (isinstance(media_type, str | None) and isinstance(name, str | None)):
        raise TaskCreationError("An attachment's `media_type` and `name` must be strings.")
    kind, _, parameters = (media_type or "").lower().partition(";")
    kind = kind.strip().replace("image/jpg", "image/jpeg")
    if kind and kind not in _MAGIC and not TEXT.fullmatch(kind):
        raise TaskCreationError(f"Models cannot read the media type {media_type!r}. {_SUPPORTED}")
    if isinstance(source, str) and re.match(r"[a-zA-Z][\w+.-]+://|data:", source):
        return _from_url(source, kind, name)
    if isinstance(source, str | os.PathLike):
        data, name = _read(Path(source)), name or Path(source).name
    elif isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
    else:
        raise TaskCreationError(
            f"An attachment is made from a path, bytes or a URL, not {type(source).__name__}."
        )
    charset = re.search(r'charset="?([\w.-]+)', parameters)
    return _from_bytes(data, kind, charset[1] if charset else None, name and clean_text(name))


def _from_url(url: str, kind: str, name: str | None) -> Attachment:
    # A signed URL is a secret, so errors do not repeat it.
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable():
        raise TaskCreationError(
            "An attachment's URL must be a valid http or https URL. Otherwise pass a path or bytes."
        )
    name = name or PurePosixPath(unquote(parts.path)).name or None
    kind = kind or _type_by_name(name) or _type_by_name(parts.path)
    if not kind:
        raise TaskCreationError(
            f"The type of the URL at {parts.hostname} is unknown, and Treadle never fetches it. "
            "Pass media_type, such as 'image/png' or 'application/pdf'."
        )
    if kind not in _MAGIC:
        raise TaskCreationError(
            f"Providers fetch only images and PDFs, not {kind}. Download the text, and attach that."
        )
    return Attachment(kind, url=url, name=name)


def _read(path: Path) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe could block for ever
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise TaskCreationError(
            f"{str(path)[:200]!r} cannot be attached: {getattr(error, 'strerror', None) or error}. "
            "Give the path of a file, or its content as bytes."
        ) from error


def _from_bytes(data: bytes, kind: str, charset: str | None, name: str | None) -> Attachment:
    subject = f"The attachment {name!r}" if name else "The attachment"
    _check_size(data, subject)
    # The content wins over the name: providers refuse a JPEG that is labelled as a PNG.
    found = next((found for found, magic in _MAGIC.items() if re.match(magic, data)), None)
    kind = found or kind or _type_by_name(name) or "text/plain"
    if not found:
        if kind in _MAGIC:
            raise TaskCreationError(f"{subject} is damaged, or is not {kind}. {_SUPPORTED}")
        data = _as_utf8(data, charset, subject)
        _check_size(data, subject)
    return Attachment(kind, data=base64.b64encode(data).decode(), name=name)


def _check_size(data: bytes, subject: str) -> None:
    if not data:
        raise TaskCreationError(f"{subject} is empty. {_SUPPORTED}")
    if len(data) > MAX_BYTES:
        raise TaskCreationError(
            f"{subject} is larger than {MAX_BYTES >> 20} MiB. Make it smaller, or pass its URL."
        )


def _as_utf8(data: bytes, charset: str | None, subject: str) -> bytes:
    marked = next((codec for mark, codec in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    encoding = marked or charset or "utf-8"
    try:
        converted = data.decode(encoding).encode()
        if b"\0" not in converted:
            return converted
    except (UnicodeError, LookupError):
        pass
    raise TaskCreationError(
        f"{subject} is no image, PDF or {encoding} text. {_SUPPORTED} For text in another "
        "encoding, name it: media_type='text/plain; charset=cp1252'."
    )


def _type_by_name(name: str | None) -> str:
    return _SUFFIXES.get(PurePosixPath(name or "").suffix.lower(), "")
