import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from treadle_tools.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "score_tasks.py"
TREADLE = [sys.executable, "-c", "import sys, treadle_tools.cli as c; sys.exit(c.main())"]
APP = '''
import os, signal, time
from treadle import Agent, Reply, ToolContext, ToolRequest, Usage, open_store, tool
from treadle.testing import ScriptedModel

def note(text):
    with open("journal", "a") as journal:
        print(text, file=journal)

@tool(approval=lambda n: n > 100)
def double(ctx: ToolContext, n: int) -> int:
    """Double a number."""
    if n == 2 and os.environ.get("STOP_WITH") == "interrupt":
        os.kill(os.getpid(), signal.SIGINT)
        with open_store("treadle.db") as store:
            while store.load(ctx.execution_id).events[-1].type != "HaltRequested":
                time.sleep(0.01)
    note(f"tool {n}")
    return 2 * n

def reply(request):
    n = int(request.messages[0].text)
    if (n, request.turn) == (2, 1) and os.environ.get("STOP_WITH") == "kill":
        os._exit(9)
    note(f"model {n} {request.turn}")
    if n == 13:
        return Reply(text="Let me think", stop_reason="length")
    if request.turn:
        return Reply(text=f"It is {request.messages[-1].text}.", usage=Usage(8, 2))
    return Reply(tool_calls=[ToolRequest("double", {"n": n})], usage=Usage(8, 2))

def is_long(answer, truth):
    return len(answer) > 3

agent = Agent("doubler", ScriptedModel(reply, name="small"), tools=[double])
'''
BATCH = ["batch", "doubler.py", "sums.csv", "--input", "n", "--truth", "twice"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delenv("TREADLE_STORE", raising=False)
    monkeypatch.delenv("TREADLE_MODEL", raising=False)
    Path("doubler.py").write_text(APP)
    Path("sums.csv").write_text("N;Twice\n1;2\n2;4\n3;7\n")


def test_a_folder_of_tables_with_no_header_is_run_with_columns(capsys):
    Path("set").mkdir()
    Path("set/a.csv").write_text('1,"[2, 3]"\n')
    Path("set/b.csv").write_text("2,4\n3\n")
    Path("set/c.txt").write_text("4,8\n")
    flags = ["--columns", "n,twice", "--score", "numeric", "--any-of", "--skip-bad", "--json"]
    assert main([*BATCH[:2], "set", *BATCH[3:], *flags, "--out", "out.jsonl"]) == 0
    out, error = capsys.readouterr()
    summary = json.loads(out)
    assert (summary["name"], summary["scored"], summary["accuracy"]) == ("set", 2, 1)
    assert [(row["file"], row["line"]) for row in summary["bad_rows"]] == [("b.csv", 2)]
    assert "Warning: set: These are not named as task files" in error
    assert "'c.txt'" in summary["warnings"][0]
    rows = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [row["file"] for row in rows] == ["a.csv", "b.csv"]


def test_the_summary_has_accuracy_halts_tokens_and_skipped_lines(capsys):
    Path("sums.csv").write_text("N;Twice\n1;2\n3;7\n500;1000\n4;8;\x1b[2J\n;5\n")
    assert main(BATCH) == 1
    error = capsys.readouterr().err
    assert "line 5: it has 3 cells" in error and "line 6: its prompt" in error
    assert not Path("treadle.db").exists()

    assert main([*BATCH, "--skip-bad", "--tolerance", "0.5", "--out", "out.csv"]) == 3
    out, error = capsys.readouterr()
    assert "2 of 3 rows completed" in out
    assert "Accuracy: 50.0% (1 of 2 scored; 1 not scored)" in out
    assert "approval_required: 1 row" in out and "--metadata batch=sums" in out
    assert ["small", "40", "10", "no", "price"] in [line.split() for line in out.splitlines()]
    assert " show sums-" in out
    assert "Skipped line 5" in error
    assert len(Path("out.csv").read_text().splitlines()) == 4


def test_answers_that_were_cut_off_are_counted(capsys):
    Path("sums.csv").write_text("n,twice\n1,2\n13,26\n")
    assert main(BATCH) == 0
    assert "Cut off or refused, and taken as given: 1 answer." in capsys.readouterr().out
    assert main([*BATCH, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cut_off_or_refused"] == 1


def test_a_scoring_function_is_named_on_the_command_line(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "a_blocked_import", None)
    assert main([*BATCH, "--score", "doubler.py:is_long", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert main([*BATCH, "--score", "doubler.py:missing"]) == 1
    assert main([*BATCH, "--score", "fuzzy"]) == 2


def test_a_scorers_file_is_loaded_as_an_app_is(capsys):
    Path("scorers").mkdir()
    Path("scorers/marks.py").write_text("HALF = 0.5")
    Path("scorers/lenient.py").write_text("import marks\nscore = lambda a, t: marks.HALF")
    Path("scorers/quitting.py").write_text("\nraise SystemExit(0)")
    assert main([*BATCH, "--score", "scorers/lenient.py:score", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 0.5
    for name, cause in (("quitting", "line 2): SystemExit"), ("absent", "no Python file")):
        assert main([*BATCH, "--score", f"scorers/{name}.py:score"]) == 1
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("how", "status"), [("kill", 9), ("interrupt", 130)])
@pytest.mark.slow
def test_a_stopped_batch_goes_on_and_repeats_nothing(capsys, how, status):
    if how == "interrupt" and os.name == "nt":
        pytest.skip("Windows cannot send itself Ctrl-C this way.")
    stopped = subprocess.run(
        [*TREADLE, *BATCH, "--concurrency", "1"],
        env={**os.environ, "STOP_WITH": how},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert stopped.returncode == status, stopped.stderr
    assert Path("journal").read_text().splitlines()[-1] == "tool 2"
    assert ("paused: 1 row" in stopped.stdout) == (how == "interrupt")

    assert main([*BATCH, "--score", "numeric", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 2 / 3
    journal = Path("journal").read_text().splitlines()
    assert len(journal) == len(set(journal)) == 9


@pytest.mark.real_model
def test_the_example_scores_its_file_on_the_local_model():
    def run(*command):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "right  What is the capital of France?" in run(sys.executable, EXAMPLE)
    flags = "--truth", "answer", "--score", "contains", "--json"
    summary = json.loads(run(*TREADLE, "batch", EXAMPLE, EXAMPLE.with_suffix(".csv"), *flags))
    assert summary["scored"] == summary["reused"] == 6
    assert summary["accuracy"] >= 0.5
    assert all(usage["output"] > 0 for usage in summary["tokens"].values())
