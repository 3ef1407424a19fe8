"""Rows of our own, in the shapes that public benchmarks have, from the file to the score."""

import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest

from treadle import Agent, Engine, Reply, TaskExecution
from treadle.testing import ScriptedModel, assert_replays
from treadle_tools.batch import BatchError, BatchWarning, choice, run_batch_sync


class Bench:
    def __init__(self, folder):
        self.folder, self.answer, self.asked = folder, "B", []
        self.agent = Agent("solver", ScriptedModel(self.reply))
        self.engine = Engine(self.agent, folder / "runs.db")

    def reply(self, request):
        self.asked.append([(message.role, message.text) for message in request.messages])
        return Reply(self.answer)

    def run(self, *rows, file="set.jsonl", **options):
        path = self.folder / file
        if file.endswith(".parquet"):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        else:
            lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
            path.write_bytes(gzip.compress(lines) if file.endswith(".gz") else lines)
        return run_batch_sync(self.engine, path, concurrency=1, **options)


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    with made.engine:
        yield made


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def test_gsm8k_and_a_compressed_copy_are_one_batch(bench):
    bench.answer = "That makes $2,500."
    row = {"question": "Two at $1250?", "answer": "2*1250 = <<2*1250=2500>>2500\n#### 2,500"}
    for file in ("set.jsonl", "set.jsonl.gz"):
        assert bench.run(row, file=file, truth="answer", score="numeric").accuracy == 1
    assert len(bench.asked) == 1


def test_mmlu_as_parquet_needs_to_be_told_what_its_numbers_mean(bench):
    row = {"question": "Larger?", "choices": ["Mars", "Venus"], "answer": 1}
    options = {"file": "a.parquet", "input": "{question}\n{choices:lettered}", "truth": "answer"}
    (unsure,) = bench.run(row, score="choice", **options).rows
    assert unsure.score is None and "--first-choice" in unsure.score_error
    assert bench.run(row, score=choice(first=0), **options).accuracy == 1
    assert bench.asked == [[("user", "Larger?\nA. Mars\nB. Venus")]]


def test_arc_is_reached_by_paths(bench):
    choices = [{"text": "Mars", "label": "A"}, {"text": "Venus", "label": "B"}]
    row = {"id": "x", "question": {"stem": "Larger?", "choices": choices}, "answerKey": "B"}
    input = "{Question.Stem} {question.choices[0].text} or {question.choices.1.text}"
    (result,) = bench.run(row, input=input, truth="answerKey", score="choice").rows
    assert (result.input, result.score) == ("Larger? Mars or Venus", 1)


def test_a_nested_truth_does_not_reach_the_model_inside_its_parent(bench):
    row = {"case": {"ask": "Which?", "gold": ["B"]}, "case.ask": "Own"}
    (result,) = bench.run(row, input="{case.ask} {case}", truth="case.gold[0]").rows
    assert (result.input, result.score) == ('Own {"ask": "Which?", "gold": [null]}', 1)


def test_brackets_that_name_no_field_stay_text_with_a_warning(bench):
    with pytest.warns(BatchWarning, match=r"'\{items\[0\]\}' names no field"):
        report = bench.run({"q": "Explain"}, input="{q} f'{items[0]}'")
    assert report.rows[0].input == "Explain f'{items[0]}'" and report.warnings


def test_a_scoring_function_gets_the_answer_alone_and_the_whole_truth(bench):
    bench.answer, given = "<think>4?</think>\n5", []
    row = {"input": "2 + 3?", "ground_truth": "Add.\n#### 5"}
    (result,) = bench.run(row, score=lambda *both: given.append(both) or 1).rows
    assert (given, result.result) == ([("5", "Add.\n#### 5")], bench.answer)


CHAT = [
    said("system", "Be brief."),
    said("system", "1 + 1?", name="example_user"),
    said("system", "2", name="example_assistant"),
    said("user", [{"type": "text", "text": "2 + 3?"}]),
]


