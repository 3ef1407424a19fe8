"""With `show_reasoning`, every adapter asks for the model's reasoning and passes it on."""

import json

import pytest

from tests.providers.asking import HELLO, request, turn
from tests.providers.mock import Answer, Call, Raw, events
from tests.providers.wire import Summary, chunk
from treadle import ModelError, Reply
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio

SHOWN = {"show_reasoning": True}


async def heard(model, settings=SHOWN, **fields):
    """The reasoning's pieces, once it is known that they all came before the text's."""
    thoughts, texts = [], []

    def on_reasoning(piece):
        assert not texts
        thoughts.append(piece)

    listeners = {"on_text": texts.append, "on_reasoning": on_reasoning}
    reply = await model.generate(request(settings=settings, **listeners, **fields))
    assert "".join(texts) == reply.text == "Paris."
    return thoughts


async def test_reasoning_is_passed_on_only_when_it_is_asked_for(provider, api, stream):
    provider.script += [Answer(Summary("Let me see."), Summary("Yes."), "Paris.")] * 2
    model = provider.model(api)
    thoughts = await heard(model, stream=stream)
    between = "\n\n" if api in ("anthropic", "openai-responses") else ""
    assert "".join(thoughts) == f"Let me see.{between}Yes."
    assert len(thoughts) == (4 if stream else 1)
    assert await heard(model, {}, stream=stream) == []


async def test_reasoning_that_was_shown_can_be_sent_back(provider, api, stream):
    provider.script += [Answer(Summary("Hm."), Call("get_weather")), Answer("Paris.")]
    model = provider.model(api)
    reply = await model.generate(request(settings=SHOWN, stream=stream))
    await model.generate(request(HELLO, *turn(reply), settings=SHOWN))
    assert "Hm." in json.dumps(provider.bodies[1])


@pytest.mark.parametrize("api", ["openai", "openai-responses"])
async def test_a_think_block_is_reasoning(provider, api, stream):
    provider.script.append(Answer("<think>Is 1 < 2?</think>\nParis."))
    assert "".join(await heard(provider.model(api), stream=stream)) == "Is 1 < 2?"


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hm."},
        {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"reasoning_details": [{"summary": "Hm."}, {"type": "reasoning.encrypted", "data": "x"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ],
)
async def test_the_forms_of_compatible_servers(provider, fields):
    provider.script.append(events(chunk(**fields), chunk("stop", content="Paris.")))
    assert await heard(provider.model("openai"), stream=True) == ["Hm."]


@pytest.mark.parametrize(
    ("api", "name", "options", "asked"),
    [
        ("anthropic", "claude-opus-5", {}, '{"type": "adaptive", "display": "summarized"}'),
        ("anthropic", "claude-sonnet-4-5", {}, '{"type": "enabled", "budget_tokens": 8192}'),
        ("openai-responses", "gpt-5", {}, '"reasoning": {"summary": "auto"}'),
        ("gemini", None, {}, '"thinkingConfig": {"includeThoughts": true}'),
        ("openai", "a/b", {"provider": "openrouter"}, '"reasoning": {"enabled": true}'),
    ],
)
async def test_what_is_asked_for(provider, api, name, options, asked):
    provider.script += [Answer("Paris.")] * 4
    model = provider.model(api, name, **options)
    await heard(model)
    await heard(model, {})
    await heard(model, purpose="summary")
    await heard(model, SHOWN | {"reasoning_effort": "none"})
    assert [asked in json.dumps(body) for body in provider.bodies] == [True, False, False, False]


@pytest.mark.parametrize(("name", "path"), [("gpt-5", "responses"), ("gpt-4o", "completions")])
async def test_openai_itself_is_asked_where_it_shows_reasoning(provider, monkeypatch, name, path):
    monkeypatch.setattr("treadle.models.adapting.adapter.provider_at", lambda url: "openai")
    provider.script.append(Answer("Paris."))
    await heard(provider.model("openai", name))
    assert provider.paths[0].endswith(path)


@pytest.mark.parametrize(
    ("api", "words"),
    [
        ("openai-responses", "Your organization must be verified to generate reasoning summaries."),
        ("gemini", "Thinking_config.include_thoughts is only enabled when thinking is enabled."),
        ("anthropic", "'claude-3-haiku' does not support thinking."),
    ],
)
async def test_a_model_that_will_not_show_its_reasoning_still_answers(provider, api, words):
    provider.script += [Raw({"error": {"message": words}}, 400), *[Answer("Paris.")] * 2]
    model = provider.model(api)
    with pytest.raises(ModelError, match="does not ask to see the reasoning"):
        await heard(model)
    await heard(model)
    await heard(model, {})
    assert provider.bodies[1] == provider.bodies[2]


@pytest.mark.parametrize("reasoning", ["I see.", lambda request: "I see."])
async def test_a_scripted_model_reasons(reasoning):
    model = ScriptedModel([Reply("Paris.")], reasoning=reasoning)
    assert await heard(model, stream=True) == ["I ", "see."]
    assert await heard(model, {}, stream=True) == []
