"""What a follower makes of pieces that are early, late, lost or repeated, and of split secrets."""

import random

import pytest

from tests.core.kit import agent
from tests.live.kit import SECRET, told
from treadle import Engine
from treadle.runtime.live.inbox import Inbox
from treadle.runtime.live.pieces import Piece
from treadle.runtime.secrets import MARK, ProgressRedactor, Redactor, TextRedactor

STARTED, COMPLETED = 3, 4


def text(start, words):
    return Piece("text", STARTED, STARTED, "__main__", "a", start, words)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("arrivals", "shown"),
    [
        ({0: [text(0, "ab")]}, "ab"),
        ({STARTED: [text(0, "ab")], COMPLETED: [text(2, "cd")]}, "ab"),
        ({STARTED: [text(0, "ab"), text(4, "ef")]}, "ab"),
        ({STARTED: [text(0, "ab"), text(0, "ab"), text(0, "abcd")]}, "abcd"),
    ],
    ids=["early", "late", "lost", "repeated"],
)
async def test_text_stays_inside_its_generation_and_has_no_gap(arrivals, shown):
    inbox, items = Inbox(0), []
    for event in (await Engine(agent("a", "abcdef")).run("Go")).events:
        for piece in arrivals.get(event.seq - 1, ()):
            inbox.put(piece)
        items += [*inbox.deltas(event.seq - 1), event]
        inbox.note(event)

    around = ["GenerationStarted", f"TextDelta: {shown}", "GenerationCompleted", "ThreadCompleted"]
    assert told(items)[STARTED - 1 :] == around


def split(whole, chance):
    cuts = sorted(chance.sample(range(len(whole) + 1), min(len(whole), chance.randint(0, 20))))
    return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def test_however_a_text_is_split_it_is_redacted_as_a_whole_one_is():
    secrets = [SECRET, "6789-overlaps", "abababab", 'with "quotes"']
    redact, chance = Redactor({"keys": secrets}), random.Random(17)
    words = [*secrets, "-overlaps", "sk-", "sk-live-01", "ab", " ", 'with \\"quotes\\"']
    for _ in range(300):
        whole = "".join(chance.choices(words, k=6))
        texts, values = TextRedactor(redact), ProgressRedactor(redact)
        pieces = split(whole, chance)

        assert "".join(map(texts.add, pieces)) + texts.rest() == redact(whole)
        progress = "".join(values({"line": piece})["line"] for piece in pieces)
        assert not any(secret in progress for secret in secrets)


def test_progress_that_only_looks_like_the_start_of_a_secret_is_left_alone():
    redact = ProgressRedactor(Redactor({"key": SECRET}))
    values = ["3 files", "4 files", {"n": 5, "done": None}, SECRET[:3], SECRET[3:]]

    assert list(map(redact, values)) == [*values[:-1], MARK]
