"""Reading replies: well-behaved ones, recorded ones and odd ones."""

import itertools
import json
from pathlib import Path

import pytest

from tests.providers.asking import HELLO, request, turn
from tests.providers.mock import Answer, Call, Raw, Think, events
from tests.providers.wire import chunk
from treadle import ModelError, Usage
from treadle.models.content.think_tags import ThoughtFilter

pytestmark = pytest.mark.anyio

RECORDINGS = Path(__file__).with_name("recordings")  # llama.cpp's server, with SmolLM2-360M
NINE = {"prompt_tokens": 9, "completion_tokens": 2}
PARIS, ROME = {"city": "Paris"}, {"city": "Rome"}


def calls_of(reply):
    return [
        (
            call.name,
            json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments,
        )
        for call in reply.tool_calls
    ]


def recording(name):
    kind = "text/event-stream" if name.endswith(".sse") else "application/json"
    return Raw((RECORDINGS / name).read_bytes(), 400 if "overflow" in name else 200, {}, kind)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_streaming_and_not_give_equal_replies(provider, api):
    calls = Call("get_weather", PARIS, "a"), Call("get_weather", ROME, "b")
    answer = Answer(Think("Hm, two."), "Let me look, señor 🌦.", *calls, usage=(50, 200, 100, 30))
    provider.script += [answer, answer]
    whole, pieces = [], []
    plain = await provider.model(api).generate(request(on_text=whole.append))
    streamed = await provider.model(api).generate(request(stream=True, on_text=pieces.append))
    assert plain == streamed
    assert whole == ["".join(pieces)] == [plain.text] == ["Let me look, señor 🌦."]
    assert len(pieces) > 1
    assert calls_of(plain) == [("get_weather", PARIS), ("get_weather", ROME)]
    assert [call.id for call in plain.tool_calls] == ["a", "b"]
    assert plain.usage == Usage(250, 100, cached=200, reasoning=30)


@pytest.mark.parametrize("stop", ["end", "length", "refusal"])
async def test_stop_reasons_and_unreported_usage(provider, api, stream, stop):
    provider.script.append(Answer("I will not", stop=stop, usage=None))
    reply = await provider.model(api).generate(request(stream=stream))
    assert (reply.text, reply.stop_reason, reply.usage) == ("I will not", stop, None)
    assert not reply.blocks


@pytest.mark.parametrize(
    ("api", "name", "calls", "stop", "output"),
    [
        ("openai", "chat_tool", 1, "end", 33),
        ("openai-responses", "responses_tool", 1, "end", 33),
        ("anthropic", "messages_tool", 3, "length", 60),
    ],
)
async def test_recorded_calls(provider, api, name, calls, stop, output, stream):
    provider.script.append(recording(f"{name}_stream.sse" if stream else f"{name}.json"))
    reply = await provider.model(api).generate(request(stream=stream))
    assert (len(reply.tool_calls), reply.stop_reason) == (calls, stop)
    assert reply.usage == Usage(298, output, cached=297)
    reply.tool_calls = reply.tool_calls[:1]
    assert calls_of(reply) == [("get_weather", PARIS)]


@pytest.mark.parametrize(
    ("api", "name"),
    [("openai", "chat"), ("openai-responses", "responses"), ("anthropic", "messages")],
)
async def test_recorded_text(provider, api, name):
    provider.script += [recording(f"{name}_text.json"), recording(f"{name}_text_stream.sse")]
    plain = await provider.model(api).generate(request())
    streamed = await provider.model(api).generate(request(stream=True))
    for reply in (plain, streamed):  # two samples, whose ends may differ
        assert reply.text.startswith("The weather in Paris is typically mild and sunny")
        assert "10°C" in reply.text
        assert (reply.text[-1], reply.stop_reason, reply.usage.input) == (".", "end", 295)


@pytest.mark.parametrize("name", ["chat_text_truncated.json", "chat_tool_truncated.json"])
async def test_recorded_cut_offs(provider, name):
    provider.script.append(recording(name))
    assert (await provider.model("openai").generate(request())).stop_reason == "length"


async def test_a_cut_off_that_the_server_calls_completed(provider):
    provider.script.append(recording("responses_tool.json"))
    limited = request(settings={"max_output_tokens": 33})
    assert (await provider.model("openai-responses").generate(limited)).stop_reason == "length"


