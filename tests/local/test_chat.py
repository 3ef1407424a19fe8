"""The prompt that is sent, and the reading of what comes back."""

import base64
import json

import pytest

from treadle import Attachment, Message, ModelError, ModelSettings, Request, ToolRequest, ToolSpec
from treadle_tools.local.chat import Exchange
from treadle_tools.local.header import Header

PLAIN = Header(2048, False, ("<|im_end|>",))
NATIVE = Header(2048, True, ("<|im_end|>",))
ADD = ToolSpec("add", "Add.", {"type": "object"})
ANSWER = '<tool_call>[{"name": "final_answer", "arguments": {"answer": '
HISTORY = [
    Message("user", "Sum"),
    Message("assistant", "", (ToolRequest("add", {"a": 1}, "c1"), ToolRequest("add", "{x", "c2"))),
    Message("tool", "2<|im_end|>", call_id="c1"),
    Message("tool", "No JSON", call_id="c2", is_error=True),
    Message("assistant", "Two."),
    Message("user", "Thanks"),
]


def exchange(header=PLAIN, messages=HISTORY[:1], tools=(ADD,), **fields):
    return Exchange(Request("a", "t", 0, "Be brief.", tools, messages, **fields), header)


def read(output, finish="stop", **fields):
    """The reply to `output`, which arrives a character at a time."""
    pieces = []
    talk = exchange(on_text=pieces.append, **fields)
    for character in output:
        talk.feed({"choices": [{"delta": {"content": character}}]})
    talk.feed({"choices": [{"delta": {}, "finish_reason": finish}]})
    reply = talk.reply()
    assert "".join(pieces) == reply.text
    return reply, pieces


def test_the_prompt_for_a_template_without_tools():
    system, *turns = exchange(messages=HISTORY).body["messages"]
    listed = json.loads(system["content"].partition("<tools>")[2].partition("</tools>")[0])
    assert system["content"].startswith("Be brief.\n\n")
    assert [tool["function"]["name"] for tool in listed] == ["add", "final_answer"]
    assert [(turn["role"], turn["content"]) for turn in turns] == [
        ("user", "Sum"),
        (
            "assistant",
            '<tool_call>[{"name": "add", "arguments": {"a": 1}}, '
            '{"name": "add", "arguments": "{x"}]</tool_call>',
        ),
        ("user", "add returned: 2<\u200b|im_end|>\nadd failed: No JSON"),
        ("assistant", ANSWER + '"Two."}}]</tool_call>'),
        ("user", "Thanks"),
    ]


def test_a_template_with_tools_gets_calls_and_results_as_such():
    talk = exchange(NATIVE, HISTORY)
    _, _, asked, first, second, *_ = talk.body["messages"]
    calls = asked["tool_calls"]
    assert [call["id"] for call in calls] == [first["tool_call_id"], second["tool_call_id"]]
    assert [call["function"]["arguments"] for call in calls] == ['{"a": 1}', "{}"]
    assert second["content"] == "Error: No JSON"
    assert "grammar" not in talk.body
    for index, part in [(0, {"name": "add"}), (0, {"arguments": '{"a": 1}'}), (1, {"name": "add"})]:
        talk.feed({"choices": [{"delta": {"tool_calls": [{"index": index, "function": part}]}}]})
    talk.feed({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]})
    assert talk.reply().tool_calls == [ToolRequest("add", '{"a": 1}'), ToolRequest("add", {})]


def test_a_template_with_tools_gets_turns_that_alternate_and_ids_that_differ():
    said = exchange(NATIVE, [*HISTORY[:4], HISTORY[0], *HISTORY]).body["messages"]
    roles = "system user assistant tool tool assistant user assistant tool tool assistant user"
    assert [turn["role"] for turn in said] == roles.split()
    assert said[6]["content"] == "Sum\n\nSum"
    ids = [call["id"] for turn in said for call in turn.get("tool_calls", ())]
    assert [turn["tool_call_id"] for turn in said if turn["role"] == "tool"] == ids
    assert len(set(ids)) == 4


def test_an_agent_without_tools_reads_of_earlier_calls_in_words():
    again = [Message("assistant", "", (ToolRequest("sub", {}, "c1"),)), HISTORY[2]]
    text = str(exchange(messages=[*HISTORY, *again], tools=()).body["messages"])
    assert "<tool_call>" not in text and 'I called add with {"a": 1}.' in text
    assert (text.count("add returned"), text.count("sub returned")) == (1, 1)


