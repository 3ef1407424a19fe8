"""What tokens cost: the user's own prices, or those that genai-prices ships."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from treadle.execution.usage import Usage
from treadle.models.fields import amount

_optional_amount = attrs.validators.optional(amount)


@attrs.frozen
class Price:
    """US dollars per million tokens. `cached` and `cache_write` default to the `input` price."""

    input: float = attrs.field(validator=amount)
    output: float = attrs.field(validator=amount)
    cached: float | None = attrs.field(default=None, validator=_optional_amount)
    cache_write: float | None = attrs.field(default=None, validator=_optional_amount)

    def cost(self, usage: Usage) -> float:
        """The cost of the reported tokens in US dollars. Estimated tokens are left out."""
        fresh, cached, written = _input_parts(usage)
        return (
            fresh * self.input
            + cached * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output * self.output
        ) / 1_000_000


def find_price(name: str, provider: str | None) -> Callable[[Usage], float] | None:
    """A quick function from one reply's usage to its cost, or None if the price is unknown.

    `provider` is an id such as `openai`. Without one, the name decides. This blocks while
    the price list is imported, and never uses the network.
    """
    try:
        import genai_prices
    except ImportError:
        return None

    try:
        found = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider)
    except LookupError:
        return None

    def cost(usage: Usage) -> float:
        _, cached, written = _input_parts(usage)
        tokens = genai_prices.Usage(
            input_tokens=usage.input,
            cache_read_tokens=cached,
            cache_write_tokens=written,
            output_tokens=usage.output,
        )
        return float(found.model.calc_price(tokens, found.provider).total_price)

    return cost


def _input_parts(usage: Usage) -> tuple[int, int, int]:
    """Fresh, cached and cache-written tokens. They add up to the input, whatever was reported."""
    cached = min(usage.cached, usage.input)
    written = min(usage.cache_write, usage.input - cached)
    return usage.input - cached - written, cached, written
