"""Descriptions of a tool and its parameters, from a Google, NumPy or Sphinx docstring."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping


@functools.lru_cache(maxsize=1024)
def read_docstring(docstring: str) -> tuple[str, Mapping[str, str]]:
    """The description, and the text for each parameter that has one."""
    text = inspect.cleandoc(docstring).strip()
    if "\n" not in text:
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse("\n" + text)
    except Exception:  # noqa: BLE001 - prose in no known style is still a description
        return text, {}
    notes = {
        name.strip(): " ".join(parameter.description.split())
        for parameter in parsed.params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
    if not notes:
        return text, {}
    # Notes, warnings and examples are written for the caller, so the model gets them too.
    sections = [
        f"{section.args[0].capitalize()}: {section.description}"
        for section in parsed.meta
        if section.description and not isinstance(section, docstring_parser.DocstringParam)
    ]
    return "\n\n".join(filter(None, [(parsed.description or "").strip(), *sections])), notes
