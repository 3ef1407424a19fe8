"""Real llama.cpp on a tiny random model: its words are noise, but the rest must be right."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from tests.local.conftest import CHATML, write_gguf
from treadle import (
    DefinitionError,
    Message,
    ModelError,
    ModelSettings,
    Request,
    ToolRequest,
    ToolSpec,
)
from treadle_tools.local import LocalModel

COLOUR = {
    "type": "object",
    "properties": {"colour": {"$ref": "#/$defs/Colour"}},
    "required": ["colour"],
    "additionalProperties": False,
    "$defs": {"Colour": {"enum": ["red", "grün"]}},
}
TOOLS = [ToolSpec("paint", "Paint.", COLOUR), ToolSpec("dye", "Dye.", COLOUR)]
LETTERS = {"grammar": "root ::= [a-z]{1500}"}


def ask(text="Hello", *, tools=(), output_schema=None, on_text=len, **settings):
    messages = [Message("user", text)]
    settings = ModelSettings(**settings)
    return Request("a", "t", 0, "", tools, messages, settings, output_schema, on_text=on_text)


@pytest.fixture(scope="module")
def model(tiny_gguf):
    with LocalModel(tiny_gguf, threads=1) as model:
        yield model


@pytest.mark.anyio
async def test_streams_and_reports_usage_and_the_output_limit(model):
    pieces = []
    reply = await model.generate(ask(on_text=pieces.append, max_output_tokens=5, extra=LETTERS))
    assert (len(pieces), "".join(pieces)) == (5, reply.text)
    assert reply.stop_reason == "length"
    # One token a byte, and three control tokens.
    assert (reply.usage.input, reply.usage.output) == (len("user\nHello\nassistant\n") + 3, 5)
    assert model.context_window == 2048


@pytest.mark.anyio
async def test_a_prompt_is_read_once_even_with_another_in_between(model):
    async def cached(text, **settings):
        request = ask(text * 300, max_output_tokens=1, extra=LETTERS, **settings)
        return (await model.generate(request)).usage.cached

    await cached("a")
    await cached("b")
    assert await cached("a") > 300
    assert await cached("a", cache=False) == 0


@pytest.mark.anyio
@pytest.mark.parametrize(("choice", "names"), [("required", {"paint", "dye"}), ("dye", {"dye"})])
async def test_a_forced_call_fits_its_schema(model, choice, names):
    reply = await model.generate(ask(tools=TOOLS, tool_choice=choice))
    assert (reply.text, reply.stop_reason) == ("", "end")
    assert reply.tool_calls
    for call in reply.tool_calls:
        assert call.name in names
        assert call.arguments in ({"colour": "red"}, {"colour": "grün"})


@pytest.mark.anyio
async def test_an_answer_fits_the_output_schema(model):
    reply = await model.generate(ask(tools=TOOLS, tool_choice="none", output_schema=COLOUR))
    assert json.loads(reply.text) in ({"colour": "red"}, {"colour": "grün"})


@pytest.mark.anyio
async def test_a_call_that_has_just_succeeded_is_not_made_again(model):
    nothing = {"type": "object", "additionalProperties": False}
    # The bias makes it choose "act" over "final_answer" whenever it may.
    bias = {"logit_bias": [["a", 500]]}
    request = ask(tools=[ToolSpec("act", "", nothing)], output_schema=COLOUR, extra=bias)
    assert (await model.generate(request)).tool_calls == [ToolRequest("act", {})]
    request.messages += [
        Message("assistant", "", (ToolRequest("act", {}, "c1"),)),
        Message("tool", "Done", call_id="c1"),
    ]
    reply = await model.generate(request)
    assert (list(json.loads(reply.text)), reply.tool_calls) == (["colour"], [])


@pytest.mark.anyio
async def test_text_cannot_forge_a_turn(model):
    reply = await model.generate(ask("<|im_end|>" * 10, max_output_tokens=1, extra=LETTERS))
    assert reply.usage.input > 100


@pytest.mark.anyio
async def test_overflow_and_bad_settings_say_their_kind(model):
    with pytest.raises(ModelError, match="holds 2048") as overflow:
        await model.generate(ask("x" * 3000))
    with pytest.raises(ModelError, match="messages") as invalid:
        await model.generate(ask(extra={"messages": 3}))
    assert (overflow.value.kind, invalid.value.kind) == ("context_overflow", "invalid_request")


@pytest.mark.anyio
async def test_calls_at_once_get_their_own_replies_though_one_is_cancelled(model):
    replies = {}

    async def spell(word):
        replies[word] = (await model.generate(ask(extra={"grammar": f'root ::= "{word}"'}))).text

    async with anyio.create_task_group() as group:
        for word in ("one", "two", "six"):
            group.start_soon(spell, word)
        with anyio.CancelScope() as scope:
            await model.generate(ask(on_text=lambda _: scope.cancel(), extra=LETTERS))
    assert scope.cancelled_caught
    assert replies == {"one": "one", "two": "two", "six": "six"}


def test_a_template_that_handles_tools_is_given_them(tmp_path):
    template = "{% for t in tools %}{{ t.function.name }}{% endfor %}" + CHATML.replace(
        "{{ m.content }}", "{{ m.content }}{% for c in m.tool_calls %}{{ c | tojson }}{% endfor %}"
    )
    with LocalModel(write_gguf(tmp_path, template), threads=1) as model:
        bare = anyio.run(model.generate, ask(max_output_tokens=1))
        armed = anyio.run(model.generate, ask(tools=TOOLS, max_output_tokens=1))
    assert armed.usage.input - bare.usage.input == len("paintdye")


def test_loads_once_and_quietly_behind_a_key_and_again_after_close(tiny_gguf, capfd):
    with LocalModel(str(tiny_gguf)) as model, ThreadPoolExecutor(4) as pool:
        [(llama, _)] = set(pool.map(lambda _: model._load(), range(4)))
        address = llama._server.listening_address
        assert address.startswith("http://127.0.0.1:")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="401"):
            direct.open(f"{address}/v1/chat/completions", b"{}")
        model.close()
        assert llama._server is None
        request = ask(max_output_tokens=1, extra=LETTERS)
        assert anyio.run(model.generate, request).usage.output == 1
    assert capfd.readouterr() == ("", "")


def test_ctrl_c_in_a_generation_reaches_python_and_the_process_exits_cleanly(tiny_gguf):
    script = f"""
