"""Breaks the engine on purpose, to see that the simulator notices."""

from itertools import islice

from tests.simulation import simulate
from tests.simulation.themes import seeds_of


def always(value):
    return lambda real, *args, **options: value


def is_caught(theme, invariant, words, owner, name, broken, store, monkeypatch, seeds=None):
    """`broken` is given the real `owner.name` and its arguments. `words` are in the violation."""
    is_table = isinstance(owner, dict)
    real = owner[name] if is_table else getattr(owner, name)
    replace = monkeypatch.setitem if is_table else monkeypatch.setattr
    replace(owner, name, lambda *args, **options: broken(real, *args, **options))
    seeds = islice(seeds or seeds_of(theme), 300)
    violations = (each for seed in seeds for each in simulate(seed, store).violations)
    return any(found == invariant and words in detail for found, detail in violations)
