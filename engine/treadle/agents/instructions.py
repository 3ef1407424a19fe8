"""An agent's own part of its system prompt: its instructions and its standing documents."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from treadle.agents.functions.context import RunContext
from treadle.errors import DefinitionError

_ABOUT_DOCUMENTS = "These documents are for your reference."
# Only our own tags are escaped, so that code and markup in a document read as they were written.
_OUR_TAG = re.compile(r"<(?=[\s/]*documents?\b)", re.IGNORECASE)
_LABEL_ESCAPES = str.maketrans({'"': "&quot;", "<": "&lt;", ">": "&gt;"})


@attrs.frozen
class Document:
    """A text that an agent always has in its prompt, such as a policy. For `Agent(documents=...)`.

    Args:
        id: What the model can cite it by. No two documents of an agent have the same.
        text: The content.
        title: Its heading.
        source: Where it comes from, such as a URL. It is shown to the model, and never opened.
    """

    id: str
    text: str = attrs.field(repr=False)
    title: str | None = attrs.field(default=None, kw_only=True)
    source: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self, recurse=False).items():
            if not (isinstance(value, str) or (value is None and name in ("title", "source"))):
                raise DefinitionError(
                    f"Document {self.id!r}: {name} must be text, not {type(value).__name__}."
                )
        if not self.id.strip():
            raise DefinitionError("A document's id must not be empty.")


class Instructions:
    """The parts in their order, with the documents before the first that is a function.

    Providers cache a prompt from its start, so what can change goes as late as it may.
    """

    def __init__(self, given: Any, documents: Sequence[Document]) -> None:
        parts = as_parts(given)
        first = next((n for n, part in enumerate(parts) if callable(part)), len(parts))
        self.fixed = joined([*parts[:first], _shown(documents)])
        self._rest: Sequence[str | Callable[[RunContext[Any]], Any]] = parts[first:]
        self.is_dynamic = bool(self._rest)

    async def text(self, ctx: RunContext[Any]) -> str:
        """All of it, for one model call. What a function raises comes through."""
        texts = [self.fixed]
        for part in self._rest:
            given = part(ctx) if callable(part) else part
            for text in as_parts(await given if inspect.isawaitable(given) else given):
                if not isinstance(text, str):
                    raise DefinitionError(
                        f"Its instructions function gave {type(text).__name__}, not text."
                    )
                texts.append(text)
        return joined(texts)


def as_parts(instructions: Any) -> Sequence[Any]:
    return instructions if isinstance(instructions, list | tuple) else [instructions]


def joined(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


def _shown(documents: Sequence[Document]) -> str:
    if not documents:
        return ""
    return "\n".join([_ABOUT_DOCUMENTS, "<documents>", *map(_wrapped, documents), "</documents>"])


def _wrapped(document: Document) -> str:
    labels = {"id": document.id, "title": document.title, "source": document.source}
    attributes = " ".join(
        f'{name}="{" ".join(value.split()).translate(_LABEL_ESCAPES)}"'
        for name, value in labels.items()
        if value
    )
    return f"<document {attributes}>\n{_OUR_TAG.sub('&lt;', document.text)}\n</document>"
