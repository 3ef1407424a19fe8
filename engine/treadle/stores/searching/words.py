"""Brings stored text and a query to one form, in which a match is a plain substring."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from treadle.execution.data.values import Json

MOST_INDEXED = 20_000
"""Characters of one input, or of one call's arguments."""

# The accents of Latin, Greek and Cyrillic, the optional vowels of Hebrew and Arabic, and invisible
# characters that come along with pasted text. Other scripts cannot be read without their marks.
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f"
    "\u00ad\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]"
)
# Unicode does not take these letters apart. Phones and editors put in the curly quotes.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "æ": "ae", "œ": "oe", "\u0131": "i"}
    | {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
)
_SHORT_AMOUNT = re.compile(r"-?\d+(\.\d)?")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def words_in(text: str) -> list[str]:
    """Each of its words once, folded."""
    if text.isascii():
        text = text.lower()
    else:
        bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
        text = unicodedata.normalize("NFC", bare).translate(_PLAIN)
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
        elif isinstance(value, int | float):
            texts.append(_as_amount(str(value)))
        elif value is not None:
            texts.append(value)
    return texts


def _as_amount(number: str) -> str:
    """With two decimals, so that 80.5 is found by "80.50" as well as by "80.5"."""
    if not (found := _SHORT_AMOUNT.fullmatch(number)):
        return number
    return f"{number}0" if found[1] else f"{number}.00"