async def test_recorded_overflow(provider, api, stream):
    provider.script.append(recording("chat_overflow.json"))
    with pytest.raises(ModelError, match="3289 tokens") as raised:
        await provider.model(api).generate(request(stream=stream))
    assert raised.value.kind == "context_overflow"


async def test_cumulative_usage_is_not_added_up(provider):
    chunks = [
        chunk("stop" if n == 15 else None, content="x")
        | {"usage": {"prompt_tokens": 25, "completion_tokens": n}}
        for n in (1, 7, 15)
    ]
    deltas = [
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": 25, "output_tokens": n},
        }
        for n in (1, 7, 15)
    ]
    provider.script += [events(*chunks), events(*deltas)]
    for api in ("openai", "anthropic"):
        assert (await provider.model(api).generate(request(stream=True))).usage == Usage(25, 15)


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": -1, "completion_tokens": "many"}, None),
        ({"prompt_tokens": 9, "prompt_tokens_details": None}, Usage(9, None)),
        ({"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 51}, Usage(9, 42)),
        (NINE | {"num_cached_tokens": 4}, Usage(9, 2, cached=4)),
        (NINE | {"prompt_cache_hit_tokens": 4}, Usage(9, 2, cached=4)),
        (NINE | {"cost": 0.5, "cost_details": {}}, Usage(9, 2, cost=0.5)),
        (NINE | {"cost": 0.5}, Usage(9, 2)),
        (
            NINE | {"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            Usage(9, 2, cost=2.5),
        ),
    ],
)
async def test_odd_usage(provider, reported, usage):
    provider.script.append(Raw({"choices": [{"message": {"content": "Hi"}}], "usage": reported}))
    assert (await provider.model("openai").generate(request())).usage == usage


async def test_cache_writes_are_part_of_the_input(provider):
    counts = {"input_tokens": 50, "cache_creation_input_tokens": 200, "output_tokens": 100}
    provider.script.append(Raw({"content": [], "stop_reason": "end_turn", "usage": counts}))
    reply = await provider.model("anthropic").generate(request())
    assert reply.usage == Usage(250, 100, cache_write=200)


@pytest.mark.parametrize("index", ["counts", "zero", "absent"])
@pytest.mark.parametrize("id", ["first", "always", "same", "absent"])
@pytest.mark.parametrize("name", ["first", "always"])
async def test_two_streamed_calls_stay_two(provider, index, id, name):
    chunks = []
    for n, pieces in enumerate([["", '{"city": ', '"Paris"}', ""], ['{"city": "Ro', 'me"}']]):
        for position, piece in enumerate(pieces):
            first = position == 0
            fragment = {
                "index": {"counts": n, "zero": 0}.get(index),
                "id": {"first": f"id{n}" if first else "", "always": f"id{n}", "same": "x"}.get(id),
                "function": {
                    "name": "w" if first or name == "always" else None,
                    "arguments": piece,
                },
            }
            chunks.append(chunk(tool_calls=[{k: v for k, v in fragment.items() if v is not None}]))
    provider.script.append(events(*chunks, chunk("stop")))
    reply = await provider.model("openai").generate(request(stream=True))
    assert calls_of(reply) == [("w", PARIS), ("w", ROME)]


@pytest.mark.parametrize("key", ["index", "id"])
async def test_interleaved_calls(provider, key):
    pieces = [(1, "a", '{"n":'), (2, "b", '{"n":'), (1, None, "1}"), (2, None, "2}")]
    chunks = [
        chunk(tool_calls=[{key: n, "function": {"name": name, "arguments": piece}}])
        for n, name, piece in pieces
    ]
    provider.script.append(events(*chunks, chunk("tool_calls")))
    reply = await provider.model("openai").generate(request(stream=True))
    assert calls_of(reply) == [("a", {"n": 1}), ("b", {"n": 2})]


@pytest.mark.parametrize("name", ["w", None])
@pytest.mark.parametrize(("id", "count"), [("a", 1), ("b", 2)])
async def test_a_call_that_is_sent_again_whole_is_one_call(provider, name, id, count):
    def piece(id, name, arguments):
        function = {"name": name, "arguments": arguments}
        return chunk(tool_calls=[{"index": 0, "id": id, "function": function}])

    first = piece("a", "w", '{"city": '), piece(None, None, '"Paris"}')
    provider.script.append(events(*first, piece(id, name, '{"city":"Paris"}'), chunk("stop")))
    reply = await provider.model("openai").generate(request(stream=True))
    assert calls_of(reply) == [("w", PARIS)] * count


@pytest.mark.parametrize(
    ("said", "stop", "answer"),
    [
        (" \n<think>\nHm.\n</think>\n\nParis </think>", "end", "Paris </think>"),
        ("<think></think>Paris", "end", "Paris"),
        ("<think>Hm. And so", "length", ""),
        ("<think> is a tag", "end", "<think> is a tag"),
        ("Use <think>a</think>", "end", "Use <think>a</think>"),
        (" <thin", "end", " <thin"),
    ],
)
@pytest.mark.parametrize("api", ["openai", "openai-responses"])
async def test_a_leading_think_block_is_no_answer(provider, api, stream, said, stop, answer):
    provider.script.append(Answer(said, stop=stop))
    pieces = []
    reply = await provider.model(api).generate(request(stream=stream, on_text=pieces.append))
    assert reply.text == "".join(pieces) == answer
    assert ("Hm." in str(reply.blocks)) == ("Hm." in said)


def test_a_think_block_may_be_split_anywhere():
    said = "\n<think>a < b </thin </think>\n\nSo b."
    for first, second in itertools.combinations(range(len(said) + 1), 2):
        pieces = said[:first], said[first:second], said[second:]
        texts, thoughts = zip(*map(ThoughtFilter().add, pieces), strict=True)
        assert ("".join(texts), "".join(thoughts)) == ("So b.", "a < b </thin ")


async def test_an_empty_reasoning_field_goes_back(provider, stream):
    message = {"content": "Hi", "reasoning_content": ""}
    whole = Raw({"choices": [{"message": message}]})
    provider.script += [events(chunk("stop", **message)) if stream else whole, Answer("Done.")]
    model = provider.model("openai", "thinker")
    await model.generate(request(HELLO, *turn(await model.generate(request(stream=stream)))))
    assert provider.bodies[1]["messages"][2]["reasoning_content"] == ""


async def test_whole_calls_in_one_chunk(provider):
    calls = [{"function": {"name": "a"}}] * 2 + [{"function": {"name": "a", "arguments": ROME}}]
    provider.script.append(events({"choices": []}, chunk("stop", tool_calls=calls)))
    reply = await provider.model("openai").generate(request(stream=True))
    assert calls_of(reply) == [("a", {}), ("a", {}), ("a", ROME)]


async def test_a_server_that_ignores_the_stream_flag(provider):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]
    provider.script += [
        Raw({"choices": [{"message": {"content": parts}}]}),
        events(chunk("stop", content="Hi")),
    ]
    for stream in (True, False):
        assert (await provider.model("openai").generate(request(stream=stream))).text == "Hi"


