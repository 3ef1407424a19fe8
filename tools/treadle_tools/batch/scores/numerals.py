"""Numbers as truths and answers spell them."""

from __future__ import annotations

import re
from decimal import Decimal

_EXPONENT = r"(?:[eE][-+]?[0-9]{1,3})?"
_PLAIN = re.compile(rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}")
_SEPARATORS = "'\u2019\u00a0\u2009\u202f"
_LAKHS = r"[0-9]{1,2}(?:,[0-9]{2}){1,8},[0-9]{3}"  # bounded, or a long list takes quadratic time
_COMMAS = rf"(?:{_LAKHS}|[0-9]{{1,3}}(?:,[0-9]{{3}})+)(?![0-9])(?:\.[0-9]+)?"
_POINTS = r"[1-9][0-9]{0,2}(?:(?:\.[0-9]{3})+,[0-9]+|(?:\.[0-9]{3}){2,}(?![0-9]))"
_SPACES = rf"[0-9]{{1,3}}(?:[{_SEPARATORS}][0-9]{{3}})+(?![0-9])(?:[.,][0-9]+)?"
_GROUPED = re.compile(rf"[-+]?(?:{_COMMAS}|{_POINTS}|{_SPACES})")
_ONE_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+")
_IN_PROSE = re.compile(
    r"(?<![0-9A-Za-z.])(?:-[$€£]?)?"
    rf"(?:{_COMMAS}|{_POINTS}|{_SPACES}|[0-9]+(?:\.[0-9]+)?|\.[0-9]+){_EXPONENT}"
)
_POWER_OF_A_UNIT = re.compile(r"(?<=[A-Za-z}])\^(?:[23]|\{[23]\})(?![0-9])")
# The 4 of 3/4, and the 3 of 10^3, are not what the answer says.
_BEFORE_A_PART = re.compile(r"(?:[0-9]/|\^[{(]?|frac\{[^{}]*\}\{|\\sqrt\{)\Z")
_SPREADSHEET_EXPONENT = re.compile(r"-?[0-9](?:\.[0-9]+)?[eE][-+][0-9]{1,2}")
_ASCII = str.maketrans(
    "\N{MINUS SIGN}\N{EN DASH}" + "".join(map(chr, range(0xFF0D, 0xFF1A))), "---./0123456789"
)


def number_in(text: str, *, comma_is_thousands: bool) -> Decimal | None:
    """The number that the whole text is. 1,234 is one number in London and another in Paris."""
    text = text.strip().translate(_ASCII)
    if _ONE_COMMA.fullmatch(text) and not comma_is_thousands:
        return None
    plain = _ungrouped(text.replace(" ", "\u00a0"))
    return Decimal(plain) if _PLAIN.fullmatch(plain) else None


def groups_with_points(text: str) -> bool:
    """Such as 1.234,5 and 1.234.567."""
    return bool(re.fullmatch(rf"[-+]?{_POINTS}", text.strip()))


def may_group_with_a_point(text: str) -> bool:
    """Such as 1.234."""
    return bool(re.fullmatch(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}", text.strip()))


def last_number(answer: str) -> Decimal | None:
    whole = number_in(answer, comma_is_thousands=True)
    if whole is not None:
        return whole
    text = _POWER_OF_A_UNIT.sub("", _prose(answer).replace("...", " "))
    found = list(_IN_PROSE.finditer(text))
    if not found or _BEFORE_A_PART.search(text[: found[-1].start()][-40:]):
        return None
    digits, mark, exponent = re.sub("[$€£]", "", found[-1][0]).lower().partition("e")
    return Decimal(_ungrouped(digits) + mark + exponent)


def respelled(text: str) -> str:
    """The text with 1,250, 1250.0 and 1.25E+03 as 1250. 007 and 1.10 may be names, and stay."""

    def plainly(found: re.Match[str]) -> str:
        number = _ungrouped(found[0])
        if _SPREADSHEET_EXPONENT.fullmatch(number):
            return f"{Decimal(number).normalize():f}"
        in_version = found.string[found.end() : found.end() + 2].lstrip(".").isdigit()
        return number if in_version else re.sub(r"(?<=[0-9])\.0+$", "", number)

    return _IN_PROSE.sub(plainly, _prose(text))


def _prose(text: str) -> str:
    return text.translate(_ASCII).replace("{,}", ",")  # LaTeX writes 1{,}000


def _ungrouped(text: str) -> str:
    """Without thousands separators, and with a decimal point."""
    if not _GROUPED.fullmatch(text):
        return text
    separator = text.lstrip("-+0123456789")[0]
    return re.sub(f"[{_SEPARATORS}]", "", text.replace(separator, "")).replace(",", ".")
