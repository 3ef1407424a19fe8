"""What a type is made of, found without importing pydantic."""

from __future__ import annotations

import dataclasses
import sys
import typing
from collections.abc import Iterator
from typing import Any, get_args, get_origin

import attrs


def is_pydantic_field(value: object) -> bool:
    """Whether `value` came from `pydantic.Field`."""
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def mentions(annotation: Any, seen: set[int]) -> Iterator[Any]:
    """The annotation and all that it mentions, the fields of classes included."""
    yield annotation
    inner = [*get_args(annotation), *filter(None, [get_origin(annotation)])]
    is_alias = type(annotation).__name__ == "TypeAliasType"
    if (is_alias or is_record(annotation)) and id(annotation) not in seen:
        seen.add(id(annotation))
        inner += [annotation.__value__] if is_alias else init_hints(annotation).values()
    for part in inner:
        yield from mentions(part, seen)


def bare(annotation: Any) -> Any:
    """The annotation without its notes and aliases."""
    if get_origin(annotation) is typing.Annotated:
        return bare(get_args(annotation)[0])
    if type(annotation).__name__ == "TypeAliasType":
        return bare(annotation.__value__)
    return bare(annotation.__supertype__) if hasattr(annotation, "__supertype__") else annotation


def class_of(annotation: Any) -> Any:
    return get_origin(bare(annotation)) or bare(annotation)


def is_pydantic(part: Any) -> bool:
    kind = part if isinstance(part, type) else type(part)
    return (
        kind.__module__.partition(".")[0] in ("pydantic", "pydantic_core")
        or hasattr(kind, "__get_pydantic_core_schema__")
        or hasattr(kind, "__pydantic_core_schema__")
    )


def is_beyond_pydantic(part: Any) -> bool:
    # It takes a `typing.TypedDict` only from Python 3.12, and schemas must not vary with that.
    return is_record(part) and not dataclasses.is_dataclass(part)


def is_typed_dict(kind: type) -> bool:
    return hasattr(kind, "__required_keys__")


def is_record(kind: Any) -> bool:
    return (
        isinstance(kind, type)
        and (dataclasses.is_dataclass(kind) or attrs.has(kind) or is_typed_dict(kind))
        and not is_pydantic(kind)
    )


def _declared_fields(kind: Any) -> Any:
    if dataclasses.is_dataclass(kind):
        return dataclasses.fields(kind)
    return attrs.fields(kind) if attrs.has(kind) else ()


def needs_init(kind: Any) -> bool:
    return is_record(kind) and any(
        not field.init
        or getattr(field, "converter", None)
        or getattr(field.default, "takes_self", False)
        for field in _declared_fields(kind)
    )


def field_hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def init_hints(kind: type) -> dict[str, Any]:
    """The types of the fields that a caller gives."""
    hints = field_hints(kind)
    if is_typed_dict(kind):
        markers = (typing.Required, typing.NotRequired)
        return {n: get_args(h)[0] if get_origin(h) in markers else h for n, h in hints.items()}
    return {f.name: hints.get(f.name, f.type or Any) for f in _declared_fields(kind) if f.init}
