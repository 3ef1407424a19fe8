"""Replies that hosted providers really sent, replayed through the adapters and their SDKs.

The recordings are pydantic-ai's, and are not part of this project. TREADLE_TRAFFIC names the file:
gzipped JSON lines with `api`, `status`, `headers` and `body`.
"""

import gzip
import json
import os
from pathlib import Path

import pytest

from tests.providers import traffic_reading
from tests.providers.asking import request
from tests.providers.mock import Raw
from treadle import ModelError

BESIDE_THE_PROJECT = Path(__file__).parents[3] / "shared/traffic/replies.jsonl.gz"
TRAFFIC = Path(os.environ.get("TREADLE_TRAFFIC", BESIDE_THE_PROJECT))
ADAPTERS = {
    "chat": "openai",
    "responses": "openai-responses",
    "messages": "anthropic",
    "gemini": "gemini",
}

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not TRAFFIC.exists(), reason="no recordings")]


@pytest.fixture(scope="module")
def recordings():
    with gzip.open(TRAFFIC, "rt", encoding="utf-8") as lines:
        return list(map(json.loads, lines))


async def replayed(provider, model, recording):
    """What the adapter makes of a recording, in the terms of `traffic_reading`."""
    content_type, pieces = recording["headers"]["content-type"], []
    thoughts, shows = [], {"show_reasoning": True}
    provider.script[:] = [Raw(recording["body"], recording["status"], content_type=content_type)]
    try:
        reply = await model.generate(
            request(
                stream="event-stream" in content_type,
                on_text=pieces.append,
                on_reasoning=thoughts.append,
                settings=shows,
            )
        )
    except ModelError as error:
        return {"failure": error.kind}
    assert "".join(pieces) == reply.text, recording["file"]
    usage = reply.usage
    return {
        "text": reply.text,
        "reasoning": "".join(thoughts),
        "calls": [(c.id, c.name, traffic_reading.parsed(c.arguments)) for c in reply.tool_calls],
        "stop": reply.stop_reason,
        "usage": usage
        and (usage.input, usage.output, usage.cached, usage.cache_write, usage.reasoning),
        "sources": [
            citation.url or citation.title or citation.quote for citation in reply.citations
        ],
        "kept": json.dumps([block.data for block in reply.blocks]),
    }


@pytest.mark.parametrize("api", ADAPTERS)
async def test_every_recorded_reply_is_read_rightly(provider, recordings, api):
    model, wrong = provider.model(ADAPTERS[api]), []
    some = [each for each in recordings if each["api"] == api]
    for recording in some:
        expected = traffic_reading.read(recording)
        found = await replayed(provider, model, recording)
        kept = found.get("kept", "")
        found["kept"] = [mark for mark in expected["kept"] if json.dumps(mark) in kept]
        for name in expected:
            if found.get(name) != expected[name]:
                wrong.append((recording["file"], name, found.get(name, found), expected[name]))
    assert len(some) > 100
    assert wrong == []
