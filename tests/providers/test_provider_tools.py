"""Tools that the provider runs: beside our own, with their results and citations kept."""

import json

import pytest

from tests.providers import wire
from tests.providers.asking import HELLO, request, turn
from tests.providers.mock import Answer, Raw, events
from treadle import Citation, DefinitionError, Usage

pytestmark = pytest.mark.anyio

URL, TEXT = "https://example.com/tea", "Thé: it is hot."
SEARCH = {
    "openai": {"type": "function", "function": {"name": "search", "parameters": {}}},
    "openai-responses": {"type": "web_search"},
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "gemini": {"functionDeclarations": [{"name": "search"}]},
}
SOURCE = {"url": URL, "title": "Tea"}
SPAN = {"type": "url_citation", "start_index": 5, "end_index": 15}
USE = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "tea"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": ["the result"]}
CITED = {"type": "text", "text": TEXT[5:], "citations": [SOURCE | {"encrypted_index": "e"}]}
SEARCHED = {
    "openai": {
        "choices": [
            {
                "message": {
                    "content": TEXT,
                    "executed_tools": [{"output": "the result"}],
                    "annotations": [{"type": "url_citation", "url_citation": SOURCE | SPAN}],
                }
            }
        ]
    },
    "openai-responses": {
        "output": [
            {"type": "web_search_call", "id": "ws", "results": ["the result"]},
            {"type": "message", "content": [{"text": TEXT, "annotations": [SOURCE | SPAN]}]},
        ]
    },
    "anthropic": {"content": [USE, FOUND, {"type": "text", "text": TEXT[:5]}, CITED]},
    "gemini": {
        "candidates": [
            {
                "content": {"parts": [{"text": TEXT}]},
                "groundingMetadata": {
                    "webSearchQueries": ["the result"],
                    "groundingChunks": [{"web": {"uri": URL, "title": "Tea"}}],
                    "groundingSupports": [
                        {
                            "segment": {"startIndex": 6, "endIndex": 16, "text": TEXT[5:]},
                            "groundingChunkIndices": [0],
                        }
                    ],
                },
            }
        ]
    },
}


def searching(api, *messages, **fields):
    return request(*messages, settings={"extra": {"tools": [SEARCH[api]]}}, **fields)


async def test_they_stand_beside_our_tools_in_a_turn(provider, api):
    provider.script += [Answer("Hi")] * 2
    await provider.model(api).generate(searching(api))
    ours, theirs = provider.bodies[0]["tools"]
    assert ("get_weather" in str(ours), theirs) == (True, SEARCH[api])
    await provider.model(api).generate(searching(api, tools=(), purpose="summary"))
    assert "tools" not in provider.bodies[1]


async def test_the_users_definition_of_a_name_replaces_ours(provider):
    provider.script.append(Answer("Hi"))
    strict = {"name": "get_weather", "input_schema": {"type": "object"}, "strict": True}
    model = provider.model("anthropic")
    await model.generate(request(settings={"extra": {"tools": [strict]}}))
    assert provider.bodies[0]["tools"] == [strict]
    with pytest.raises(DefinitionError, match="list of objects"):
        await model.generate(request(settings={"extra": {"tools": ["web_search"]}}))


async def test_results_and_citations_are_kept_and_go_back_where_they_may(provider, api):
    provider.script += [Raw(SEARCHED[api]), Answer("Hi"), Answer("Hi")]
    model = provider.model(api)
    reply = await model.generate(searching(api))
    assert (reply.text, reply.tool_calls) == (TEXT, [])
    assert reply.citations == (Citation(URL, "Tea", None, 5, 15),)
    assert "the result" in str(reply.blocks)
    await model.generate(searching(api, HELLO, *turn(reply), HELLO))
    takes_them_back = api in ("anthropic", "openai-responses")
    assert ("the result" in json.dumps(provider.bodies[1])) == takes_them_back
    await model.generate(request(HELLO, *turn(reply), HELLO))  # an agent without the tool
    assert provider.refusals == []


def leg(stream, stop_reason, *content):
    usage = {"input_tokens": 10, "output_tokens": 5}
    body = {"content": list(content), "stop_reason": stop_reason, "usage": usage}
    return events(*wire.messages_events(body)) if stream else Raw(body)


async def test_a_paused_turn_goes_on_and_is_one_reply(provider, stream):
    said = {"type": "text", "text": "Looking. "}
    provider.script += [leg(stream, "pause_turn", said, USE), leg(stream, "end_turn", FOUND, CITED)]
    pieces = []
    asked = searching("anthropic", stream=stream, on_text=pieces.append)
    reply = await provider.model("anthropic").generate(asked)
    assert provider.bodies[1]["messages"][1:] == [{"role": "assistant", "content": [said, USE]}]
    assert reply.text == "".join(pieces) == "Looking. it is hot."
    assert (reply.stop_reason, reply.usage) == ("end", Usage(20, 10))
    assert reply.citations == (Citation(URL, "Tea", None, 9, 19),)


async def test_a_turn_that_pauses_for_ever_is_cut_off(provider):
    provider.script += [leg(False, "pause_turn", USE)] * 20
    reply = await provider.model("anthropic").generate(searching("anthropic"))
    assert (reply.stop_reason, reply.usage, len(provider.bodies)) == ("length", Usage(110, 55), 11)
