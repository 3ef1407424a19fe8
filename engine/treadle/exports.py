"""Lets a package export names whose modules most programs never need."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module


def on_first_use(
    package: str, exports: Mapping[str, Sequence[str]], submodules: Sequence[str] = ()
) -> None:
    """Export names from `package`, given by the module below it that defines them.

    `submodules` are those that can be reached as its attributes, with no import of their own.
    """
    homes = {name: module for module, its in exports.items() for name in its}
    names = vars(sys.modules[package])

    def find(name: str) -> object:
        if name in submodules:
            return import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        names[name] = getattr(import_module(f"{package}.{homes[name]}"), name)
        return names[name]

    names.update(__getattr__=find, __dir__=lambda: sorted({*names, *homes}))
