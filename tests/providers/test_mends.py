"""A refusal that has a known mend is mended once, and remembered."""

import json
import threading

import anyio
import jsonschema_rs
import pytest

from tests.providers.asking import HELLO, WEATHER, request, turn
from tests.providers.mock import Answer, Raw, Think
from treadle import Message, ModelError, ProviderBlock, ToolRequest, ToolSpec
from treadle.models.content.schemas import without_root_union

pytestmark = pytest.mark.anyio

BY_ID = {"properties": {"kind": {"const": "id"}, "id": {"type": "integer"}}}
BY_NAME = {"properties": {"kind": {"const": "name"}, "name": {"type": "string"}}}
FIND = ToolSpec(
    "find",
    "Find.",
    {
        "type": "object",
        "oneOf": [BY_ID | {"required": ["kind", "id"]}, {"$ref": "#/$defs/ByName"}],
        "$defs": {"ByName": BY_NAME | {"required": ["kind", "name"]}},
    },
)
CALLED = [
    HELLO,
    Message("assistant", "", (ToolRequest("get_weather", {}, "c", "toolu_01"),)),
    Message("tool", "sunny", call_id="c"),
]
THOUGHT = Message(
    "assistant", "Hi", blocks=(ProviderBlock("openai:groq", {"reasoning_content": "Hm"}),)
)
NO_EFFORT = {"reasoning_effort": "none"}

REFUSED = {
    "tools": ("openai", "gpt-6-sol", request(), '"input": [{"role": "user"'),
    "responses": ("openai", "gpt-5.2-pro", request(tools=()), '"store": false'),
    "search": (
        "openai",
        "gpt-5",
        request(tools=(), settings={"extra": {"tools": [{"type": "web_search"}]}}),
        '"store": false',
    ),
    "forced": (
        "anthropic",
        "claude-opus-5-5",
        request(settings={"tool_choice": "get_weather"}),
        "Call the tool get_weather",
    ),
    "thinking": ("anthropic", "claude-opus-5-5", request(settings=NO_EFFORT), '"effort": "low"'),
    "between": ("anthropic", "claude-sonnet-5-5", request(settings=NO_EFFORT), "between_tools"),
    "budget": ("gemini", "gemini-2.5-pro", request(settings=NO_EFFORT), '"thinkingBudget": 2048'),
    "level": ("gemini", "gemini-3-pro", request(settings=NO_EFFORT), '"thinkingLevel": "LOW"'),
    "minimal": (
        "gemini",
        "gemini-3-pro",
        request(settings={"reasoning_effort": "minimal"}),
        '"thinkingLevel": "LOW"',
    ),
    "built-in": (
        "gemini",
        None,
        request(settings={"extra": {"tools": [{"googleSearch": {}}]}}),
        "includeServerSideToolInvocations",
    ),
    "stream_options": ("openai", "mistral-large", request(stream=True), '"stream": true'),
    "limit": (
        "openai",
        "our-gpt-5",
        request(settings={"max_output_tokens": 9}),
        '"max_completion_tokens": 9',
    ),
    **{
        f"union at {api}": (api, None, request(tools=[FIND]), "must also satisfy")
        for api in ("openai", "openai-responses", "anthropic")
    },
    # In capitals, the names do not tell the adapter what to expect.
    "ids": ("openai", "MISTRAL", request(*CALLED), "sunny"),
    "reasoning": ("openai", "DEEPSEEK", request(*CALLED), '"reasoning_content": ""'),
    "no tools": ("openai", "bedrock-claude", request(*CALLED, tools=()), "[Tool result] sunny"),
    "no reasoning": ("openai", "groq", request(HELLO, THOUGHT, HELLO), '"content": "Hi"}'),
}


async def outcome(model, asked):
    try:
        return (await model.generate(asked)).text
    except ModelError as error:
        return "mended" if error.mended else error.kind


@pytest.mark.parametrize(("api", "name", "asked", "sign"), REFUSED.values(), ids=REFUSED)
async def test_a_refusal_is_mended_and_remembered(provider, api, name, asked, sign):
    provider.script += [Answer("Hi")] * 2
    model = provider.model(api, name)
    assert [await outcome(model, asked) for _ in range(3)] == ["mended", "Hi", "Hi"]
    assert sign in json.dumps(provider.bodies[-1])


FORCED, MINIMAL = {"tool_choice": "get_weather"}, {"reasoning_effort": "minimal"}
NO_CHOICE, LOW = "Call the tool get_weather", '"reasoning_effort": "low"'
GROQ_EFFORTS = "`reasoning_effort` must be one of `low`, `medium`, or `high`"
# The providers' own words, as their users have reported them.
REPORTED = {
    "Qwen": (
        "The tool_choice parameter does not support being set to required or object in thinking "
        "mode",
        FORCED,
        NO_CHOICE,
    ),
    "DeepSeek": ("Thinking mode does not support this tool_choice", FORCED, NO_CHOICE),
    "Kimi": ("tool_choice 'specified' is incompatible with thinking enabled", FORCED, NO_CHOICE),
    "LM Studio": (
        "Invalid tool_choice type: 'object'. Supported string values: none, auto, required",
        FORCED,
        NO_CHOICE,
    ),
    "xAI": ("This model does not support `reasoning_effort` value `none`.", NO_EFFORT, LOW),
    "OpenAI": ("Unsupported value: 'reasoning_effort' does not support 'none'", NO_EFFORT, LOW),
    "Groq, none": (GROQ_EFFORTS, NO_EFFORT, LOW),
    "Groq, minimal": (GROQ_EFFORTS, MINIMAL, LOW),
    "Groq, no low": ("`reasoning_effort` must be one of `none` or `default`", MINIMAL, None),
}


