"""Attachments of tool results reach each API in its own form, and none can stop a thread."""

import json

import attrs
import pytest

from tests.providers.asking import HELLO, request
from tests.providers.mock import Answer, Call, Raw
from treadle import Agent, Attachment, Engine, Message, ModelError, ToolRequest, attach

pytestmark = pytest.mark.anyio

PDF, LINK = attach(b"%PDF-1.7", name="a.pdf"), attach("https://example.com/cat.png")
SOUND = Attachment("audio/wav", "UklGRg==")
ONE, TWO, BAD = (attach(b"\x89PNG\r\n\x1a\n" + end) for end in (b"one", b"two", b"bad"))


def called(*files, **fields):
    """A call, and its result with these attachments."""
    result = Message("tool", "Here", call_id="c", attachments=files, **fields)
    return [Message("assistant", "", (ToolRequest("get_weather", {}, "c"),)), result]


async def sent(provider, model, *messages):
    provider.script.append(Answer("Fine."))
    await model.generate(request(HELLO, *messages))
    return provider.bodies[-1]


async def test_inside_the_result(provider):
    messages = called(ONE, PDF, LINK)
    body = await sent(provider, provider.model("anthropic"), *messages)
    [result] = body["messages"][-1]["content"]
    assert [part["type"] for part in result["content"]] == ["text", "image", "document", "image"]

    body = await sent(provider, provider.model("openai-responses"), *messages)
    assert body["input"][-1]["output"] == [
        {"type": "input_text", "text": "Here"},
        {"type": "input_image", "image_url": f"data:image/png;base64,{ONE.data}", "detail": "auto"},
        {
            "type": "input_file",
            "filename": "a.pdf",
            "file_data": f"data:{PDF.media_type};base64,{PDF.data}",
        },
        {"type": "input_image", "image_url": LINK.url, "detail": "auto"},
    ]

    body = await sent(provider, provider.model("gemini"), *messages)
    [part] = body["contents"][-1]["parts"]
    assert part["functionResponse"]["parts"] == [
        {"inlineData": {"mimeType": "image/png", "data": ONE.data}},
        {"inlineData": {"mimeType": "application/pdf", "data": PDF.data}},
        {"fileData": {"mimeType": "image/png", "fileUri": LINK.url}},
    ]


async def test_a_tools_screenshot_reaches_the_model_and_a_refused_one_stops_nothing(provider, api):
    def look(good: bool) -> list:
        return ["The screen:", ONE if good else BAD]

    refusal = Raw({"error": {"message": "Could not process image"}}, 400)
    looks = [Answer(Call("look", {"good": good})) for good in (True, False)]
    provider.script += [*looks, refusal, Answer("Seen.")]
    engine = Engine(Agent("a", provider.model(api), tools=[look]))
    execution = await engine.run("Look twice")
    assert execution.result == "Seen." and (await engine.verify(execution)).ok
    text = json.dumps(provider.bodies[-1])
    assert holds(text, ONE) and not holds(text, BAD) and "image/png is left out" in text


async def test_chat_completions_gets_them_after_all_the_results(provider):
    calls = tuple(ToolRequest("get_weather", {}, id) for id in "ab")
    messages = [
        Message("assistant", "", calls),
        Message("tool", call_id="a", attachments=(ONE,)),
        Message("tool", call_id="b", attachments=(attach(b"a,b", name="t.csv"), PDF)),
        Message("user", "And mine?", attachments=(LINK,)),
    ]
    *_, first, second, user = (await sent(provider, provider.model("openai"), *messages))[
        "messages"
    ]
    assert first["content"] == "[image/png is attachment 1 after the results.]"
    assert "a,b" in second["content"] and "attachment 2 after" in second["content"]
    assert [part["type"] for part in user["content"]] == ["image_url", "file", "image_url", "text"]
    assert user["content"][-1]["text"] == (
        "[Here the first 2 attachments are from the tool results above, not from the user.]\n\n"
        "And mine?"
    )


@pytest.mark.parametrize("tools", [{}, {"tools": ()}], ids=["tools", "no tools"])
@pytest.mark.parametrize("is_error", [False, True])
async def test_every_readable_kind_arrives_once(provider, api, tools, is_error):
    files = (ONE, PDF, LINK, attach(b"tea,2"), attach(b"<svg/>", "image/svg+xml"))
    provider.script.append(Answer("Fine."))
    await provider.model(api).generate(request(HELLO, *called(*files, is_error=is_error), **tools))
    text = json.dumps(provider.bodies[0])
    assert [text.count(s) for s in (ONE.data, PDF.data, LINK.url, "tea,2", "<svg/>")] == [1] * 5


