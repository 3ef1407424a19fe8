import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import tiktoken

from tests.providers.asking import WEATHER
from treadle import Attachment, Message, ToolRequest, TreadleError, attach
from treadle.models import fetch_vocabulary
from treadle.models.content import estimates, vocabulary
from treadle.models.content.estimates import count_message, count_text, count_tools

VOCABULARY = b"stands in for the vocabulary"
ONE_TOKEN_A_BYTE = tiktoken.Encoding(
    "bytes",
    pat_str=r"[\s\S]",
    mergeable_ranks={bytes([n]): n for n in range(256)},
    special_tokens={"<|endoftext|>": 256},
)


@pytest.fixture(autouse=True)
def loading(tmp_path, monkeypatch):
    """An empty cache, and a tiktoken whose loading ends when the returned event is set."""
    ended = threading.Event()
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(estimates, "_counter", estimates._Counter())
    monkeypatch.setattr(vocabulary, "_SHA256", hashlib.sha256(VOCABULARY).hexdigest())
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: ended.wait(30) and ONE_TOKEN_A_BYTE)
    yield ended
    ended.set()


def test_counting_does_not_wait_for_the_vocabulary(loading):
    vocabulary._cache_path().write_bytes(VOCABULARY)
    assert count_text("x" * 40) == count_text("x" * 40) == 10
    loading.set()
    estimates._counter.loader.join()
    assert count_text("x" * 40) == 40
    assert (count_text("<|endoftext|>"), count_text("\ud800")) == (13, 3)


@pytest.mark.parametrize("content", [None, VOCABULARY[:9]])
def test_tiktoken_is_not_asked_for_a_file_that_it_would_download(loading, content):
    if content:
        vocabulary._cache_path().write_bytes(content)
    loading.set()
    count_text("")
    estimates._counter.loader.join()
    assert (count_text("x" * 40), count_text("語" * 40)) == (10, 30)


def test_a_loader_that_cannot_start_leaves_the_rule_of_thumb(monkeypatch):
    def start():
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(estimates._counter.loader, "start", start)
    assert count_text("x" * 40) == count_text("x" * 40) == 10


def test_long_text_is_sampled():
    seen = []
    estimates._counter.count = lambda text: seen.append(text) or text.count("a")
    assert count_text("a" * 1_000_000 + "b" * 1_000_000) == 1_000_000
    assert sum(map(len, seen)) < 10_000


def test_messages_and_tools():
    call = ToolRequest("f", {"text": "x" * 400})
    assert count_message(Message("user", "x" * 400)) == 104
    assert 100 < count_message(Message("assistant", "", (call,))) < 120
    assert 100 < count_message(Message("user", attachments=(attach(b"x" * 400),))) < 120
    sound = Attachment("audio/mpeg", "A" * 1_280_000)  # a minute
    assert 1000 < count_message(Message("tool", attachments=(sound,))) < 3000
    image = attach(b"GIF89a" + bytes(1_000_000))
    assert count_message(Message("user", attachments=(image,))) < 2000
    assert count_tools([]) == 0 < 2 * count_tools([WEATHER]) == count_tools([WEATHER] * 2)


def test_fetching(tmp_path, monkeypatch, loading):
    loading.set()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setattr(vocabulary, "_URL", f"http://127.0.0.1:{server.server_port}/file")
        with pytest.raises(TreadleError, match="timed out"):
            fetch_vocabulary(timeout=0.02)  # bound, and not serving yet
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        (tmp_path / "file").write_bytes(b"damaged")
        with pytest.raises(TreadleError, match="checksum"):
            fetch_vocabulary()
        (tmp_path / "file").write_bytes(VOCABULARY)
        assert fetch_vocabulary().read_bytes() == VOCABULARY
        server.shutdown()
    assert count_text("x" * 40) == 40


def test_tiktoken_looks_for_the_file_where_it_is_kept(monkeypatch):
    from tiktoken import load
    from tiktoken_ext import openai_public

    asked = []
    monkeypatch.setattr(load, "read_file", lambda url: pytest.fail("tiktoken would download"))
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *a, **k: asked.append((a, k)))
    openai_public.o200k_base()
    vocabulary._cache_path().write_bytes(VOCABULARY)
    assert load.read_file_cached(asked[0][0][0]) == VOCABULARY
    monkeypatch.undo()
    assert asked[0][1] == {"expected_hash": vocabulary._SHA256}
