"""Where a server is. Arguments, variables, headers and a URL's query may all hold secrets."""

from __future__ import annotations

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import attrs

from treadle import DefinitionError, RunContext

HeadersFunction = Callable[[RunContext[Any]], Mapping[str, str] | Awaitable[Mapping[str, str]]]

_SHORTEST_SECRET = 8


def redacted(text: str, secrets: Iterable[str]) -> str:
    """`text` without these secrets, as they are or as JSON or a URL would quote them."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            for form in (secret, json.dumps(secret)[1:-1], quote(secret, "", errors="replace")):
                text = text.replace(form, "[redacted]")
    return text


def _check_texts(
    endpoint: object, field: attrs.Attribute[Mapping[str, str]], value: object
) -> None:
    if not isinstance(value, Mapping):
        raise DefinitionError(f"An MCP server's {field.name} must be a dict of strings.")
    for key, text in value.items():
        if not (isinstance(key, str) and isinstance(text, str)):
            raise DefinitionError(
                f"An MCP server's {field.name}[{key!r}] must be text, not {type(text).__name__}."
            )


@attrs.frozen(repr=False)
class StdioEndpoint:
    """A program to start, which speaks on its standard input and output."""

    command: str
    args: tuple[str, ...]
    env: Mapping[str, str] = attrs.field(validator=_check_texts)
    cwd: str | None

    def __str__(self) -> str:
        return self.command

    def secrets(self) -> list[str]:
        return list(self.env.values())


@attrs.frozen(repr=False)
class HttpEndpoint:
    """A server that speaks streamable HTTP."""

    url: str
    headers: Mapping[str, str] = attrs.field(validator=_check_texts)

    def __attrs_post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except (ValueError, AttributeError):
            is_valid = False
        if not is_valid:
            raise DefinitionError("An MCP server's URL must look like https://HOST/PATH.")

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"

    def secrets(self) -> list[str]:
        return [self.url, *self.header_words()]

    def header_words(self) -> list[str]:
        """The parts of each value, since a server may quote a token without `Bearer` or `id=`."""
        values = self.headers.values()
        words = [word.rstrip(";,") for value in values for word in value.split()]
        return [*words, *(word.partition("=")[2] for word in words)]

    async def for_user(self, headers: HeadersFunction, ctx: RunContext[Any]) -> HttpEndpoint:
        """This address, with the headers of one execution."""
        given = headers(ctx)
        given = await given if inspect.isawaitable(given) else given
        # A copy, since the function may fill the same dict again for the next user.
        return HttpEndpoint(self.url, dict(given) if isinstance(given, Mapping) else given)


Endpoint = StdioEndpoint | HttpEndpoint
