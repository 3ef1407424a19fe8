import sys
from decimal import Decimal

import pytest

from treadle import DefinitionError, Price, Usage
from treadle.models.connecting.endpoints import _PROVIDERS
from treadle.models.prices import find_price

USAGE = Usage(1000, 100, cached=600, cache_write=300, reasoning=50)


def test_own_prices():
    assert Price(3, 15, 0.3, 3.75).cost(USAGE) == pytest.approx((300 + 180 + 1125 + 1500) / 1e6)
    assert Price(3, 15).cost(USAGE) == pytest.approx(4500 / 1e6)
    assert Price(3, 15, cached=0).cost(Usage(10, 0, cached=99)) == 0


@pytest.mark.parametrize("wrong", [-1, "3", None, float("inf")])
def test_a_wrong_price_is_refused(wrong):
    with pytest.raises(DefinitionError, match=r"Price\(output=\)"):
        Price(1, wrong)


def test_listed_prices():
    cost = find_price("claude-sonnet-4-5", "anthropic")
    assert cost(USAGE) == pytest.approx(Price(3, 15, 0.3, 3.75).cost(USAGE))
    assert cost(Usage(10, 0, cached=99)) == pytest.approx(3 / 1e6)
    assert find_price("gpt-5", None)(Usage(1000, 100)) == pytest.approx(2250 / 1e6)


def test_a_long_prompt_pays_the_higher_tier(monkeypatch):
    from genai_prices import data_snapshot, types

    # A list of our own, since real prices change with the date.
    tiers = types.TieredPrices(Decimal(1), [types.Tier(200_000, Decimal(2))])
    model = types.ModelInfo("m", types.ClauseEquals("m"), prices=types.ModelPrice(input_mtok=tiers))
    listed = data_snapshot.DataSnapshot([types.Provider("p", "P", "", models=[model])], False)
    monkeypatch.setattr(data_snapshot, "get_snapshot", lambda: listed)
    cost = find_price("m", "p")
    assert (cost(Usage(100_000, 0)), cost(Usage(300_000, 0))) == (0.1, 0.6)


def test_no_price_is_not_free(monkeypatch):
    assert find_price("my-model", "openai") is find_price("gpt-5", "nobody") is None
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert find_price("gpt-5", "openai") is None


def test_known_hosts_have_price_lists():
    from genai_prices.data import providers

    assert set(_PROVIDERS.values()) <= {provider.id for provider in providers}
