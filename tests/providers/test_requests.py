"""What is sent: histories, settings, attachments, caching and schemas."""

import json

import anyio
import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.providers import rules
from tests.providers.asking import HELLO, WEATHER, request, turn
from tests.providers.mock import APIS, Answer, Call, MockProvider, Raw, Think
from treadle import Attachment, Message, ModelError, ProviderBlock, ToolRequest, attach
from treadle.models.content.schemas import is_enforceable

pytestmark = pytest.mark.anyio

PNG, PDF = b"\x89PNG\r\n\x1a\n....", b"%PDF-1.7 ...."
THOUGHTFUL = Answer(
    Think("First."),
    "One. ",
    Call("get_weather", {}, "a"),
    Think("Second."),
    "Two.",
    Call("w", {}, "b"),
)


def closed(**properties):
    required = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **required}


async def sent(provider, model, *messages, **fields):
    provider.script.append(Answer("Fine."))
    await model.generate(request(*messages, **fields))
    return provider.bodies[-1]


texts = st.sampled_from(["", " \n", "Hi", "\ud800"])
files = st.lists(
    st.sampled_from(
        [
            *map(attach, (PNG, PDF, b"words", "https://example.com/a.pdf")),
            Attachment("audio/wav", "UklGRg=="),
            Attachment("application/zip", "UEsAAA=="),
        ]
    ),
    max_size=2,
).map(tuple)
calls = st.builds(
    ToolRequest,
    st.sampled_from(["get_weather", "gone", "multi_tool.parallel", "", "é" * 99]),
    st.sampled_from([{}, {"city": "Rome"}, '{"city', "null", "[]", ""]),
    provider_id=st.sampled_from([None, "call_0", "functions.w:0", "x" * 99]),
)


@st.composite
def histories(draw):
    messages = []
    for n in range(draw(st.integers(0, 5))):
        if draw(st.booleans()):
            attached = draw(files) if messages else ()
            messages.append(Message("user", draw(texts), attachments=attached))
            continue
        made = draw(st.lists(calls, max_size=3))
        made = tuple(attrs.evolve(call, id=f"t/1:{n % 2}.{m}") for m, call in enumerate(made))
        foreign = (ProviderBlock("elsewhere", "opaque"),)
        messages.append(Message("assistant", draw(texts), made, blocks=foreign))
        for call in made:
            failed = draw(st.booleans())
            result = Message("tool", draw(texts), call_id=call.id, is_error=failed)
            messages.append(attrs.evolve(result, attachments=draw(files)))
    return messages


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(messages=histories(), tools=st.sampled_from([(), (WEATHER,)]), instructions=texts)
async def test_any_history_of_the_engines_is_accepted(provider, messages, tools, instructions):
    options = {"reasoning_effort": "low", "tool_choice": "auto", "show_reasoning": True}
    for api in APIS:
        body = await sent(
            provider,
            provider.model(api),
            *messages,
            tools=tools,
            instructions=instructions,
            settings=options,
        )
        assert "opaque" not in json.dumps(body)
    assert provider.refusals == []


@pytest.mark.parametrize("tools", [(), (WEATHER,)], ids=["no tools", "other tools"])
async def test_a_conversation_that_every_provider_has_had_a_part_in(provider, api, tools):
    """Each replies twice with the same ids, and the user breaks in after the results."""
    messages = [HELLO]
    for other in APIS:
        provider.script.append(THOUGHTFUL)
        said = turn(await provider.model(other).generate(request()))
        messages += [*said, *said, Message("user", "Wait"), Message("user", "Go on")]
    options = {"reasoning_effort": "low"}
    body = await sent(provider, provider.model(api), *messages, tools=tools, settings=options)
    counts = [json.dumps(body).count(words) for words in ("sunny", "Wait", "Go on")]
    assert counts == [16, 4, 4]


@pytest.mark.parametrize(("offered", "is_kept"), [("web_search", True), ("web_fetch", False)])
async def test_what_claudes_own_tools_did_goes_only_to_an_agent_that_has_them(
    provider, offered, is_kept
):
    used = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    blocks = [ProviderBlock("anthropic:claude-sonnet-4-5", used)]
    said = Message("assistant", "Found.", blocks=tuple(blocks))
    options = {"extra": {"tools": [{"type": f"{offered}_20250305", "name": offered}]}}
    body = await sent(provider, provider.model("anthropic"), HELLO, said, HELLO, settings=options)
    assert (used in body["messages"][1]["content"]) == is_kept


@pytest.mark.parametrize("lost", [1, 2], ids=["call", "result"])
async def test_the_mock_refuses_a_call_and_result_that_are_apart(provider, api, lost):
    call = ToolRequest("get_weather", {}, "c")
    messages = [HELLO, Message("assistant", "", (call,)), Message("tool", "x", call_id="c"), HELLO]
    del messages[lost]
    with pytest.raises(ModelError, match=r"HTTP 400.*No (call|result) found"):
        await sent(provider, provider.model(api), *messages)


