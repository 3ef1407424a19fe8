"""An engine's models: resolved once, made ready off the event loop, priced and throttled."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from treadle.errors import DefinitionError
from treadle.execution.usage import Usage
from treadle.models.base import Model
from treadle.models.connecting.providers import names_meant_by
from treadle.models.prices import Price, find_price
from treadle.models.rates import Rate
from treadle.models.registry import resolve_model
from treadle.os_threads import start_daemon
from treadle.runtime.loops import finished
from treadle.runtime.throttle import Throttle, Throttles

T = TypeVar("T")
Pricer = Callable[[Usage], float]


class ModelPool:
    """Shared by all of an engine's drives, on any number of event loops."""

    def __init__(
        self, prices: Mapping[str, Price] | None, rates: Mapping[str, Rate] | None = None
    ) -> None:
        if not _maps_names_to(Price, prices):
            raise DefinitionError("prices must map each model's name to a Price(input, output).")
        if not _maps_names_to(Rate, rates):
            raise DefinitionError(
                "rates must map each model's name to a Rate(requests_per_minute=...)."
            )
        self.prices: dict[str, Pricer | None] = {
            name: price.cost
            for key, price in (prices or {}).items()
            for name in names_meant_by(key)
        }
        self._own_prices = frozenset(self.prices)
        self.throttles = Throttles(rates or {})
        self._named: dict[str, Model] = {}
        self._lasting: dict[int, Model] = {}  # held, so that no other object gets the same id
        self._prepared: set[int] = set()
        self._under_way: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def get(self, model: Model | str, *, lasting: bool = False) -> Model:
        if isinstance(model, str):
            if model not in self._named:
                self._named[model] = resolve_model(model)
            found, lasting = self._named[model], True
        elif id(model) in self._lasting:  # it was checked when the engine was built
            return model
        else:
            found = resolve_model(model)
        if lasting:
            self._lasting[id(found)] = found
        return found

    async def price_of(self, model: Model) -> Pricer | None:
        if model.name not in self.prices:
            provider = getattr(model, "provider", None)
            self.prices[model.name] = await self._once(
                model.name, lambda: find_price(model.name, provider)
            )
        return self.prices[model.name]

    def ignores_charge_of(self, model: Model) -> bool:
        """Whether the user's price stands over what a provider says it charged.

        A cost that the user's own model gives is the user's word too, and the more exact one.
        """
        from treadle.models.adapting.adapter import Adapter

        return model.name in self._own_prices and isinstance(model, Adapter)

    def throttle_of(self, model: Model) -> Throttle | None:
        """What its calls must pass, if it has a rate or has lately asked for a pause."""
        if not self.throttles.by_key:
            return None
        return self.throttles.find(model, self._string_of(model))

    def pause(self, model: Model, seconds: float) -> None:
        self.throttles.pause(model, self._string_of(model), seconds)

    def _string_of(self, model: Model) -> str | None:
        return next((key for key, made in list(self._named.items()) if made is model), None)

    async def make_ready(self, model: Model, needs_price: bool) -> None:
        """Raises `DefinitionError` for a missing key, extra, file or needed price."""
        if needs_price or getattr(model, "provider", None):
            price = await self.price_of(model)
            if needs_price and price is None:
                raise no_price(model)
        if id(model) not in self._prepared and (prepare := getattr(model, "prepare", None)):
            await self._once(id(model), prepare)
            if id(model) in self._lasting:
                self._prepared.add(id(model))

    async def _once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Do slow work on a thread. Whoever asks for the same meanwhile shares its outcome."""
        key = os.getpid(), key  # a forked child has none of its parent's threads
        with self._lock:
            if (future := self._under_way.get(key)) is None:
                future = self._under_way[key] = start_daemon(work)
        try:
            result: T = await finished(future)
            return result
        finally:
            if future.done() and self._under_way.get(key) is future:
                self._under_way.pop(key, None)

    def close(self) -> None:
        """Close the models that were made here. The caller's own are the caller's to close."""
        for model in self._named.values():
            self._prepared.discard(id(model))
            if close := getattr(model, "close", None):
                close()


def _maps_names_to(kind: type, given: Any) -> bool:
    return not given or (
        isinstance(given, Mapping)
        and all(isinstance(key, str) and isinstance(given[key], kind) for key in given)
    )


def no_price(model: Model) -> DefinitionError:
    return DefinitionError(
        f"max_cost cannot be kept, because the model {model.name!r} has no known price. Give one "
        f"with Engine(prices={{{model.name!r}: Price(input, output)}}), or use max_tokens. "
        "Public prices come with the 'prices' extra."
    )
