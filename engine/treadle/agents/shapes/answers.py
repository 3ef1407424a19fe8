"""Finds the one answer in a reply to an agent that has an output type.

A wrong value is worse than another try. So a reply goes back if it has two candidates, or broken
JSON of which a candidate might be a piece, or a number that only stands somewhere in a sentence.
"""

from __future__ import annotations

import contextlib
import re
from itertools import pairwise

import msgspec

from treadle.agents.shapes import editions
from treadle.agents.shapes.json_schema import json_type, json_types
from treadle.agents.shapes.readings import strict_decoder
from treadle.agents.shapes.schemas import ArgumentError, Shape, clean
from treadle.execution.data.values import Json, UnstorableError, normalise
from treadle.execution.messages import StopReason

_NOTHING = object()
_decoder = strict_decoder()

_THOUGHT = r"(?:think|thinking|thought|reasoning|scratchpad)"
_OPENS = rf"(?P<thought><{_THOUGHT}>|(?-i:\[THINK\]))"  # the second is how Mistral's models do it
_CLOSES = rf"(?:</{_THOUGHT}>|(?-i:\[/THINK\]))"
_THOUGHT_END = re.compile(_CLOSES, re.I)
# Some chat templates open the block in the prompt, so that the reply has only its end.
_THOUGHT_END_OF_LINE = re.compile(rf"^{_CLOSES}[ \t\r]*$", re.I | re.M)
_THOUGHT_START = re.compile(rf"\s*{_OPENS}", re.I)
_FENCED = re.compile(r"(`{3,6}|~~~)(?:json\w?|[a-z]*(?=[ \r]*\n))?(?P<body>.*)\1", re.I | re.S)
_SCALAR = r"(?:-?\d+(?:\.\d+)?(?:e[+-]?\d+)?|true|false|null)"
_MARK = re.compile(
    rf"""
    {_OPENS}
    | (?P<thought_end>{_CLOSES})
    | (?P<code>^```(?!json|te?xt|plain)[a-z]+[ \r]*\n(?!\s*[{{\[]) .*? (?:^```|\Z))
    | (?P<json>
        \{{ \s* (?: ["'{{}}/] | \w+\s*: )
        | (?<![\w\])]) \[ \s* (?: ["'{{\[\]] | {_SCALAR} \s* [,\]] )
      )
    | (?P<opening>[{{\[])
    | (?P<closing>[}}\]])
    """,
    re.I | re.M | re.S | re.X,
)
_LABEL = re.compile(r"\b(?:answer|result|output)\b\**(?: is\b:?|:)|<answer>", re.I)
_SECOND_THOUGHTS = re.compile(r"\b(?:wait|actually|correction|sorry|oops|mistake)\b", re.I)
_TRIMMINGS = " \t\r*`"


def read_answer(shape: Shape, reply: str, stop_reason: StopReason) -> Json:
    """The answer's JSON, once it is known to fit. Raises `ArgumentError`."""
    if stop_reason != "end":  # 1234 cut off at 12 would still parse
        raise ArgumentError(
            "It was a refusal."
            if stop_reason == "refusal"
            else "It was cut off by the output limit."
        )
    find = _find_in_first_edition if shape.edition == editions.FIRST else _find
    answer = shape.read(find(shape, reply))
    shape.parse(answer)
    return answer


def write_answer(shape: Shape, output: object) -> str:
    """The reply that is read as `output`. Raises `ValueError` if that is not of the type."""
    plain = shape.dump(output)
    shape.parse(plain)
    return msgspec.json.encode(plain).decode()


def _find_in_first_edition(shape: Shape, reply: str) -> Json:
    text, is_text = reply.strip(), shape.schema.get("type") == "string"
    if text.count("```") == 2 and text[0] not in '{["':
        text = text.split("```")[1].removeprefix("json")
    try:
        data = normalise(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError, UnstorableError) as error:
        if not is_text:
            raise ArgumentError(f"It is not valid JSON ({error}).") from None
        data = None
    return text if is_text and type(data) is not str else data


def _find(shape: Shape, reply: str) -> Json:
    members = shape.document.alternatives(shape.schema)
    wanted = {kind for member in members for kind in json_types(member)}
    texts = [member for member in members if "string" in member.get("type", ())]
    takes_prose = any(not member.keys() & {"enum", "const", "format"} for member in texts)
    text = _after_reasoning(reply).strip()

    fenced = _FENCED.fullmatch(text)
    whole = _decoded(fenced["body"] if fenced else text)
    if whole is not _NOTHING and (json_type(whole) in wanted or not texts):
        return whole
    if takes_prose and wanted == {"string"}:
        return text

    candidates: list[Json] = []
    if not takes_prose or wanted & {"object", "array"}:
        scan = _Scan(text)
        candidates = [value for value in scan.values if json_type(value) in wanted]
        if candidates and scan.has_stray_bracket:
            raise ArgumentError("It is not valid JSON (its brackets do not match).")
        if not takes_prose:
            kinds = wanted if texts else wanted - {"string"}  # to `Any`, every line would be one
            candidates += _scalars("".join(scan.prose), shape, kinds)
    if len({msgspec.json.encode(each, order="sorted") for each in candidates}) > 1:
        raise ArgumentError("It holds more than one JSON value that could be the answer.")
    if candidates:
        return candidates[0]
    if texts and text:
        return text  # models leave the quotes off
    raise ArgumentError("It holds no JSON value of the type that is asked for.")