async def test_reasoning_returns_unchanged_and_in_its_place(provider, stream):
    provider.script.append(THOUGHTFUL)
    model = provider.model("anthropic")
    reply = await model.generate(request(stream=stream))
    body = await sent(provider, model, HELLO, *turn(reply))
    assert body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "First.", "signature": rules.sign("First.")},
        {"type": "text", "text": "One. "},
        {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Paris"}},
        {"type": "thinking", "thinking": "Second.", "signature": rules.sign("Second.")},
        {"type": "text", "text": "Two."},
        {"type": "tool_use", "id": "b", "name": "w", "input": {"city": "Paris"}},
    ]

    provider.script.append(THOUGHTFUL)
    model = provider.model("openai-responses")
    reply = await model.generate(request(stream=stream))
    items = (await sent(provider, model, HELLO, *turn(reply)))["input"][1:7]
    assert [item["id"] for item in items] == ["rs_0", "msg_1", "fc_2", "rs_3", "msg_4", "fc_5"]
    assert items[3]["encrypted_content"] == rules.sign("Second.")


async def test_text_that_was_replaced_does_not_come_back_with_the_reasoning(provider, api):
    provider.script.append(THOUGHTFUL)
    reply = await provider.model(api).generate(request())
    reply.text = "[taken out]"
    text = json.dumps(await sent(provider, provider.model(api), HELLO, *turn(reply)))
    assert (text.count("[taken out]"), "One." in text, "Two." in text) == (1, False, False)


@pytest.mark.parametrize("other", APIS)
async def test_reasoning_goes_only_to_the_model_that_wrote_it(provider, api, other):
    provider.script.append(THOUGHTFUL)
    reply = await provider.model(api).generate(request())
    model = provider.model(other, "gemini-3-pro" if other == api else None)
    body = await sent(provider, model, HELLO, *turn(reply), settings={"reasoning_effort": "high"})
    assert "First." not in json.dumps(body)


@pytest.mark.parametrize("parts", [[Think("Hm")], ["So", Think("Hm")]])
async def test_a_reply_that_was_cut_off_while_reasoning(provider, api, parts):
    provider.script.append(Answer(*parts, stop="length"))
    reply = await provider.model(api).generate(request())
    await sent(provider, provider.model(api), HELLO, *turn(reply), Message("user", "Go on"))
    assert provider.refusals == []


async def test_reasoning_that_is_only_a_pointer_is_dropped_and_the_phase_kept(provider):
    said = {"id": "m", "phase": "commentary", "content": [{"type": "output_text", "text": "Hi"}]}
    output = [{"type": "reasoning", "id": "rs", "summary": []}, {"type": "message", **said}]
    provider.script.append(Raw({"output": output}))
    model = provider.model("openai-responses")
    body = await sent(provider, model, HELLO, *turn(await model.generate(request())), HELLO)
    assert [item.get("phase") for item in body["input"]] == [None, "commentary", None]


@pytest.mark.parametrize("api", ["anthropic", "openai-responses", "gemini"])
async def test_refused_reasoning_is_left_out_of_the_next_attempt(api):
    with MockProvider(THOUGHTFUL, Answer("Done."), binds=True) as provider:
        model = provider.model(api)
        messages = [HELLO, *turn(await model.generate(request()))]
        again = request(*messages, instructions="Changed.", settings={"reasoning_effort": "low"})
        with pytest.raises(ModelError, match="leaves the earlier reasoning out") as raised:
            await model.generate(again)
        assert raised.value.kind == "transient"
        assert (await model.generate(again)).text == "Done."