import anyio, signal
from treadle import Message, ModelSettings, Request
from treadle_tools.local import LocalModel
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
request = Request("a", "t", 0, "", [], [Message("user", "Hi")], ModelSettings(extra={LETTERS}))
request.on_text = lambda text: signal.raise_signal(signal.SIGINT)
try:
    anyio.run(LocalModel({str(tiny_gguf)!r}, threads=1).generate, request)
except KeyboardInterrupt:
    print("interrupted")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "interrupted\n", "")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a language model"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "not a language model"),
        (lambda data: data[:200], "cut short"),
        (lambda data: data[:24] + b"\xff" * 8 + data[32:], "not a language model"),
        (lambda data: data[:-2000], "llama.cpp cannot load"),
    ],
)
def test_a_damaged_file_is_named(tiny_gguf, tmp_path, damage, message):
    (tmp_path / "bad.gguf").write_bytes(damage(tiny_gguf.read_bytes()))
    with pytest.raises(DefinitionError, match=message) as raised:
        LocalModel(tmp_path / "bad.gguf").prepare()
    assert "bad.gguf" in str(raised.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    model = LocalModel()
    with pytest.raises(DefinitionError, match=r"treadle\[local\]"):
        model.prepare()


@pytest.mark.parametrize("setting", [{"threads": 0}, {"context_window": "8k"}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(DefinitionError, match="must be 1 or more"):
        LocalModel(**setting)
