"""The refusals that have a known mend.

What a model takes changes faster than any table of names, so a model learns it from its provider.
Mends are only ever added to a model, and a refusal is mended only by one that its request lacked
and that changes that request. So mending ends, and calls that are refused together all go on.
"""

from __future__ import annotations

import re
from enum import Enum

import attrs

from treadle.execution.messages import Message
from treadle.execution.requests import Request
from treadle.models.connecting.failures import TEXT_ONLY
from treadle.models.content import history, media
from treadle.models.content.schemas import without_root_union

_UNSUPPORTED = r"(not (support|compatible|permitted|allowed)|incompatible|unsupported)"
_LACKS_REASONING = (
    r"reasoning.content.{0,60}(passed back|missing|required)|missing.{0,10}reasoning_content"
)


def _refuses_effort(effort: str) -> str:
    """The refusal names the effort, or else lists those that are taken, with `low` among them."""
    return (
        rf"does not support.{{0,30}}['`]{effort}['`]|'{effort}' is not supported"
        rf"|reasoning.effort.? must be one of(?!.{{0,60}}{effort}).{{0,30}}low"
    )


class Mend(Enum):
    """What the next attempt does, and the words of the refusals that call for it.

    They are tried in this order.
    """

    NO_SHOWN_REASONING = (
        "does not ask to see the reasoning",
        r"reasoning.summar|include_?thoughts|thinking\.[\w.]*display|does not support thinking"
        r"|thinking.{0,20}is not (supported by|enabled for)",
    )
    RESPONSES_FOR_TOOLS = (
        "sends requests with tools to the Responses API",
        r"tools.{0,200}/responses|tools\[\d+\]\.function'|supported values are: 'function'",
    )
    RESPONSES = (
        "uses the Responses API",
        r"only (supported|available) (in|on|with).{0,12}responses|use.{0,12}v1/responses instead"
        r"|not supported in the v1/chat/completions",
    )
    CHOICE_IN_WORDS = (
        "asks for the tool in words, and does not force it",
        rf"tool.choice.{{0,80}}{_UNSUPPORTED}|support.{{0,30}}tool.choice|tool.choice forces"
        r"|invalid tool.choice type",
    )
    THINKING_BETWEEN_TOOLS = (
        "lets the model think only between tool calls",
        r"thinking\.type\.disabled.*between_tools",
    )
    LOW_FOR_NONE = (
        "asks for low effort in place of none",
        r"thinking\.type\.(disabled|between_tools)|(reasoning|thinking).{0,60}cannot be disabled"
        r"|only works in thinking mode|thinking.budget to 0|thinking.level.{0,20}minimal"
        rf"|{_refuses_effort('none')}",
    )
    LOW_FOR_MINIMAL = (
        "asks for low effort in place of minimal",
        rf"thinking.level.{{0,20}}minimal|{_refuses_effort('minimal')}",
    )
    THINKING_BUDGET = (
        "gives the effort as a budget of tokens",
        r"(adaptive thinking|thinking.level) is not supported|not support the effort parameter",
    )
    NO_STREAM_OPTIONS = ("leaves stream_options out", r"stream_options|include_usage")
    NO_ROOT_UNIONS = (
        "gives each tool one object of parameters",
        r"(oneOf|anyOf|allOf).{0,60}(top.level|root)",
    )
    COMPLETION_TOKENS = ("calls the limit max_completion_tokens", r"use .max_completion_tokens")
    NO_REASONING_FIELDS = (
        "sends no reasoning back",
        rf"reasoning(_content|_details)?['\"`:].{{0,60}}{_UNSUPPORTED}",
    )
    REASONING_FIELD = ("gives every earlier reply a reasoning_content", _LACKS_REASONING)
    REASONING_SPACE = ("sends a space for an empty reasoning_content", _LACKS_REASONING)
    SHORT_CALL_IDS = ("gives calls ids of nine characters", r"call id.{0,200}(length of|length) 9")
    REPLY_AFTER_RESULTS = (
        "puts a reply between tool results and the user's next message",
        r"role 'user' after role 'tool'",
    )
    SERVER_TOOL_CALLS = (
        "asks for the calls of the provider's own tools",
        r"include_server_side_tool_invocations",
    )
    CALLS_AS_PROSE = (
        "tells of earlier calls in words when it offers no tools",
        r"toolConfig.{0,20}must be defined|without .tools=. param",
    )
    ATTACHMENTS_AFTER_RESULTS = (
        "sends the attachments of tool results in a message after them",
        r"multimodal function responses?|output of tool call should be"
        r"|input\[\d+\]\.output.{0,40}expected a string",
    )
    NO_IMAGES = ("tells the model in words of the images that it cannot see", TEXT_ONLY)

    def __init__(self, action: str, refusal: str) -> None:
        self.action, self._refusal = action, refusal

    def answers(self, refusal: str) -> bool:
        return bool(re.search(self._refusal, refusal, re.IGNORECASE | re.DOTALL))


# Rules that have held for years, by the provider or the model's name. They only save a refusal.
_EXPECTED = {
    r"(mi[sx]|mini|code|dev|magi|pix)s?tral": {Mend.SHORT_CALL_IDS, Mend.REPLY_AFTER_RESULTS},
    r"deepseek": {Mend.REASONING_FIELD},
    r"^(openai|azure) | (gpt-\d|o\d)": {Mend.COMPLETION_TOKENS},
    r"claude-(3|[a-z]+-4(-[015])?($|[-@]20|-v|-latest))|gemini-2": {Mend.THINKING_BUDGET},
    r"gemini-[12]": {Mend.ATTACHMENTS_AFTER_RESULTS},
}


def expected_mends(host: str | None, name: str) -> frozenset[Mend]:
    """The mends that a model starts with."""
    found = (mends for words, mends in _EXPECTED.items() if re.search(words, f"{host} {name}"))
    return frozenset().union(*found)


def mended(request: Request, mends: frozenset[Mend]) -> Request:
    """The request after the mends that are the same in every API. Each API makes the others."""
    settings = request.settings
    raises_effort = {"none": Mend.LOW_FOR_NONE, "minimal": Mend.LOW_FOR_MINIMAL}
    if raises_effort.get(settings.reasoning_effort or "") in mends:
        settings = attrs.evolve(settings, reasoning_effort="low")
    if Mend.NO_SHOWN_REASONING in mends:
        settings = attrs.evolve(settings, show_reasoning=False)
    messages, tools = request.messages, request.tools
    if Mend.NO_IMAGES in mends and not media.is_opening(messages):
        messages = [media.leave_out(m, lambda a: media.kind_of(a) == "image") for m in messages]
    if Mend.CALLS_AS_PROSE in mends and not tools:
        messages = [history.as_prose(message) for message in messages]
    if Mend.CHOICE_IN_WORDS in mends and forces_a_call(request):
        choice = settings.tool_choice
        tool = "one of your tools" if choice == "required" else f"the tool {choice}"
        messages = [*messages, Message("user", f"Call {tool} now, before you answer.")]
        settings = attrs.evolve(settings, tool_choice=None)
    if Mend.NO_ROOT_UNIONS in mends:
        tools = [without_root_union(tool) for tool in tools]
    return attrs.evolve(request, settings=settings, messages=messages, tools=tools)


def forces_a_call(request: Request) -> bool:
    return bool(request.tools) and request.settings.tool_choice not in (None, "auto", "none")
