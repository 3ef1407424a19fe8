"""Files as people save them give the tasks of a clean file, or a message that names the cause."""

import csv
import io
import json
import random

import pytest

from treadle_tools.batch import BadRowsError, BatchError, BatchWarning, Task, TaskLoader

ROWS = [
    {"task_id": 0, "question": "What is 2, plus 2?", "ground_truth": "4"},
    {"task_id": 1, "question": 'Who said "café"?', "ground_truth": "Zoë"},
    {"task_id": 2, "question": "Two\nlines; here\u2028too", "ground_truth": "12.5"},
]
CLEAN = [(row["task_id"], {"question": row["question"]}, row["ground_truth"]) for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", header=tuple(ROWS[0])):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows([header, *(row.values() for row in ROWS)])
    return text.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return TaskLoader(Task, tmp_path / name, **options)

    return load


def seen(loader):
    return [(task.task_id, task.get_task_context(), task.ground_truth) for task in loader.tasks]


FILES = {
    "array.json": json.dumps(ROWS),
    "pretty.json": json.dumps(ROWS, indent=2),
    "flat.json": json.dumps(ROWS, indent=0),
    "wrapped.json": json.dumps({"version": 1, "tasks": ROWS}, indent=2),
    "comment.json": "// exported\n" + json.dumps(ROWS, indent=2),
    "fenced.json": f"```json\n{json.dumps(ROWS, indent=2)}\n```\n",
    "lines.json": LINES,
    "lines.jsonl": LINES,
    "lines.txt": LINES,
    "array.jsonl": json.dumps(ROWS),
    "blank.jsonl": "\n" + LINES.replace("}\n", "}\n \n"),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "case.jsonl": LINES.replace("task_id", "taskId").replace("question", "QUESTION"),
    "plain.csv": table(),
    "plain.tsv": table("\t"),
    "tabs.csv": table("\t"),
    "semicolons.csv": table(";"),
    "declared.csv": "sep=;\n" + table(";"),
    "title.csv": "Quiz, spring term\n\n" + table(),
    "padded.csv": "Quiz;;\n;;\n" + table(";") + ";;\n",
    "case.csv": table(header=("Task ID", " Question", "GROUND_TRUTH")),
    "again.csv": table() + "\ufefftask_id,question,ground_truth\n",
    "floats.csv": table().replace("\n1,", "\n1.0,"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_of_saving_gives_the_same_tasks(load, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        for ending in ("\n", "\r\n", "\r"):
            content = FILES[name].replace("\n", ending).encode(encoding)
            assert seen(load(name, content)) == CLEAN, (encoding, ending)


def test_one_object_is_one_task_even_if_it_holds_a_list(load):
    row = {"id": "a", "items": [{"sku": 1}, {"sku": 2}]}
    for indent in (None, 0, 2):
        loader = load("one.json", json.dumps(row, indent=indent))
        assert seen(loader) == [("a", {"items": row["items"]}, None)]


def test_a_table_of_one_column_keeps_its_commas_and_quotes(load):
    loader = load("a.csv", 'question\nOne, two?\n"Three, four?"\n"Five" or six, then?\n')
    questions = [task.get_task_context()["question"] for task in loader]
    assert questions == ["One, two?", "Three, four?", '"Five" or six, then?']


def test_a_title_is_passed_over_when_no_column_has_a_known_name(load):
    with pytest.warns(BatchWarning, match="Line 3 was taken as the header"):
        loader = load("a.csv", "Reviews\n\ntext;label\nGood, very;pos\nBad, sadly;neg\n")
    assert [task.get_task_context() for task in loader] == [
        {"text": "Good, very", "label": "pos"},
        {"text": "Bad, sadly", "label": "neg"},
    ]


def test_a_cell_may_hold_a_long_document(load):
    (task,) = load("a.csv", f"id,question\n1,{'x' * 200_000}\n")
    assert len(task.get_task_context()["question"]) == 200_000


BROKEN = {
    "a.jsonl": (
        '{"id": 1}\n{"id": 2, "q":\n{"id": 3}\n\n[4]\n{"id": "1"}\n{"id": 5, "id": 6}\n'
        'oops\n{"id": [7]}\n{}\n{"id": 8}\n{"id": 9, "q": "cut',
        [1, 3, 8],
        [2, 5, 6, 7, 8, 9, 10, 12],
    ),
    "a.json": ('[\n {"id": 1},\n {"id": 2,,},\n 3,\n {"id": 4},\n {"id": 1}\n]', [1, 4], [3, 4, 6]),
    "pretty.json": ('[\n {\n  "id": 1 "q": 2\n },\n {\n  "id": 2\n }\n]', [2], [2]),
    "cut.json": ('[\n {"id": 1},\n {"id": 2},\n', [1, 2], [4]),
    "a.csv": (
        'id,q\n1,"two\nlines"\n2,a,b\n3\n1,again\n4,"open\n5,fine\n6,"fine"\n',
        [1, 5, 6],
        [4, 5, 6, 7],
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_all_bad_rows_are_named_by_line_and_the_rest_survive(load, name):
    content, ids, lines = BROKEN[name]
    with pytest.raises(BadRowsError, match=f"(?s)line {lines[-1]}: .*--skip-bad") as raised:
        load(name, content)
    assert [row.line for row in raised.value.bad_rows] == lines
    loader = load(name, content, skip_bad=True)
    assert [task.task_id for task in loader] == ids
    assert loader.bad_rows == raised.value.bad_rows


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "id,q\n1,a\n2,café\n".encode("cp1252"), "Line 3 is not UTF-8.*--encoding"),
        ("a.csv", b"PK\x03\x04rest", "Excel workbook"),
        ("a.csv", "1,What is it?,4\n2,And this?,5\n", "Line 1 should be the header"),
        ("a.csv", "text\nGood, very\nBad, sadly\nSo, so\n", "Line 1 may be the header or a title"),
        ("a.csv", "id,q,q\n1,a,b\n", "has 'q' twice"),
        ("a.csv", "id,Ground Truth,ground_truth\n1,a,b\n", "both 'Ground Truth' and"),
        ("a.json", '[{"id": 1}, {"id": }, {"id": 3}]', "rows after it cannot be found"),
        ("a.jsonl", '{"q": ' + "[" * 100_000, "nested too deeply"),
        ("a.jsonl", "What is it?\n" * 2000, "Over 1000 rows are broken.*one JSON object"),
        ("a.csv", "id,q\n" + 'a","b\n' * 2000, "Too many quotes are not closed"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_names_its_cause(load, name, content, cause):
    with pytest.raises(BatchError, match=cause):
        load(name, content)


def test_another_encoding_can_be_named(load):
    (task,) = load("a.csv", "id,q\n1,café\n".encode("cp1252"), encoding="cp1252")
    assert task.get_task_context() == {"q": "café"}


def test_ids_come_from_content_whatever_the_place_format_or_truth(load):
    def ids(name, content):
        return [task.task_id for task in load(name, content)]

    a, b = ids("a.csv", "q,n,ground_truth\na,1,x\nb,2,y\n")
    new, *old, twin = ids("a.csv", "N,Q,ground_truth\n0,new,z\n1,a,mended\n2,b,y\n2,b,y\n")
    assert old == [a, b] == ids("a.jsonl", '{"q": "a", "n": 1}\n{"q": "b", "n": 2}')
    assert len({new, a, b, twin}) == 4


@pytest.mark.parametrize("name", ["pretty.json", "lines.jsonl", "title.csv", "plain.tsv"])
def test_damage_never_loses_a_row_in_silence(load, name):
    text, chance = FILES[name], random.Random(0)
    for _ in range(150):
        at = chance.randrange(text.index("4"), len(text))
        damaged = text[:at] + chance.choice(['"', "", ",", "\n", "{", "]", "\0"]) + text[at + 1 :]
        try:
            loader = load(name, damaged, skip_bad=True)
        except BatchError:
            continue
        assert len(loader) >= len(ROWS) or loader.bad_rows, damaged