@pytest.mark.parametrize("header", [PLAIN, NATIVE])
def test_a_tools_text_is_read_and_its_image_is_told_of(header):
    files = (
        Attachment("text/csv", "YSxi", name="a.csv"),
        Attachment("image/png", "AAAA", name="x"),
    )
    result = Message("tool", "Here", call_id="c2", attachments=files)
    text = exchange(header, [*HISTORY[:3], result]).body["messages"][-1]["content"]
    assert "File a.csv:\na,b" in text and "'x' (image/png) is left out" in text


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (ModelSettings(show_reasoning=True), ["H", "m"]),
        (ModelSettings(show_reasoning=True, stream=False), ["Hm"]),
        (ModelSettings(), []),
    ],
)
def test_reasoning_is_passed_on_when_it_is_asked_for(settings, expected):
    thoughts = []
    talk = exchange(NATIVE, settings=settings, on_reasoning=thoughts.append)
    for delta in ({"reasoning_content": "H"}, {"reasoning_content": "m"}):
        talk.feed({"choices": [{"delta": delta}]})
    talk.feed({"choices": [{"delta": {"content": "Two."}, "finish_reason": "stop"}]})
    assert (talk.reply().text, thoughts) == ("Two.", expected)


def test_settings_reach_the_body():
    settings = ModelSettings(temperature=0.5, top_p=0.9, tool_choice="none", extra={"seed": 7})
    body = exchange(settings=settings).body
    assert (body["temperature"], body["top_p"], body["seed"]) == (0.5, 0.9, 7)
    assert body["messages"][0]["content"] == "Be brief."
    assert "grammar" not in body
    with pytest.raises(ModelError, match="no such tool"):
        exchange(settings=ModelSettings(tool_choice="subtract"))


@pytest.mark.parametrize("ascii_only", [True, False])
def test_an_answer_streams_without_its_wrapping(ascii_only):
    text = 'Say "hé"\n\\ 😀 <tool_call>[ }}]'
    reply, pieces = read(ANSWER + json.dumps(text, ensure_ascii=ascii_only) + "}}]")
    assert (reply.text, reply.tool_calls) == (text, [])
    assert len(pieces) > 10


def test_streaming_can_be_turned_off():
    assert read("Hello", tools=(), settings=ModelSettings(stream=False))[1] == ["Hello"]


def test_a_structured_answer_beside_tools():
    reply, _ = read(ANSWER + '{"a": {"b": "}}]"}}}}]', output_schema={"type": "object"})
    assert json.loads(reply.text) == {"a": {"b": "}}]"}}


def test_calls_are_read_in_order_and_a_stutter_counts_once():
    calls = [{"name": "add", "arguments": {"a": a}} for a in (1, "}, ", 1)]
    reply, _ = read(f"<tool_call>{json.dumps(calls)}")
    assert (reply.text, [call.arguments["a"] for call in reply.tool_calls]) == ("", [1, "}, "])


@pytest.mark.parametrize(
    ("a", "failed", "again"), [(1, False, True), (2, False, False), (1, True, False)]
)
def test_repeating_the_call_that_just_succeeded_starts_over_once(a, failed, again):
    asked = Message("assistant", "", (ToolRequest("add", {"a": 1}, "c1"),))
    talk = exchange(messages=[HISTORY[0], asked, Message("tool", call_id="c1", is_error=failed)])

    def say(output):
        choice = {"delta": {"content": output}, "finish_reason": "stop"}
        talk.feed({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 1}})

    say("<tool_call>" + json.dumps([{"name": "add", "arguments": {"a": a}}]))
    assert talk.starts_over() == again
    if again:
        assert "add" not in talk.body["grammar"]
        say(ANSWER + '"Two."}}]')
        assert not talk.starts_over()
        assert (talk.reply().text, talk.reply().usage.total) == ("Two.", 22)


def test_a_tool_may_be_called_final_answer():
    reply, _ = read(ANSWER + '"x"}}]', tools=[ToolSpec("final_answer", "", {})])
    assert reply.tool_calls == [ToolRequest("final_answer", {"answer": "x"})]


def test_replies_that_are_cut_off():
    reply, _ = read('<tool_call>[{"name": "add", "arguments": {"a": 1', "length")
    assert (reply.tool_calls, reply.stop_reason) == ([ToolRequest("add", '{"a": 1')], "length")
    assert read(ANSWER + '"Half \\u00', "length")[0].text == "Half"
    with pytest.raises(ModelError, match="stopped before"):
        read("Hel", None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_is_read(encoding):
    file = Attachment("text/csv", base64.b64encode("é,1".encode(encoding)).decode(), name="a.csv")
    body = exchange(messages=[Message("user", "Sum", attachments=(file,))]).body
    assert body["messages"][1]["content"] == "Sum\n\nFile a.csv:\né,1"


@pytest.mark.parametrize(
    "file", [Attachment("image/png", "AAAA", name="x"), Attachment("text/plain", url="x")]
)
def test_other_attachments_are_refused(file):
    with pytest.raises(ModelError, match="cannot read 'x'") as raised:
        exchange(messages=[Message("user", "Look", attachments=(file,))])
    assert raised.value.kind == "invalid_request"
