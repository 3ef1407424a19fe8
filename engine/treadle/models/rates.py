"""How much an engine may ask of a model, and how a model says that it was too much."""

from __future__ import annotations

import attrs

from treadle.errors import ModelError
from treadle.models.fields import count

_optional_count = attrs.validators.optional(count)


@attrs.frozen(kw_only=True)
class Rate:
    """What all of an engine's executions together may ask of one model. For `Engine(rates=...)`.

    Requests are spaced evenly. Tokens, input and output, are counted over the last 60 seconds.
    `max_concurrency` is the most calls at once. A call past any of these waits for its turn.
    """

    requests_per_minute: int | None = attrs.field(default=None, validator=_optional_count)
    tokens_per_minute: int | None = attrs.field(default=None, validator=_optional_count)
    max_concurrency: int | None = attrs.field(default=None, validator=_optional_count)


class RateLimitError(ModelError):
    """A transient failure, such as HTTP 429, that makes the model's other calls wait too."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message, "transient", retry_after=retry_after)
