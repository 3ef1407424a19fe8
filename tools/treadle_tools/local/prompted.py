"""Tool calls for models whose chat template has none: a prompt, a grammar and a parser.

The format is the one that SmolLM2 was trained on, and the grammar holds any model to it.
Answering is offered as one more tool. A small model that has made a call goes on making calls,
whatever it is told, but it chooses among tools well.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from treadle import Message, Request, ToolRequest, ToolSpec

MAX_CALLS = 8

_OPEN, _CLOSE = "<tool_call>[", "]</tool_call>"
_TOOLS = """You have access to the following tools:
<tools>{tools}</tools>

Reply in this format, with no other text:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>
Never repeat a call. End with {answer}."""
_ANSWER = "Give the user your answer, once the request is done or if it needs no other tool."

# Unbounded whitespace lets a small model pad its JSON until the output limit.
_JSON_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
    "coerce_one_of": True,
}
_WHOLE_CHARACTERS = re.compile(
    r'"(?:[^"\\]|\\[^u]|\\u(?!d[89ab])[0-9a-f]{4}|\\ud[89ab]..\\u[0-9a-f]{4})*', re.IGNORECASE
)


class Prompted:
    """One request in this format. The `allowed` tools may be called, and must be if `forced`."""

    def __init__(self, request: Request, allowed: Sequence[ToolSpec], forced: bool) -> None:
        self._request, self._allowed, self._forced = request, allowed, forced
        self._schema = request.output_schema
        self._answer = "final_answer"
        while any(tool.name == self._answer for tool in request.tools):
            self._answer += "_"
        self._answer_head = _OPEN + _head(self._answer) + '{"answer": ' if allowed else ""

    def messages(self) -> list[dict[str, Any]]:
        """The conversation in the roles that every template has, with no role twice in a row."""
        system = self._system()
        turns = [{"role": "system", "content": system}] if system else []
        names: dict[str | None, str] = {}
        for message in self._request.messages:
            names |= {call.id: call.name for call in message.tool_calls}  # tasks repeat their ids
            role = "assistant" if message.role == "assistant" else "user"
            text = self._text(message, names)
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += f"\n{text}"
            else:
                turns.append({"role": role, "content": text})
        return turns

    def grammar(self, barred: Collection[str] = ()) -> str | None:
        """An llguidance grammar for the reply, or `None` if any text will do."""
        if not self._allowed:
            return None if self._schema is None else _grammar(f"start: {_json(self._schema)}")
        tools = [tool for tool in self._allowed if tool.name not in barred]
        rules = [
            f"start: {' | '.join(['calls'] * bool(tools) + ['answer'] * (not self._forced))}",
            f'answer: "{_OPEN}" {dump(self._answer_head.removeprefix(_OPEN))} value "}}}}]"',
            f"value: {_json({'type': 'string'} if self._schema is None else self._schema)}",
        ]
        if tools:
            rules.append(f'calls: "{_OPEN}" call (", " call){{0,{MAX_CALLS - 1}}} "]"')
            rules.append(f"call: {' | '.join(f'call{index}' for index in range(len(tools)))}")
        for index, tool in enumerate(tools):
            rules.append(f'call{index}: {dump(_head(tool.name))} arguments{index} "}}"')
            rules.append(f"arguments{index}: {_json(tool.parameters)}")
        return _grammar(*rules)

    def repeated(self, calls: Sequence[ToolRequest]) -> set[str]:
        """The tools that `calls` ask for again, with the arguments that have just succeeded."""
        if self._forced:
            return set()
        succeeded = set()
        for message in reversed(self._request.messages):
            if message.role != "tool":
                done = [(c.name, c.arguments) for c in message.tool_calls if c.id in succeeded]
                return {call.name for call in calls if (call.name, call.arguments) in done}
            if not message.is_error:
                succeeded.add(message.call_id)
        return set()

    def text(self, output: str) -> str:
        """The answer in the model's output, as far as it goes. It only ever grows."""
        if not self._allowed:
            return output
        if not output.startswith(self._answer_head):
            return ""
        value = output.removeprefix(self._answer_head)
        if self._schema is None:
            whole = _WHOLE_CHARACTERS.match(value)
            return json.loads(f'{whole[0]}"', strict=False) if whole else ""
        with contextlib.suppress(ValueError):
            return value[: json.JSONDecoder().raw_decode(value)[1]]
        return value

    def calls(self, output: str) -> list[ToolRequest]:
        """The calls in the output. One that was cut off keeps its raw text."""
        if not self._allowed or output.startswith(self._answer_head):
            return []
        calls: list[ToolRequest] = []
        rest = output.removeprefix(_OPEN)
        while tool := next((t for t in self._allowed if rest.startswith(_head(t.name))), None):
            rest = rest.removeprefix(_head(tool.name))
            try:
                arguments, end = json.JSONDecoder().raw_decode(rest)
            except ValueError:
                return [*calls, ToolRequest(tool.name, rest)]
            # Small models stutter, and the same call twice would repeat its side effect.
            if (call := ToolRequest(tool.name, arguments)) not in calls:
                calls.append(call)
            rest = rest[end:].removeprefix("}, ")
        return calls

    def _system(self) -> str:
        parts = [self._request.instructions]
        if self._allowed:
            # All of them, so that releasing a forced choice keeps the cached prompt.
            value = {"type": "string" if self._schema is None else "object"}
            shape = {"type": "object", "properties": {"answer": value}, "required": ["answer"]}
            tools = [*self._request.tools, ToolSpec(self._answer, _ANSWER, shape)]
            parts.append(_TOOLS.format(tools=dump(list(map(function, tools))), answer=self._answer))
        schema = dump(self._schema)
        if self._schema is not None and schema.replace(" ", "") not in parts[0].replace(" ", ""):
            parts.append(f"Give your answer as JSON of this schema: {schema}")
        return "\n\n".join(filter(None, parts))

    def _text(self, message: Message, names: dict[str | None, str]) -> str:
        # In words: SmolLM2 never saw a tag for results, and would copy one into its answer.
        if message.role == "tool":
            outcome = "failed" if message.is_error else "returned"
            return f"{names.get(message.call_id, 'The tool')} {outcome}: {message.text}"
        if message.tool_calls and not self._request.tools:  # it would copy a tag, too
            told = (f"I called {c.name} with {dump(c.arguments)}." for c in message.tool_calls)
            return " ".join(filter(None, (message.text, *told)))
        if message.tool_calls:
            calls = (f"{_head(call.name)}{dump(call.arguments)}}}" for call in message.tool_calls)
            return f"{message.text}{_OPEN}{', '.join(calls)}{_CLOSE}"
        if message.role == "assistant" and self._allowed:
            return f"{self._answer_head}{dump(message.text)}}}}}{_CLOSE}"
        return message.text


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def function(tool: ToolSpec) -> dict[str, Any]:
    """A tool in the shape that chat models are trained to read."""
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": fields}


def _head(name: str) -> str:
    return f'{{"name": {dump(name)}, "arguments": '


def _json(schema: dict[str, Any]) -> str:
    return f"%json {dump({**schema, 'x-guidance': _JSON_STYLE})}"


def _grammar(*rules: str) -> str:
    return "\n".join(["%llguidance {}", *rules])
