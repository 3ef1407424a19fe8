"""Which schemas providers take, as an answer's and as a tool's."""

from __future__ import annotations

from treadle.execution.data.values import Json, to_text
from treadle.execution.requests import ToolSpec

_KEYWORDS = {
    *("type", "title", "description", "enum", "anyOf"),
    *("items", "properties", "required", "additionalProperties"),
}
_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "enum", "const", "not")
_MAX_DEPTH = 5
_MAX_UNIONS = 16
_MAX_LENGTH = 10_000


def is_enforceable(schema: Json) -> bool:
    """Whether OpenAI and Anthropic both take this schema as it is.

    They answer 400 to any other. Rewriting one to fit would change what it accepts.
    """
    text = to_text(schema)
    return (
        schema.get("type") == "object"
        and len(text) <= _MAX_LENGTH
        and text.count('"anyOf"') <= _MAX_UNIONS
        and _is_plain(schema, _MAX_DEPTH)
    )


def _is_plain(schema: Json, depth: int) -> bool:
    if depth < 0 or not isinstance(schema, dict) or not schema.keys() <= _KEYWORDS:
        return False
    kind = schema.get("type")
    if "anyOf" in schema:
        inner = schema["anyOf"]
    elif kind == "array":
        inner = [schema.get("items")]
    elif kind == "object":
        properties = schema.get("properties", {})
        closed = schema.get("additionalProperties") is False
        if not (properties and closed and set(schema.get("required", ())) == set(properties)):
            return False
        inner = properties.values()
    else:
        return isinstance(kind, str)
    return all(_is_plain(part, depth - 1) for part in inner)


def without_root_union(tool: ToolSpec) -> ToolSpec:
    """The tool with one object for its parameters, which has the properties of every branch.

    That accepts more than the tool does, so the description gives the rule that was taken out.
    Arguments are still checked against the tool's own schema.
    """
    schema = tool.parameters
    rules = {name: schema[name] for name in _NOT_AT_THE_ROOT if name in schema}
    if not rules:
        return tool
    forms, required = _members(schema, schema, _MAX_DEPTH)
    flat = {name: value for name, value in schema.items() if name not in rules}
    flat["type"], flat["required"] = "object", sorted(required)
    flat["properties"] = {
        name: its[0] if len(its) == 1 else {"anyOf": its} for name, its in forms.items()
    }
    description = f"{tool.description}\n\nThe arguments must also satisfy: {to_text(rules)}"
    return ToolSpec(tool.name, description.lstrip(), flat)


def _members(schema: Json, root: Json, depth: int) -> tuple[dict[str, list[Json]], set[str]]:
    """The forms that each property has in any branch, and the properties that all require."""
    if depth < 0 or not isinstance(schema, dict):
        return {}, set()
    forms = {name: [form] for name, form in schema.get("properties", {}).items()}
    required = set(schema.get("required", ()))
    groups = [[branch] for branch in (*schema.get("allOf", ()), _target(schema, root))]
    for group in (*groups, schema.get("anyOf", ()), schema.get("oneOf", ())):
        branches = [_members(branch, root, depth - 1) for branch in group]
        if branches:
            required |= set.intersection(*(names for _, names in branches))
        for its_forms, _ in branches:
            for name, some in its_forms.items():
                known = forms.setdefault(name, [])
                known += [form for form in some if form not in known]
    return forms, required


def _target(schema: Json, root: Json) -> Json:
    """The definition that a schema refers to, if it does."""
    section, _, name = str(schema.get("$ref")).removeprefix("#/").partition("/")
    return root.get(section, {}).get(name) if section in ("$defs", "definitions") else None
