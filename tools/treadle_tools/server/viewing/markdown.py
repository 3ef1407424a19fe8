"""Markdown as a tree of a few kinds of element, from which the page builds its nodes.

No HTML is made or read on the way, so there is nothing to sanitise.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from msgspec import Struct

LONGEST = 50_000  # characters
LONGEST_REMEMBERED = 4_000
MOST_TOKENS = 20_000  # a short text can describe a vast, empty table
DEEPEST = 20

# An image would be loaded. A reference's definition is text that the reader would never see.
_PARSER = MarkdownIt("js-default").disable(["image", "reference"])


class PageElement(Struct, omit_defaults=True):
    """`href` is a link's, `start` an ordered list's, and `align` a table cell's."""

    tag: str
    children: list[PageElement | str]
    href: str | None = None
    start: int | None = None
    align: str | None = None


Nodes = list[PageElement | str]


def parse(text: str) -> Nodes | None:
    """Gives `None` for a text that is too large, which the page then shows as it is."""
    if len(text) > LONGEST:
        return None
    return _parse(text) if len(text) > LONGEST_REMEMBERED else _remembered(text)


def _parse(text: str) -> Nodes | None:
    tokens = _PARSER.parse(text)
    return _nodes(tokens) if len(tokens) <= MOST_TOKENS else None


# Each step of a replay shows nearly the same messages as the step before.
_remembered = lru_cache(maxsize=256)(_parse)


def _nodes(tokens: Sequence[Token]) -> Nodes:
    path: list[Nodes] = [[]]
    for token in tokens:
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting == 1:
            element = _opened(token)
            path[-1].append(element)
            # Emphasis can be nested without end, and neither JSON nor a browser could follow it.
            path.append(element.children if len(path) < DEEPEST else path[-1])
        elif token.nesting == -1:
            path.pop()
        else:
            path[-1].extend(_leaves(token))
    return path[0]


def _opened(token: Token) -> PageElement:
    href, start, style = map(token.attrs.get, ("href", "start", "style"))
    return PageElement(
        token.tag,
        [],
        href=None if href is None else str(href),
        start=None if start is None else int(start),
        align=None if style is None else str(style).removeprefix("text-align:"),
    )


def _leaves(token: Token) -> Nodes:
    match token.type:
        case "inline":
            return _nodes(token.children or ())
        case "fence" | "code_block":
            return [PageElement("pre", [token.content.removesuffix("\n")])]
        case "code_inline":
            return [PageElement("code", [token.content])]
        case "softbreak" | "hardbreak" | "hr":
            return [PageElement(token.tag, [])]
    return [token.content] if token.content else []
