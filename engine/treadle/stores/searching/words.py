"""Brings stored text and a query to one form, in which a match is a plain substring."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from treadle.execution.values import Json

MOST_INDEXED = 20_000
"""Characters of one input, or of one call's arguments."""

_ACCENTS = re.compile("[\u0300-\u036f]")  # of Latin, Greek and Cyrillic; other scripts need theirs
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def words_in(text: str) -> list[str]:
    """Each of its words once, folded."""
    if text.isascii():
        text = text.lower()
    else:
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
        text = unicodedata.normalize("NFC", bare).replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
    return list(dict.fromkeys(_UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", text).split()))


def indexed(texts: Iterable[str]) -> str:
    """The shortest go first, so that one long text does not crowd out those beside it."""
    ordered = sorted((text[:MOST_INDEXED] for text in texts), key=len)
    return " ".join(words_in(" ".join(ordered)[:MOST_INDEXED]))


def texts_in(arguments: Json) -> list[str]:
    """The values, and the keys below the top, which may be data and not a parameter's name."""
    texts: list[str] = []
    left = list(arguments.values()) if isinstance(arguments, dict) else [arguments]
    while left:
        value = left.pop()
        if isinstance(value, dict):
            left += [*value, *value.values()]
        elif isinstance(value, list):
            left += value
        elif value is not None:
            texts.append(str(value))
    return texts
