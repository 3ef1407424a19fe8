"""Writes docs/reference/api.md from the public names: `python -m tests.public_api`.

That page is also the pin. What is on it stays for good, so a change may only add to it.
"""

import ast
import enum
import importlib
import inspect
from functools import cache
from pathlib import Path
from types import UnionType

import attrs

from treadle.stores import queries

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "api.md"
MODULES = (
    "treadle",
    "treadle.events",
    "treadle.models",
    "treadle.stores",
    "treadle.testing",
    "treadle_tools.batch",
    "treadle_tools.local",
    "treadle_tools.mcp",
    "treadle_tools.server",
    "treadle_tools.worker",
)
INTRODUCTION = """\
# Python API

Every public name, with its signature. The docstrings say more: `help(treadle.Engine)`. Anything
that is not here is private, and may change. The [log format](log-format.md) describes the events.

A class has the members of the bases in brackets too. An error with no signature takes its base's.
Any other class with none is a base or a protocol, or is handed to you by a function.
"""
# Their constructors are private: a function or a class method gives them.
HANDED_OUT = {"MCPServer", "Stream", "SyncStream", "TaskExecution", "TreadleApp"}
OPERATIONS = {
    "__enter__": "`with`",
    "__aenter__": "`async with`",
    "__iter__": "`for`",
    "__aiter__": "`async for`",
    "__next__": "`next()`",
    "__len__": "`len()`",
    "__getitem__": "`[]`",
    "__add__": "`+`",
}


def default_of(value):
    if isinstance(value, enum.StrEnum):
        return repr(value.value)
    return repr(value) if value is None or type(value) in (bool, int, float, str) else "..."


def keywords_of(parameter, function):
    """The keys behind `**options: Unpack[SomeTypedDict]`."""
    text = str(parameter.annotation)
    if text.startswith("Unpack["):
        options = (vars(queries) | inspect.unwrap(function).__globals__)[text[7:-1]]
        return [f"{name}=..." for name in options.__annotations__]
    return [f"**{parameter.name}"]


def signature_of(function):
    parts, starred = [], False
    for each in inspect.signature(function).parameters.values():
        if each.name in ("self", "cls") or each.name.startswith("_"):
            continue
        if each.kind is each.VAR_POSITIONAL:
            parts.append(f"*{each.name}")
            starred = True
            continue
        if each.kind is each.VAR_KEYWORD:
            names = keywords_of(each, function.__init__ if inspect.isclass(function) else function)
        else:
            default = "" if each.default is each.empty else f"={default_of(each.default)}"
            names = [each.name + default]
        if each.kind >= each.KEYWORD_ONLY and not starred and not names[0].startswith("**"):
            parts.append("*")
            starred = True
        parts += names
    return f"({', '.join(parts)})"


def summary_of(value):
    text = (value.__doc__ or "").strip() if not isinstance(value, str | int) else ""
    return " ".join(text.split("\n\n")[0].split())


def line(code, value=None, indent=""):
    summary = "" if value is None else summary_of(value)
    return f"{indent}- `{code}`" + (f": {summary}" if summary else "")


def function_line(name, function, indent=""):
    prefix = "async " if inspect.iscoroutinefunction(function) else ""
    return line(f"{prefix}{name}{signature_of(function)}", function, indent)


def own_bases(cls):
    return [base for base in reversed(cls.__mro__) if base.__module__.startswith("treadle")]


@cache
def classes_in(module_name):
    tree = ast.parse(inspect.getsource(importlib.import_module(module_name)))
    return {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}


def attributes_of(cls):
    """The names that its body declares, or that its methods assign to `self`."""
    source = classes_in(cls.__module__)[cls.__name__]
    declared = [node.target.id for node in source.body if isinstance(node, ast.AnnAssign)]
    assigned = {
        node.attr
        for node in ast.walk(source)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }
    return [*declared, *sorted(assigned)]


def members_of(cls):
    bases = own_bases(cls)
    attributes = dict.fromkeys(name for base in bases for name in attributes_of(base))
    return attributes | {name: value for base in bases for name, value in vars(base).items()}


def member_lines(cls):
    """By name: an indented line, or a bare name to be listed with others."""
    fields = attrs.fields_dict(cls) if attrs.has(cls) else {}
    found = {}
    for name, value in members_of(cls).items():
        if name in OPERATIONS:
            found[name] = OPERATIONS[name]
        elif name.startswith(("_", "test_")):
            continue
        elif isinstance(value, classmethod | staticmethod) or inspect.isfunction(value):
            found[name] = function_line(name, getattr(cls, name), "  ")
        elif isinstance(value, property) and value.__doc__:
            found[name] = line(name, value, "  ")
        elif name not in fields:
            found[name] = f"`{name}`"
    return found


def is_public(cls):
    return any(cls.__name__ in importlib.import_module(name).__all__ for name in MODULES)


def heading_of(name, cls, bases):
    is_error = issubclass(cls, BaseException)
    makers = [b for b in own_bases(cls) if {"__init__", "__new__"} & vars(b).keys()]
    is_made = cls in makers if is_error else makers and not getattr(cls, "_is_protocol", False)
    code = name + (signature_of(cls) if is_made and name not in HANDED_OUT else "")
    named = ", ".join(f"`{base.__name__}`" for base in bases)
    return f"- `{code}`" + (f" ({named})" if named else "") + f": {summary_of(cls)}"


def shown_bases(cls):
    """Its bases, with the bases of a private one in its place."""
    return [
        shown
        for base in cls.__bases__
        for shown in (
            [base] if is_public(base) or issubclass(base, BaseException) else shown_bases(base)
        )
    ]


def class_lines(name, cls):
    if issubclass(cls, enum.Enum):
        return [line(f"{name}: {', '.join(each.value for each in cls)}", cls)]
    bases = list(dict.fromkeys(shown_bases(cls)))
    inherited = {n: text for base in bases for n, text in member_lines(base).items()}
    # An override with no docstring and the same signature is the start of its base's line.
    own = {n: text for n, text in member_lines(cls).items() if text not in inherited.get(n, "")}
    lines = [heading_of(name, cls, bases), *(t for t in own.values() if t.startswith(" "))]
    if bare := [t for n, t in own.items() if not t.startswith(" ") and n not in OPERATIONS]:
        lines.append(f"  - {', '.join(bare)}")
    if operations := [text for n, text in OPERATIONS.items() if n in own]:
        lines.append(f"  - Works with {', '.join(operations)}")
    return lines


def render():
    lines, seen = [INTRODUCTION], {}
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        lines += [f"## {module_name}", ""]
        again = []
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if seen.setdefault((name, id(value)), module) is not module:
                again.append(f"`{name}`")
            elif inspect.isclass(value):
                lines += class_lines(name, value)
            elif inspect.isfunction(value):
                lines.append(function_line(name, value))
            elif isinstance(value, UnionType):
                lines.append(f"- `{name}`: A union, for annotations.")
            else:
                lines.append(
                    line(f"{name} = {value!r}" if isinstance(value, str | int) else name, value)
                )
        lines += [f"- As above: {', '.join(again)}", ""] if again else [""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