@pytest.mark.parametrize(
    ("row", "input"),
    [
        ({"input": CHAT}, None),
        ({"input": CHAT}, "{input}"),
        ({"input": json.dumps(CHAT)}, None),
        ({"question": [CHAT]}, None),
        ({"messages": CHAT, "source": "ours"}, None),
        ({"n": 1}, lambda row: CHAT),
    ],
)
def test_a_chat_is_sent_as_messages(bench, row, input):
    (result,) = bench.run(row, input=input).rows
    assert bench.asked == [
        [("user", "Be brief.\n\n1 + 1?"), ("assistant", "2"), ("user", "2 + 3?")]
    ]
    assert_replays(bench.agent, bench.engine.store.load(result.execution_id))


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([{"input": [said("user", "Hi"), said("assistant", "Yo")]}], {}, "asks nothing"),
        ([{"input": [said("user", [{"type": "image_url"}])]}], {}, "only text can be sent"),
        ([{"input": [said("tool", "5")]}], {}, "the role 'tool'"),
        ([{"input": [CHAT, CHAT]}], {}, "2 rounds"),
        ([{"input": float("nan")}], {}, "must be some text"),
        ([{"input": {"bytes": b"PNG"}}], {"file": "a.parquet"}, "binary data"),
        ([{"q": ["a"]}], {"input": "Is {q[1]}"}, r"no field 'q\[1\]'"),
        ([{"q": "a"}], {"input": "{q:lettered}"}, "must be a list"),
        ([{"q": {"a": 1}}], {"input": "q", "truth": "q.b"}, "No row has the field 'q.b'"),
        ([{"q": "a", "ground_truth": "Venus"}], {"score": "choice"}, "not the letter"),
        ([{"q": "a", "ground_truth": 0}], {"score": choice(first=1)}, "not the letter"),
        (
            [{"q": "a", "ground_truth": truth} for truth in ("1.234,5", "2.500")],
            {"score": "numeric"},
            "'2.500' could mean",
        ),
    ],
)
def test_what_has_no_sure_reading_is_refused_before_anything_is_spent(bench, rows, options, cause):
    with pytest.raises(BatchError, match=cause):
        bench.run(*rows, **options)
    assert not bench.asked


def test_rows_that_two_files_share_run_apart_and_a_new_file_runs_only_its_own(bench):
    folder = bench.folder / "set.v2"
    folder.mkdir()
    for count, name in enumerate(("b.jsonl", "a.jsonl"), 1):
        (folder / name).write_text('{"id": 1, "input": "Same"}')
        report = run_batch_sync(bench.engine, folder)
        assert (report.name, report.completed, len(bench.asked)) == ("set.v2", count, count)
    with pytest.raises(BatchError, match="would be read as tasks"):
        run_batch_sync(bench.engine, folder, out=folder / "out.csv")


HELLO = [said("user", "Hello")]


@pytest.mark.parametrize(
    ("row", "input", "sent", "id"),
    [
        ({"id": 1, "input": "Hello"}, None, "Hello", "set-1-9bbc8b33605d"),
        ({"input": HELLO}, None, json.dumps(HELLO), "set-ba10371ee5f21bbe"),
        ({"input": HELLO}, "{input:json}", json.dumps(HELLO), "set-ba10371ee5f21bbe"),
        ({"a.b": [1], "n": 2.0}, "{a.b} {{n}} {n}", "[1] {n} 2.0", "set-242baa734962233c"),
    ],
)
def test_a_row_that_the_first_release_finished_is_not_run_again(bench, row, input, sent, id):
    """The ids are those that it gave these rows. It sent a chat as JSON text."""
    begun = TaskExecution.from_task(sent, id=id, metadata={"batch": "set"})
    bench.engine.resume_sync(begun)
    (result,) = bench.run(row, input=input).rows
    assert (result.reused, result.input, len(bench.asked)) == (True, sent, 1)