@pytest.mark.parametrize(
    ("api", "name", "file", "is_taken"),
    [
        ("anthropic", None, SOUND, False),
        ("openai-responses", None, SOUND, False),
        ("openai", None, SOUND, False),
        ("openai", "gpt-audio", SOUND, True),
        ("gemini", None, SOUND, True),
        ("gemini", "gemini-2.5-flash", ONE, True),
        ("gemini", None, Attachment("application/zip", "UEsAAA=="), False),
        ("openai", None, attach("https://example.com/a.pdf"), False),
    ],
)
async def test_what_an_api_has_no_form_for_is_told_in_words(provider, api, name, file, is_taken):
    text = json.dumps(await sent(provider, provider.model(api, name), *called(file)))
    assert ("is left out" not in text) == (str(file.data) in text) == is_taken


def holds(body, file):
    """The words for a file that is left out name its URL too, but do not end with it."""
    return f'{file.data or file.url}"' in body


def refusing(provider, words, when, status=400):
    def step(body):
        refusal = Raw({"error": {"message": words}}, status)
        return refusal if when(json.dumps(body)) else Answer("Fine.")

    provider.script[:] = [step] * 20


async def outcome(provider, model, *messages):
    """How many refusals were mended, and the files that the accepted request held."""
    for mends in range(10):
        try:
            await model.generate(request(*messages))
        except ModelError as error:
            if not error.mended:
                return error.kind
        else:
            text = json.dumps(provider.bodies[-1])
            return mends, [file for file in (ONE, TWO, BAD, PDF, LINK) if holds(text, file)]
    return "mended for ever"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("Invalid content type. image_url is only supported by certain models.", 400),
        ("this model does not support image input", 400),
        ("No endpoints found that support image input", 404),
        ("image input is not supported - hint: you may need to provide the mmproj", 500),
    ],
)
async def test_a_model_that_reads_only_text_is_asked_once(provider, words, status):
    refusing(provider, words, lambda body: "image_url" in body, status)
    model = provider.model("openai")
    assert await outcome(provider, model, HELLO, *called(ONE)) == (1, [])
    assert "image/png is left out" in provider.bodies[-1]["messages"][-1]["content"]
    assert await outcome(provider, model, HELLO, *called(TWO, PDF)) == (0, [PDF])


async def test_a_bad_image_is_left_out_and_later_ones_are_shown(provider, api):
    refusing(provider, "Could not process image", lambda body: BAD.data in body)
    model, messages = provider.model(api), [HELLO, *called(ONE), *called(BAD, PDF)]
    assert await outcome(provider, model, *messages) == (1, [ONE, PDF])
    assert await outcome(provider, model, *messages, *called(TWO)) == (0, [ONE, TWO, PDF])
    # Another process has learnt nothing, and finds the fault among the earlier ones.
    assert await outcome(provider, provider.model(api), *messages, *called(TWO)) == (2, [TWO, PDF])
    assert await outcome(provider, model, HELLO, *called(ONE)) == (0, [ONE])


@pytest.mark.parametrize(
    ("words", "when", "kept"),
    [
        ("Too many images in request", lambda body: body.count("base64") > 2, [TWO, PDF]),
        ("Error while downloading the image", lambda body: holds(body, LINK), [ONE, TWO, PDF]),
        ("The PDF specified was not valid", lambda body: PDF.data in body, [ONE, TWO, LINK]),
    ],
)
async def test_the_refusals_words_point_to_the_attachment(provider, words, when, kept):
    refusing(provider, words, when)
    messages = [HELLO, *called(LINK, ONE), *called(TWO, PDF)]
    assert await outcome(provider, provider.model("openai"), *messages) == (1, kept)


async def test_a_refusal_with_another_cause_ends_and_blames_nothing(provider):
    refusing(provider, "Invalid schema for function 'make_image'", lambda body: True)
    model, messages = provider.model("openai"), [HELLO, *called(ONE, PDF), *called(TWO)]
    assert await outcome(provider, model, *messages) == "invalid_request"
    refusing(provider, "", lambda body: False)
    assert await outcome(provider, model, *messages) == (0, [ONE, TWO, PDF])


async def test_an_opening_message_fails_plainly_and_the_next_goes_on(provider):
    refusing(provider, "this model does not support image input", lambda body: ONE.data in body)
    model, opening = provider.model("openai"), attrs.evolve(HELLO, attachments=(ONE,))
    assert await outcome(provider, model, opening) == "invalid_request"
    assert await outcome(provider, model, opening, HELLO) == (1, [])
    assert await outcome(provider, model, opening) == "invalid_request"


async def test_a_file_that_overflows_the_window_by_itself_is_left_out(provider):
    refusing(provider, "prompt is too long", lambda body: len(body) > 20_000)
    model = provider.model("anthropic")
    assert await outcome(provider, model, HELLO, *called(ONE, attach(b"x" * 30_000))) == (1, [ONE])
    long = Message("user", "x " * 30_000)
    assert await outcome(provider, model, long, *called(TWO)) == "context_overflow"


async def test_a_server_that_takes_none_inside_a_result_gets_them_after_it(provider):
    provider.script.append(Answer("Fine."))
    model = provider.model("gemini", "GEMINI-2")  # in capitals, the name gives nothing away
    assert await outcome(provider, model, HELLO, *called(ONE)) == (1, [ONE])
