"""Compressed files, folders, Parquet and workbooks, and tables that may have no header."""

import bz2
import datetime
import gzip
import io
import lzma
import sys
import tarfile
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from tests.batch.test_files import CLEAN, LINES, ROWS, seen, table
from treadle import DefinitionError
from treadle_tools.batch import BadRowsError, BatchError, BatchWarning, Task, TaskLoader
from treadle_tools.batch.formats import sources

pytestmark = pytest.mark.filterwarnings("error::treadle_tools.batch.BatchWarning")
GRID = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]


def parquet(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(files, **options):
        """One file is loaded by itself, and several as a folder."""
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return TaskLoader(Task, tmp_path if len(files) > 1 else path, **options)

    return load


PACKED = {
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "unnamed.jsonl": gzip.compress(LINES.encode()),
    "a.tsv.bz2": bz2.compress(table("\t").encode("utf-16")),
    "a.csv.xz": lzma.compress(table().encode()),
    "a.jsonl.zst": pyarrow.compress(LINES.encode(), "zstd", asbytes=True),
    "a.zip": zipped({"set/a.jsonl": LINES, "set/README.md": "Hi", "__MACOSX/set/._a.jsonl": "x"}),
    "a.parquet": parquet(pyarrow.Table.from_pylist(ROWS)),
    "a.xlsx": workbook(tasks=GRID, empty=[]),
    "offset.xlsx": workbook(tasks=[["Quiz"], [], *([None, *row] for row in GRID)]),
}


@pytest.mark.parametrize("name", PACKED)
def test_every_packing_gives_the_same_tasks_and_a_cut_one_is_refused(load, name):
    data = PACKED[name]
    assert seen(load({name: data})) == CLEAN
    with pytest.raises(BatchError, match=r"cannot be (unpacked|read as)"):
        load({name: data[: len(data) * 3 // 4]})


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.zip", "a.xlsx"])
def test_what_unpacks_to_too_much_is_refused(load, monkeypatch, name):
    monkeypatch.setattr(sources, "_LARGEST_UNPACKED", 100)
    with pytest.raises(BatchError, match="unpacks to over"):
        load({name: PACKED[name]})


@pytest.mark.parametrize(("extra", "module"), [("parquet", "pyarrow"), ("xlsx", "openpyxl")])
def test_a_missing_extra_is_named(load, monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DefinitionError, match=f"'{extra}' extra"):
        load({"a": PACKED[f"a.{extra}"]})


def test_what_holds_no_tasks_says_what_it_is(load):
    for content, cause in [
        (gzip.compress(tarfile.TarInfo("a.csv").tobuf()), "a tar archive"),
        (tarfile.TarInfo("a.csv").tobuf(tarfile.GNU_FORMAT), "a tar archive"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (zipped({"a.png": "x"}), "holds no task file"),
    ]:
        with pytest.raises(BatchError, match=cause):
            load({"a": content})


def test_a_folder_is_read_in_order_of_name_and_its_ids_are_told_apart_if_they_meet(load):
    files = {"b.csv": "id,q\n2,b\n", "a/z.jsonl": '{"id": 1}', "LICENSE": "", ".git/x.json": "!"}
    assert [task.task_id for task in load(files)] == [1, 2]
    ids = [task.task_id for task in load(files | {"c.json": '{"id": 1}'})]
    assert ids == ["a/z.jsonl:1", "b.csv:2", "c.json:1"]
    with pytest.raises(BadRowsError, match=r"c\.json, line 2: its id 1 is also on line 1"):
        load(files | {"c.json": '{"id": 1}\n{"id": 1}'})
    with pytest.raises(BatchError, match=r"In c\.json: Line 1 is not UTF-8"):
        load(files | {"c.json": b"caf\xe9"})


def test_parquet_keeps_values_as_they_were_written(load):
    pairs = pyarrow.map_(pyarrow.string(), pyarrow.int8())
    columns = {
        "counts": pyarrow.array([[("a", 1)], None], pairs),
        "ground_truth": pyarrow.array([0.1, float("nan")], pyarrow.float32()),
    }
    loader = load({"a.parquet": parquet(pyarrow.table(columns))})
    assert [row[1:] for row in seen(loader)] == [
        ({"counts": {"a": 1}}, 0.1),
        ({"counts": None}, None),
    ]


def test_cells_of_a_sheet_become_text_and_one_with_no_value_is_a_bad_row(load):
    day, noon = datetime.date(2030, 1, 31), datetime.datetime(2030, 1, 31, 12)
    values = [0.1 + 0.2, 1e6, day, noon, True, " a ", None, "#DIV/0!", "=1+1"]
    content = workbook(tasks=[["id", "q"], *enumerate(values)])
    loader = load({"a.xlsx": content}, skip_bad=True)
    texts = [task.get_task_context()["q"] for task in loader]
    assert texts == ["0.3", "1000000", "2030-01-31", "2030-01-31T12:00:00", "true", "a", ""]
    error, formula = map(str, loader.bad_rows)
    assert error == "line 9: the cell B9 has the error '#DIV/0!'"
    assert formula.startswith("line 10: the formula in B10 has not been worked out")


def test_no_sheet_is_passed_over_in_silence(load):
    with pytest.warns(BatchWarning, match="Only the sheet 'tasks' was read, and not 'notes'"):
        assert seen(load({"a.xlsx": workbook(notes=[["Read me"]], tasks=GRID)})) == CLEAN
    two = {"a.xlsx": workbook(dev=GRID[:2], test=GRID)}
    assert seen(load(two, sheet="test")) == CLEAN
    for options in ({}, {"sheet": "train"}):
        with pytest.raises(BatchError, match="'dev', 'test'"):
            load(two, **options)


@pytest.mark.parametrize(
    "content",
    [
        "Translate hello\nTranslate world\n",
        "France,Paris\nItaly,Rome\n",
        "hello\nquestion\nworld\n",
        "France,Paris\ninput,id\nItaly,Rome\n",
        workbook(tasks=[["France", "Paris"], ["Italy", "Rome"]]),
    ],
    ids=range(5),
)
def test_a_first_line_that_may_be_a_row_is_not_lost_in_silence(load, content):
    with pytest.warns(BatchWarning, match="Line 1 .*--columns"):
        assert load({"a": content}).warnings


def test_a_sentence_is_no_header_and_a_missing_field_points_to_columns(load):
    with pytest.raises(BatchError, match=r"Line 1 should be the header.*--columns"):
        load({"a.csv": "Name a river.\nName a lake.\n"})
    with pytest.raises(BatchError, match=r"No row has the field 'question'.*--columns"):
        load({"a.csv": "France,Paris\nItaly,Rome\n"}, expected=["question"])


def test_named_columns_keep_the_first_row_and_skip_only_their_own_header(load):
    for content in (table(";"), table(";").partition("\n")[2], workbook(tasks=GRID[1:])):
        assert seen(load({"a.csv": content}, columns=GRID[0])) == CLEAN
    loader = load({"a.csv": "One, two\nThree\n"}, columns="question")
    assert [task.get_task_context()["question"] for task in loader] == ["One, two", "Three"]