@pytest.mark.parametrize(("words", "settings", "sign"), REPORTED.values(), ids=REPORTED)
async def test_reported_refusals(provider, words, settings, sign):
    provider.script += [Raw({"error": {"message": words}}, 400), Answer("Hi")]
    model, asked = provider.model("openai", "ours"), request(settings=settings)
    assert await outcome(model, asked) == ("mended" if sign else "invalid_request")
    assert await outcome(model, asked) == "Hi"
    assert not sign or sign in json.dumps(provider.bodies[-1])


async def test_a_claude_that_takes_no_effort_gets_a_budget(provider):
    words = "This model does not support the effort parameter."
    provider.script += [Raw({"error": {"message": words}}, 400), Answer("Hi")]
    model, asked = provider.model("anthropic", "our-alias"), request(settings=MINIMAL)
    assert [await outcome(model, asked) for _ in range(2)] == ["mended", "Hi"]
    assert provider.bodies[-1]["thinking"] == {"type": "enabled", "budget_tokens": 1024}


async def test_a_deepseek_that_refuses_empty_reasoning_gets_a_space(provider):
    words = "The reasoning content in the thinking mode must be passed back to the API."
    provider.script += [Raw({"error": {"message": words}}, 400), Answer("Hi")]
    model = provider.model("openai", "deepseek-v4-pro")
    assert [await outcome(model, request(*CALLED)) for _ in range(2)] == ["mended", "Hi"]
    assert [body["messages"][2]["reasoning_content"] for body in provider.bodies] == ["", " "]


@pytest.mark.parametrize("name", ["mistral-large", "deepseek-v4", "MISTRAL"])
async def test_another_models_history_suits_a_strict_server(provider, name):
    empty, said = Message("assistant", ""), Message("assistant", "Hm")
    asked = request(*CALLED, empty, HELLO, said, Message("user", ""), said, HELLO)
    provider.script.append(Answer("Hi"))
    model = provider.model("openai", name)
    expected = ["mended", "mended", "Hi"] if name.isupper() else ["Hi"]
    assert [await outcome(model, asked) for _ in expected] == expected


async def test_a_mend_that_does_not_help_is_not_tried_twice(provider):
    provider.script += [Raw({"error": {"message": "Unknown field stream_options"}}, 400)] * 2
    model = provider.model("openai")
    found = [await outcome(model, request(stream=True)) for _ in range(2)]
    assert found == ["mended", "invalid_request"]


async def test_a_mend_that_would_change_nothing_is_not_taken_up(provider):
    model = provider.model("anthropic", "claude-opus-5-5")
    by_hand = request(settings={"extra": {"tool_choice": {"type": "any"}}})
    assert await outcome(model, by_hand) == "invalid_request"


async def test_only_requests_with_tools_move_to_the_responses_api(provider):
    provider.script += [Answer("Hi")] * 2
    model = provider.model("openai", "gpt-6-sol")
    for tools in ([WEATHER], [WEATHER], []):
        await outcome(model, request(tools=tools))
    assert provider.paths[1:] == ["/v1/responses", "/v1/chat/completions"]


@pytest.mark.parametrize("name", ["claude-opus-4-5", "claude-opus-4-6"])
async def test_effort_goes_with_a_forced_call_where_that_is_taken(provider, name):
    provider.script.append(Answer("Hi"))
    forced = request(settings={"reasoning_effort": "low", "tool_choice": "required"})
    await provider.model("anthropic", name).generate(forced)
    assert provider.bodies[0]["output_config"] == {"effort": "low"}


async def test_calls_that_are_refused_together_are_all_mended(provider):
    def refuse(body):
        together.wait(30)
        return Raw({"error": {"message": "Invalid `signature` in `thinking` block"}}, 400)

    async def ask():
        found.append(await outcome(model, request(HELLO, *turn(reply), HELLO)))

    model, found, together = provider.model("anthropic"), [], threading.Barrier(4)
    provider.script += [Answer(Think("Hm"), "Hi"), *[refuse] * 4]
    reply = await model.generate(request())
    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(ask)
    assert found == ["mended"] * 4


def test_a_flattened_union_takes_all_that_the_tool_does():
    flat = jsonschema_rs.validator_for(without_root_union(FIND).parameters)
    assert flat.is_valid({"kind": "id", "id": 1}) and flat.is_valid({"kind": "name", "name": "a"})
    assert not flat.is_valid({"id": 1}) and not flat.is_valid({"kind": "name", "name": 1})
    assert without_root_union(WEATHER) is WEATHER
