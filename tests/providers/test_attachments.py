import base64

import pytest

from treadle import attach
from treadle.errors import TaskCreationError
from treadle.execution.data.values import check_size
from treadle.models.content import attachments


@pytest.mark.parametrize(
    ("data", "name", "media_type"),
    [
        (b"\x89PNG\r\n\x1a\n..", "a", "image/png"),
        (b"\xff\xd8\xff\xe0..", "mislabelled.png", "image/jpeg"),
        (b"GIF89a..", "a.txt", "image/gif"),
        (b"RIFF\n\0\0\0WEBP", "a", "image/webp"),
        (b"%PDF-1.4\n\xe2\xe3", "a", "application/pdf"),
        (b"a,b\r\n1,2", "A.CSV", "text/csv"),
        (b"print('%PDF-')", "a.py", "text/plain"),
    ],
)
def test_files_and_bytes(tmp_path, data, name, media_type):
    (tmp_path / name).write_bytes(data)
    made = attach(tmp_path / name)
    assert (made.media_type, made.name, base64.b64decode(made.data)) == (media_type, name, data)
    assert made == attach(str(tmp_path / name)) == attach(data, name=name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_with_a_byte_order_mark_becomes_utf8(encoding):
    assert base64.b64decode(attach("\ufeffnaïve 🙂".encode(encoding)).data) == "naïve 🙂".encode()


def test_a_named_charset():
    made = attach("5 €".encode("cp1252"), "Text/CSV; charset=cp1252")
    assert (made.media_type, base64.b64decode(made.data)) == ("text/csv", "5 €".encode())


def test_urls():
    made = attach("https://example.com/My%20Cat.JPG?size=2")
    assert (made.media_type, made.name, made.data) == ("image/jpeg", "My Cat.JPG", None)
    assert attach("https://example.com/7", "application/pdf").url == "https://example.com/7"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((b"",), "is empty"),
        ((b"PK\x03\x04\0\0",), "no image, PDF or utf-8 text"),
        ((b"caf\xe9",), "charset=cp1252"),
        ((b"text", "image/png"), "damaged"),
        ((b"text", "audio/wav"), "cannot read"),
        (("no-such-file.png",), "no-such-file.png.*cannot be attached"),
        ((".",), "not a regular file"),
        (("a\0b",), "cannot be attached"),
        ((7,), "not int"),
        (("ftp://example.com/a.png",), "http or https"),
        (("https://[/a.png",), "http or https"),
        (("https://example.com/7",), "Pass media_type"),
        (("https://example.com/a.txt",), "Download the text"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(TaskCreationError, match=message):
        attach(*arguments)


def test_the_largest_attachment_fits_in_the_log():
    largest = b"%PDF-".ljust(attachments.MAX_BYTES)
    check_size(attach(largest).data)
    with pytest.raises(TaskCreationError, match="larger than 23 MiB"):
        attach(largest + b" ")