@pytest.mark.parametrize(
    ("api", "name", "expected"),
    [
        ("openai", "gpt-5", {"max_completion_tokens": 4000, "reasoning_effort": "low"}),
        ("openai", "llama3", {"max_tokens": 4000}),
        ("openai-responses", "gpt-5", {"reasoning": {"effort": "low"}, "store": False}),
        ("openai-responses", "gpt-4o", {"max_output_tokens": 4000}),
        (
            "anthropic",
            "claude-sonnet-4-5",
            {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        ),
        (
            "anthropic",
            "claude-opus-4-6",
            {
                "thinking": {"type": "adaptive"},
                "output_config": {"effort": "low"},
                "max_tokens": 4000,
            },
        ),
    ],
)
async def test_settings(provider, api, name, expected):
    options = {
        "temperature": 1,
        "top_p": 0.95,
        "max_output_tokens": 4000,
        "reasoning_effort": "low",
    }
    body = await sent(provider, provider.model(api, name), settings=options)
    expected = expected | {"temperature": 1, "top_p": 0.95, "model": name}
    assert {key: body.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("api", "required", "named"),
    [
        ("openai", "required", {"type": "function", "function": {"name": "get_weather"}}),
        ("openai-responses", "required", {"type": "function", "name": "get_weather"}),
        ("anthropic", {"type": "any"}, {"type": "tool", "name": "get_weather"}),
    ],
)
async def test_tool_choice(provider, api, required, named):
    for choice, expected in [("required", required), ("get_weather", named)]:
        options = {"tool_choice": choice, "reasoning_effort": "high"}
        assert (await sent(provider, provider.model(api), settings=options))[
            "tool_choice"
        ] == expected


async def test_extra_fields_are_merged_and_none_removes_one(provider):
    extra = {"reasoning": {"summary": "auto"}, "include": None, "service_tier": "flex"}
    options = {"reasoning_effort": "low", "extra": extra, "stream": True, "temperature": 0}
    body = await sent(provider, provider.model("openai-responses"), settings=options)
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert (body["service_tier"], body["stream"], body["temperature"]) == ("flex", True, 0)
    assert "include" not in body


async def test_prompt_caching_marks_the_prefix_and_the_last_two_turns(provider):
    messages = [HELLO, Message("assistant", "Hi")] * 3 + [HELLO]
    body = await sent(provider, provider.model("anthropic"), *messages)
    marked = ["cache_control" in message["content"][-1] for message in body["messages"]]
    assert marked == [False] * 4 + [True, False, True]
    assert body["system"][0]["cache_control"] == {"type": "ephemeral"}
    body = await sent(provider, provider.model("anthropic"), *messages, settings={"cache": False})
    assert "cache_control" not in json.dumps(body)


async def test_attachments(provider, api):
    files = (attach(PNG), attach(PDF), attach("café".encode("utf-16"), name="menu.txt"))
    link = attach(f"{provider.url}/cat.png")
    message = Message("user", "Look", attachments=(*files, link))
    text = json.dumps(await sent(provider, provider.model(api), message), ensure_ascii=False)
    for expected in (files[0].data, files[1].data, "menu.txt", "café", link.url, "Look"):
        assert expected in text
    assert len(provider.connections) == len(provider.bodies) == 1


async def test_a_pdf_by_url(provider):
    message = Message("user", attachments=(attach(f"{provider.url}/a.pdf"),))
    for api in ("anthropic", "openai-responses"):
        assert "/a.pdf" in json.dumps(await sent(provider, provider.model(api), message))
    with pytest.raises(ModelError, match="openai-responses:gpt-5") as raised:
        await sent(provider, provider.model("openai"), message)
    assert raised.value.kind == "invalid_request"


async def test_a_schema_is_enforced_only_where_that_is_safe(provider, api):
    schema = closed(verdict={"type": "string"})
    willing, unknown = provider.model(api, structured_output=True), provider.model(api)
    assert json.dumps(schema) in json.dumps(await sent(provider, willing, output_schema=schema))
    assert "verdict" not in json.dumps(await sent(provider, unknown, output_schema=schema))
    optional = schema | {"required": []}
    assert "verdict" not in json.dumps(await sent(provider, willing, output_schema=optional))


def test_which_schemas_can_be_enforced():
    maybe = {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    assert is_enforceable(closed(a={"type": "array", "items": closed(b=maybe)}))
    assert not is_enforceable({"type": "string"})
    for part in ({"type": "object"}, {"type": "integer", "minimum": 1}, {"$ref": "#"}, {}, True):
        assert not is_enforceable(closed(a=part))


async def test_one_model_serves_concurrent_calls(provider, api):
    def echo(body):
        return Answer(json.dumps(body).split("#")[1])

    async def ask(n):
        reply = await model.generate(request(Message("user", f"#number {n}#"), stream=True))
        replies[n] = reply.text

    model, replies = provider.model(api), {}
    provider.script += [echo] * 4
    async with anyio.create_task_group() as group:
        for n in range(4):
            group.start_soon(ask, n)
    assert replies == {n: f"number {n}" for n in range(4)}


async def test_claude_is_cached_at_openrouter_too(provider):
    model = provider.model("openai", "anthropic/claude-opus-5", provider="openrouter")
    body = await sent(provider, model, HELLO, Message("assistant", "Hi"), HELLO)
    assert ["cache_control" in str(message) for message in body["messages"]] == [1, 0, 0, 1]
    assert "cache_control" not in str(await sent(provider, model, settings={"cache": False}))


async def test_geminis_settings_and_signatures(provider, stream):
    provider.script.append(THOUGHTFUL)
    model = provider.model("gemini")
    reply = await model.generate(request(stream=stream))
    options = {"temperature": 0, "max_output_tokens": 9, "reasoning_effort": "high"}
    options |= {"tool_choice": "get_weather", "extra": {"generationConfig": {"seed": 1}}}
    body = await sent(provider, model, HELLO, *turn(reply), settings=options)
    assert body["generationConfig"] == {
        "temperature": 0,
        "maxOutputTokens": 9,
        "thinkingConfig": {"thinkingLevel": "HIGH"},
        "seed": 1,
    }
    assert body["toolConfig"]["functionCallingConfig"]["allowedFunctionNames"] == ["get_weather"]
    texts = [part for part in body["contents"][1]["parts"] if "text" in part]
    assert [(part["text"], part["thoughtSignature"][:64]) for part in texts] == [
        ("One. ", rules.sign("First.")),
        ("Two.", rules.sign("Second.")),
    ]
    result = {"name": "w", "id": "b", "response": {"output": "sunny"}}
    assert body["contents"][2]["parts"][1] == {"functionResponse": result}
