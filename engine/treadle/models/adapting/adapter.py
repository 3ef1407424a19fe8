"""What the provider APIs share: one attempt, and what a model learns when it is refused."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import attrs

from treadle.errors import DefinitionError, ModelError, describe, missing_extra
from treadle.execution.data.values import Json, clean_text, excerpt
from treadle.execution.requests import Reply, Request
from treadle.models.adapting.attempts import Api, Attempt, encode
from treadle.models.adapting.mends import Mend, expected_mends, mended
from treadle.models.adapting.refused_media import RefusedMedia, without
from treadle.models.connecting import clients
from treadle.models.connecting.endpoints import Endpoint, find_endpoint, provider_at, url_for
from treadle.models.connecting.failures import failure
from treadle.models.connecting.providers import Provider
from treadle.models.connecting.transports import Transport, timed_out
from treadle.models.content.thoughts import StreamedText
from treadle.models.fields import amount, count, text, text_mapping
from treadle.models.rates import RateLimitError

T = TypeVar("T")

_optional: Any = attrs.validators.optional

_KEEP_ALIVES = ("ping", "keepalive")
_SLACK = 0.01  # a silence may outlast its time-out by this share, so few events move its timer
_MAX_REFUSED = 20_000
_WITHOUT_ATTACHMENTS = "leaves attachments out, and tells the model so"
_REFUSED_BLOCKS = (
    r"(?i)invalid.{1,3}(signature|data).{1,5}in .{0,10}thinking|thinking.{0,80}cannot be modified"
    r"|invalid_encrypted_content|thought.signature is not valid|corrupted thought.signature"
    r"|without its required|items are not persisted|without a corresponding .\w+_tool_result"
    r"|invalid .encrypted_(content|index)"
)


@attrs.define(eq=False, slots=False, repr=False)
class Adapter:
    """A model behind an HTTP API. The environment is read when it is first used."""

    _api: ClassVar[Api]
    _api_maker: ClassVar[Provider]
    _transport_class: ClassVar[type[Transport]]

    name: str = attrs.field(validator=text)
    _base_url: str | None = attrs.field(default=None, kw_only=True, validator=_optional(text))
    _api_key: str | None = attrs.field(default=None, kw_only=True, validator=_optional(text))
    _headers: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, validator=text_mapping)
    _timeout: float | None = attrs.field(default=600, kw_only=True, validator=_optional(amount))
    context_window: int | None = attrs.field(default=None, kw_only=True, validator=_optional(count))
    _provider: str | None = attrs.field(default=None, kw_only=True, validator=_optional(text))
    _structured_output: bool | None = attrs.field(default=None, kw_only=True)
    _client: Any = attrs.field(default=None, kw_only=True)

    _row: Provider = attrs.field(init=False)  # of the table in `providers.py`
    _transport: Transport | None = attrs.field(default=None, init=False)
    # These two are replaced and never changed, so that each attempt keeps those it began with.
    _mends: frozenset[Mend] = attrs.field(default=frozenset(), init=False)
    _refused_blocks: dict[int, None] = attrs.field(factory=dict, init=False)
    _refused_media: RefusedMedia = attrs.field(factory=RefusedMedia, init=False)

    def __attrs_post_init__(self) -> None:
        self._row = self._api_maker
        if self._client is not None:
            if self._base_url or self._api_key:
                raise DefinitionError(
                    f"{self!r} has a client, which knows its URL and key. Leave out base_url and "
                    "api_key."
                )
            self._transport_class.endpoint_of(self._client, {})

    @classmethod
    def _served_by(cls, row: Provider, name: str) -> Self:
        model = cls(name)
        model._row = row
        return model

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def provider(self) -> str:
        """Whose prices apply: the one given, a well-known host's, or else the API maker's."""
        return self._provider or self._host() or self._row.prices

    def prepare(self) -> None:
        """Import the SDK, and check the URL and key. Blocks. Raises `DefinitionError`."""
        self._prepared()

    async def generate(self, request: Request) -> Reply:
        """Make one attempt. Raises `ModelError`, whose kind says whether to make another."""
        from anyio import to_thread

        transport = self._transport or await to_thread.run_sync(self._prepared)
        attempt = self._attempt(request, self._mends)
        shown_length = 0

        def show(piece: StreamedText) -> None:
            nonlocal shown_length
            if piece.reasoning and request.settings.show_reasoning:
                request.on_reasoning(piece.reasoning)
            if piece.text:
                shown_length += len(piece.text)
                request.on_text(piece.text)

        try:
            reply = await self._ask(attempt, show)
        except Exception as error:
            failed = transport.failure_of(error)
            if failed is None:
                raise
        else:
            show(StreamedText(reply.text[shown_length:]))
            return reply
        # Raised out here so that the SDK's error, which can quote the key, is not its context.
        raise self._explained(failed, request, attempt, transport.endpoint)

    def _api_for(self, request: Request, mends: frozenset[Mend]) -> Api:
        return self._api

    def _attempt(self, request: Request, mends: frozenset[Mend]) -> Attempt:
        host = self._host()
        mends |= expected_mends(host, self.name)
        left_out = self._refused_media.places_in(request.messages)
        request = attrs.evolve(request, messages=without(request.messages, left_out))
        return Attempt(
            self._api_for(request, mends),
            self.name,
            mended(request, mends),
            host,
            self._provider or host or self._row.prices,
            self._structured_output,
            mends,
            self._refused_blocks,
            left_out,
        )

    async def _ask(self, attempt: Attempt, show: Callable[[StreamedText], None]) -> Reply:
        answer = await self._exchange(attempt, attempt.body(), show)
        return in_format(attempt.api.read, attempt, answer)

    async def _exchange(
        self, attempt: Attempt, body: dict[str, Json], show: Callable[[StreamedText], None]
    ) -> Json:
        """The body of the server's answer, whether it came whole or as a stream."""
        import anyio

        api, assembler = attempt.api, attempt.api.assembler()
        timeout = math.inf if self._timeout is None else self._timeout
        has_reasoned = False

        # A socket's time-out would not do: gateways send keep-alives while nothing happens.
        def on_event(event: Json) -> None:
            nonlocal has_reasoned
            piece = in_format(assembler.add, event)
            has_reasoned |= bool(piece.reasoning)
            show(piece)
            due = anyio.current_time() + timeout
            if due > silence.deadline and event.get("type") not in _KEEP_ALIVES:
                silence.deadline = due + timeout * _SLACK

        with anyio.move_on_after(timeout) as silence:
            post = self._prepared().post
            data = await post(api.path(attempt), encode(body), attempt.stream, on_event)
        if silence.cancelled_caught:
            raise timed_out()
        if data is None:
            answer = in_format(assembler.body)
        else:
            answer = in_format(_unless_error, json.loads(data.decode("utf-8-sig", "replace")))
        # Some streams, too, have the reasoning only in their last event.
        if attempt.request.settings.show_reasoning and not has_reasoned:
            show(StreamedText(reasoning=in_format(api.reasoning, answer)))
        return answer

    def _explained(
        self, error: ModelError, request: Request, attempt: Attempt, endpoint: Endpoint
    ) -> ModelError:
        refusal = endpoint.redact(str(error))
        kind, message = error.kind, excerpt(refusal, 1000).rstrip(". \n")
        mend = None
        if kind == "invalid_request":
            mend = self._learn(refusal[:10_000], request, attempt)
        elif kind == "context_overflow":
            is_too_large = self._refused_media.learn_overflow(request.messages, attempt.left_out)
            mend = _WITHOUT_ATTACHMENTS if is_too_large else None
        if mend:
            kind, message = "transient", f"{message}. The next attempt {mend}"
        elif kind == "auth":
            message += f". Check {self._source_of_key()}"
        message = clean_text(f"{self._label} at {endpoint.host}: {message}.")
        if isinstance(error, RateLimitError):
            return RateLimitError(message, retry_after=error.retry_after)
        return ModelError(message, kind, retry_after=error.retry_after, mended=bool(mend))

    def _learn(self, refusal: str, request: Request, attempt: Attempt) -> str | None:
        """Take up a mend for this refusal, if there is one, and say what it does."""
        # A signature can be bound to the key, the instructions, the tools and the earlier messages.
        # After a handover or a summary, a thread would otherwise be refused for ever.
        if re.search(_REFUSED_BLOCKS, refusal) and (marks := attempt.marks()):
            self._refused_blocks = dict.fromkeys([*self._refused_blocks][-_MAX_REFUSED:] + marks)
            return "leaves the earlier reasoning out"
        for mend in Mend:
            if mend in attempt.mends or not mend.answers(refusal):
                continue
            if self._attempt(request, attempt.mends | {mend}).body() != attempt.body():
                self._mends |= {mend}
                return mend.action
        if self._refused_media.learn(request.messages, attempt.left_out, refusal):
            return _WITHOUT_ATTACHMENTS
        return None

    def _prepared(self) -> Transport:
        if self._transport is None:  # threads that race here all compute the same
            try:
                self._transport = self._connect()
            except ImportError as error:
                raise missing_extra(f"The model {self._label!r}", self._row.extra) from error
        return self._transport

    def _connect(self) -> Transport:
        row, kind, headers = self._row, self._transport_class, dict(self._headers)
        if self._client is not None:
            return kind(kind.endpoint_of(self._client, headers), None, self._client)
        kind.import_sdk()
        if not row.cloud:
            endpoint = find_endpoint(row, self._base_url, self._api_key, headers, self._label)
            return kind(endpoint, getattr(clients, row.client)(endpoint))
        try:
            make = getattr(clients, row.client)()
            return kind(kind.endpoint_of(make(http_client=None), headers), make)
        except ImportError:
            raise
        except Exception as error:  # each cloud has its own errors for a lack of credentials
            message = f"The model {self._label!r} cannot be set up: {describe(error)}"
            raise DefinitionError(message) from error

    def _host(self) -> str | None:
        """Who is known to serve this model. An API maker's prefix also leads to others' servers."""
        if self._row.prices != self._api_maker.prices or self._row.cloud:
            return self._row.prices
        if self._transport:
            return provider_at(self._transport.endpoint.url)
        if self._client is not None:
            return provider_at(self._transport_class.endpoint_of(self._client, {}).url)
        return provider_at(url_for(self._row, self._base_url))

    def _source_of_key(self) -> str:
        if self._client is not None or self._row.cloud:
            return "the credentials, and that they may use this model"
        return f"{self._row.key_variables[0]}, or the model's api_key"

    @property
    def _label(self) -> str:
        return f"{self._row.prefix}:{self.name}"


def in_format(read: Callable[..., T], *arguments: Any) -> T:
    """Call a function that reads what a server sent, and trusts it to be in the API's format."""
    try:
        return read(*arguments)
    except (AttributeError, LookupError, TypeError) as error:
        raise ModelError(
            f"its reply is not in this API's format ({describe(error)}). Check the base URL"
        ) from error


def _unless_error(body: Json) -> Json:
    if body.get("error"):
        raise failure(body)
    return body