def _after_reasoning(reply: str) -> str:
    """The reply without the reasoning at its start. Further on, such a tag may be its subject."""
    position = 0
    while start := _THOUGHT_START.match(reply, position):
        position = _end_of_thought(reply, start)
    if not position and (end := _THOUGHT_END_OF_LINE.search(reply)):
        is_whole_block = re.search(_OPENS, reply[: end.start()], re.I)
        position = 0 if is_whole_block else end.end()
    return reply[position:]


def _end_of_thought(text: str, start: re.Match[str]) -> int:
    tag = start["thought"]
    end = re.compile(re.escape(f"{tag[0]}/{tag[1:]}"), re.I).search(text, start.end())
    if end is None:
        raise ArgumentError(f"Its {tag} block never ends, so it has no answer.")
    return end.end()


def _decoded(text: str) -> Json:
    try:
        value = _decoder.decode(text)
    except (ValueError, RecursionError):
        return _NOTHING
    return clean(value)


class _Scan:
    """One pass over a reply, which parts its outermost objects and arrays from its prose."""

    def __init__(self, text: str) -> None:
        self._text, self._has_left_reasoning = text, False
        self._start_afresh()
        position = 0
        while mark := _MARK.search(text, position):
            self.prose.append(text[position : mark.start()])
            position = self._take(mark)
        self.prose.append(text[position:])

    def _start_afresh(self) -> None:
        self.values: list[Json] = []
        self.prose: list[str] = []
        self.has_stray_bracket = False
        self._open_brackets = 0

    def _take(self, mark: re.Match[str]) -> int:
        """Returns where the scan goes on."""
        if mark["thought"]:
            return _end_of_thought(self._text, mark)
        if mark["json"]:
            return self._take_json(mark.start())
        if mark["thought_end"]:  # all before it was reasoning
            self._start_afresh()
            self._has_left_reasoning = True
        elif not mark["code"]:
            self.prose.append(mark[0])
            self._open_brackets += 1 if mark["opening"] else -1
            self.has_stray_bracket |= self._open_brackets < 0
        return mark.end()

    def _take_json(self, start: int) -> int:
        text = self._text
        try:
            value, end = _decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            # What follows may lie in one of its strings, unless this was a draft in reasoning.
            thought_end = _THOUGHT_END.search(text, max(start, getattr(error, "pos", start)))
            if thought_end is None or self._has_left_reasoning:
                raise ArgumentError(f"It is not valid JSON ({error}).") from None
            return thought_end.start()
        self.has_stray_bracket |= self._open_brackets > 0
        if not _may_be_punctuation(value) or _is_set_apart(text, start, end):
            self.values.append(clean(value))
        self.prose.append("{...}")
        return end


def _may_be_punctuation(value: Json) -> bool:
    """As a citation is, or an empty check box."""
    return not value or (type(value) is list and len(value) == 1 and type(value[0]) is int)


def _is_set_apart(text: str, start: int, end: int) -> bool:
    """Whether it ends its line, and has at most a label before it there."""
    before = text[max(start - 80, 0) : start].rpartition("\n")[2].rstrip(_TRIMMINGS)
    after = text[end : end + 80].partition("\n")[0].strip(_TRIMMINGS + ".")
    is_labelled = before.lower().endswith((":", ">", " is", " are", "json"))
    return (is_labelled or not before) and (not after or after.startswith("</"))


def _scalars(prose: str, shape: Shape, wanted: set[str]) -> list[Json]:
    """The numbers, choices and the like that follow a label, or stand on a line of their own."""
    lines = [line.strip() for line in prose.splitlines() if line.strip()]
    found, is_final = [], False
    for line, following in pairwise([*lines, "```"]):
        *labels, rest = _LABEL.split(line)
        value = _scalar(rest.removesuffix("</answer>"), shape, wanted)
        if value is not _NOTHING:
            found.append(value)
            is_final |= bool(labels) or following.startswith(("```", "~~~", "</"))
        elif found and (labels or _SECOND_THOUGHTS.search(line)):
            is_final = False  # what was found may have been a step, or a draft
    # The sentence after a bare number may well correct it.
    return found if is_final or len(found) > 1 else []


def _scalar(words: str, shape: Shape, wanted: set[str]) -> Json:
    words = words.strip(_TRIMMINGS).removesuffix(".").strip(_TRIMMINGS)
    value = _decoded(words)
    if value is not _NOTHING and type(value) is not str:
        kinds = {"integer", "number"} if type(value) in (int, float) else {json_type(value)}
        if kinds & wanted:
            return value
    if "string" in wanted:
        with contextlib.suppress(ArgumentError):
            shape.parse(text := value if type(value) is str else words)
            return text
    return _NOTHING
