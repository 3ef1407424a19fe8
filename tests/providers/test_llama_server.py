"""All three APIs against llama.cpp's own server, with a real model."""

import json
import secrets

import anyio
import pytest

from tests.providers.asking import request, turn
from tests.providers.mock import APIS
from treadle import Message, ModelError, ToolRequest

pytestmark = [pytest.mark.real_model, pytest.mark.anyio]

KEY = secrets.token_urlsafe(16)
COLD = {"temperature": 0, "max_output_tokens": 40}
# The model's own template drops tools. llama.cpp works out how to parse calls from this one.
TEMPLATE = r"""
{%- if tools %}{{ '<|im_start|>system\nTools:\n' }}
{%- for tool in tools %}{{ tool.function | tojson }}{{ '\n' }}{% endfor %}
{{- 'To use one, reply <tool_call>[{"name": "NAME", "arguments": {...}}]</tool_call><|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
{{- '<|im_start|>' + ('user' if message.role == 'tool' else message.role) + '\n' }}
{{- 'Tell me in words what the tool said: ' if message.role == 'tool' else '' }}
{{- message.content or '' }}
{%- if message.tool_calls %}<tool_call>[
{%- for call in message.tool_calls %}
{{- '{"name": "' + call.function.name + '", "arguments": ' }}{{ call.function.arguments | tojson }}}
{{- '' if loop.last else ', ' }}
{%- endfor %}]</tool_call>
{%- endif %}{{ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
""".strip()


@pytest.fixture(scope="module")
def servers():
    import xllamacpp

    from treadle_tools.local.download import cache_folder, fetch
    from treadle_tools.local.names import DEFAULT

    params = xllamacpp.CommonParams()
    params.model.path = str(fetch(DEFAULT, cache_folder()))
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [KEY]
    params.n_ctx, params.n_parallel, params.chat_template = 512, 1, TEMPLATE
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
    params.warmup, params.verbosity = False, -1
    held = [xllamacpp.Server(params)]
    yield held
    held.clear()  # the server stops when it is freed, which must be before the interpreter ends


@pytest.fixture(params=[api for api in APIS if api != "gemini"])
def api(request):
    return request.param


@pytest.fixture
def connect(servers, api):
    make, _, path = APIS[api]
    url = servers[0].listening_address + path
    return lambda key=KEY: make("smollm2", base_url=url, api_key=key)


async def test_a_call_and_its_result(connect, stream):
    question = Message("user", "Use get_weather to get the weather in Paris.")
    reply = await connect().generate(
        request(question, instructions="", settings=COLD, stream=stream)
    )
    call = reply.tool_calls[0]
    arguments = json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments
    assert (call.name, arguments, reply.stop_reason) == ("get_weather", {"city": "Paris"}, "end")
    assert reply.usage.input > 50 and reply.usage.output > 10

    pieces = []
    settings = COLD | {"max_output_tokens": 16}
    again = request(question, *turn(reply), instructions="", settings=settings, stream=stream)
    again.on_text = pieces.append
    await anyio.sleep(0.2)  # after a stream, the server hangs up without saying that it will
    answer = await connect().generate(again)
    assert "sunny" in answer.text.lower()
    assert "".join(pieces) == answer.text


async def test_a_history_with_broken_calls_and_a_reply_that_is_cut_off(connect, stream):
    messages = [
        Message("user", "Hi"),
        Message("assistant", "", (ToolRequest("made.up", '{"ci', "c1"),)),
        Message("tool", "", call_id="c1", is_error=True),
        Message("user", "Count from 1 to 50."),
    ]
    settings = COLD | {"max_output_tokens": 3}
    reply = await connect().generate(request(*messages, tools=(), settings=settings, stream=stream))
    assert (reply.stop_reason, reply.usage.output) == ("length", 3)


async def test_an_overflow_and_a_wrong_key(connect, stream):
    long = request(Message("user", "word " * 600), stream=stream)
    for model, kind in [(connect(), "context_overflow"), (connect("wrong"), "auth")]:
        with pytest.raises(ModelError) as raised:
            await model.generate(long)
        assert raised.value.kind == kind