async def test_gemini_and_openrouter_get_their_reasoning_back(provider):
    signed = {"google": {"thought_signature": "abc"}}
    detail = {"type": "reasoning.text", "index": 0}
    call = {"id": "", "function": {"name": "w", "arguments": "{}"}, "extra_content": signed}
    provider.script += [
        events(
            chunk(reasoning_details=[detail | {"text": "One "}]),
            chunk(reasoning_details=[detail | {"text": "two", "signature": "s"}]),
            chunk("stop", tool_calls=[call]),
        ),
        Answer("Done."),
    ]
    model = provider.model("openai", "gemini-3-pro")
    await model.generate(request(HELLO, *turn(await model.generate(request(stream=True)))))
    sent = provider.bodies[1]["messages"][2]
    assert sent["tool_calls"][0]["extra_content"] == signed
    assert sent["reasoning_details"] == [detail | {"text": "One two", "signature": "s"}]


@pytest.mark.parametrize(
    ("finish", "text", "outcome"),
    [
        ("content_filter: PROHIBITED_CONTENT", None, "refusal"),
        ("RECITATION", "It was the best of", "refusal"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", None, "transient"),
        ("MALFORMED_FUNCTION_CALL", "Let me look.", "transient"),
        ("tool_calls", None, "transient"),
        ("eos_token", "Hi", "end"),
        ("stop", None, "end"),
    ],
)
async def test_a_blocked_or_broken_reply_is_no_empty_answer(
    provider, stream, finish, text, outcome
):
    whole = Raw({"choices": [{"finish_reason": finish, "message": {"content": text}}]})
    provider.script.append(events(chunk(finish, content=text)) if stream else whole)
    try:
        found = (await provider.model("openai").generate(request(stream=stream))).stop_reason
    except ModelError as error:
        found = error.kind
        assert finish in str(error)
    assert found == outcome
