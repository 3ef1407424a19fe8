import io

import pytest

from tests.replay.logs import golden, lines_of, text_of
from treadle import TaskExecution, UnreadableLogError, open_store, read_jsonl, to_jsonl
from treadle.stores import jsonl

TEXT, LINES = text_of("approvals"), lines_of("approvals")


def joined(lines):
    return "".join(f"{line}\n" for line in lines).encode()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n\n\t\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_line_ends_and_blank_lines_read_the_same(encoding, end):
    file = read_jsonl(("\n" + TEXT).replace("\n", end).encode(encoding))
    assert (to_jsonl(file.execution), file.torn_line) == (TEXT, None)


def test_only_line_ends_end_a_line():
    text = "a\u2028b\u2029c\x85d\x0b\x0c\x1c\r\n\ufeff"
    log = to_jsonl(TaskExecution.from_task(text)).encode()
    assert read_jsonl(log.rstrip(b"\n")).execution.input == text


def test_a_file_is_imported_by_saving_it(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(TEXT.encode())
    with open_store(":memory:") as store:
        store.save(read_jsonl(path).execution)
        store.save(read_jsonl(str(path)).execution)
        assert to_jsonl(store.load("approvals")) == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_last_line_cut_at_any_byte_is_reported(encoding):
    execution = TaskExecution.from_task("Hi.")
    head = to_jsonl(execution)
    execution.halt(detail='{"é😀": "}"}\n')
    whole = to_jsonl(execution).rstrip().encode(encoding)
    for cut in range(len(f"{head}{{".encode(encoding)), len(whole)):
        file = read_jsonl(whole[:cut])
        assert (to_jsonl(file.execution), file.torn_line) == (head, 2), cut


@pytest.mark.parametrize("tail", [b"\n", b"\r\n\r\n", b"\0" * 4096])
def test_a_torn_line_may_be_followed_by_padding(tail):
    file = read_jsonl(joined(LINES[:5]) + LINES[5][:40].encode() + tail)
    assert (len(file.execution.events), file.torn_line) == (5, 6)


def replaced(number, old, new):
    assert old in LINES[number - 1]
    return [*LINES[: number - 1], LINES[number - 1].replace(old, new), *LINES[number:]]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([*LINES[:4], "", *LINES[5:]], "line 6 .* event 5 was expected"),
        ([*LINES[:4], LINES[5], LINES[4]], "line 5 .* event 5 was expected"),
        ([*LINES[:4], LINES[3]], "line 5 .* event 5 was expected"),
        ([*LINES, *LINES], f"line {len(LINES) + 1} "),
        (LINES[1:], "line 1 .* must begin with event 1"),
        ([*LINES[:3], LINES[3][:50], *LINES[4:]], "line 4 .* not valid JSON"),
        ([LINES[0][:50]], "line 1 .* not valid JSON"),
        ([*LINES[:3], "Done."], "line 4 .* not valid JSON"),
        (replaced(2, "ExecutionResumed", "Teleported")[:2], "line 2 .* Unknown event .*Teleported"),
        (replaced(2, '"seq":2', '"seq":"2"'), "line 2 .* damaged.*seq"),
        (replaced(1, '"version":1', '"version":2'), "line 1 .* upgrade Treadle"),
        ([LINES[0], '{"a":' * 100_000], "line 2 "),
        (["{", '  "version": 1', "}"], "line 1 .* not an exported log"),
        ([f"[{','.join(LINES)}]"], "line 1 .* JSON array"),
        (["```jsonl", *LINES, "```"], "line 1 .* Markdown fence"),
        ([*LINES[:2], "# Approved here.", *LINES[2:]], "line 3 .* comment"),
        (replaced(1, '"version":1', '"version":1.0'), "version is 1.0. It must be an integer"),
        (replaced(1, '"version":1', '"version":"1"'), "version is '1'. It must be an integer"),
        (["", " "], "no events"),
    ],
)
def test_damage_is_refused_with_its_line(lines, words):
    with pytest.raises(UnreadableLogError, match=words):
        read_jsonl(joined(lines))


def test_another_encoding_is_refused_and_not_taken_for_a_tear():
    execution = golden("fork")
    execution.halt(detail="café")
    with pytest.raises(UnreadableLogError, match=r"line 8 .* not UTF-8") as caught:
        read_jsonl(to_jsonl(execution).encode("latin-1"))
    assert caught.value.task_id == "fork"


def test_a_source_that_is_no_file_is_refused(tmp_path):
    for source in (tmp_path, tmp_path / "missing", "nul\0", "\ud800", 3, None):
        with pytest.raises(UnreadableLogError):
            read_jsonl(source)
    with pytest.raises(UnreadableLogError, match="as bytes"):
        read_jsonl(TEXT)


@pytest.mark.slow
def test_a_line_past_the_bound_is_refused_before_it_is_all_read(monkeypatch):
    class Endless(io.RawIOBase):
        given = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:] = (b"" if self.given else joined(LINES[:1])).ljust(len(buffer), b"{")
            self.given += len(buffer)
            assert self.given < 161 << 20
            return len(buffer)

    monkeypatch.setattr(jsonl, "open", lambda *_: Endless(), raising=False)
    with pytest.raises(UnreadableLogError, match=r"line 2 .* larger than 160 MiB"):
        read_jsonl("endless.jsonl")
