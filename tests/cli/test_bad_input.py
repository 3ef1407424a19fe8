import re
import shlex
from pathlib import Path

import pytest

from treadle_tools.cli.arguments.apps import load_app
from treadle_tools.cli.dispatch import COMMANDS, build

FILES = {
    "empty.py": "",
    "crash.py": "x = 1\n1 / 0",
    "syntax.py": "def (",
    "quits.py": "raise SystemExit(0)",
    "needs.py": "import not_installed_anywhere",
    "wrong.py": "from treadle import *\nengine = Engine(Agent('a', delegates=['b']))",
    "two.py": "from treadle import *\na, b = Agent('a'), Agent('b')",
    "text.db": "This is no database, though it has the name of one.",
}
REFUSALS = [
    ("rnu", 2, 'Did you mean "run"'),
    ("run shop.py", 2, "INPUT"),
    ("run shop.py --jsno", 2, "Unknown option: --jsno"),
    ("run shop.py --jsno hi", 2, "--jsno"),
    ("run shop.py two words", 2, "in quotes"),
    ("run shop.py hi --max-tokens -1", 2, "--max-tokens takes a whole number"),
    ("run shop.py hi --max-cost nan", 2, "--max-cost takes a number"),
    ("run shop.py hi --context {", 2, "--context takes JSON"),
    ("run shop.py hi --context @no.json", 1, "no.json"),
    ("run shop.py hi --metadata x", 2, "KEY=VALUE"),
    ("run shop.py hi --attach no.png", 1, "no.png"),
    ("run shop.py ''", 1, "input is empty"),
    ("run shop.py hi --id ''", 1, "id must be"),
    ("run shop.py hi --agent nobody", 1, "It has: support, billing"),
    ("run shop.py hi --model nope:x", 1, "nope"),
    ("run shop.py hi --model openai:gpt-5", 1, "OPENAI_API_KEY"),
    ("run shop.py hi --max-cost 1", 1, "no known price"),
    ("run shop.py hi --store no/runs.db", 1, "there is no folder"),
    ("run shop.py hi --store text.db", 1, "text.db"),
    ("run no.py hi", 1, "no Python file 'no.py'"),
    ("run no.such:engine hi", 1, "no module 'no.such'"),
    ("run shop.py:nothing hi", 1, "It has: billing, support, engine"),
    ("run shop.py:note hi", 1, "of type function"),
    ("run empty.py hi", 1, "no Engine or Agent"),
    ("run crash.py hi", 1, "line 2): ZeroDivisionError"),
    ("run syntax.py hi", 1, "SyntaxError"),
    ("run quits.py hi", 1, "SystemExit"),
    ("run needs:engine hi", 1, "not_installed_anywhere"),
    ("run wrong.py hi", 1, "'b'"),
    ("run two.py hi", 1, "two.py:a or two.py:b"),
    ("run two.py:a hi", 1, "has no model"),
    ("resume shop.py", 2, "--all"),
    ("resume shop.py t", 1, "no store at"),
    ("check shop.py", 1, "no store at"),
    ("list --status nope", 2, "approval_required"),
    ("list", 1, "no store at"),
    ("show t", 1, "no store at"),
    ("approve t", 1, "no store at"),
    ("resolve t --retry --error x", 2, "exactly one"),
    ("fork t", 1, "no file 't'"),
    ("import no.jsonl", 1, "no.jsonl"),
    ("replay text.db", 1, "line 1"),
    ("prune --older-than soon", 2, "30d"),
]


@pytest.mark.parametrize(("command", "status", "cause"), REFUSALS, ids=[r[0] for r in REFUSALS])
def test_bad_input_gets_one_message_and_writes_nothing(
    treadle, monkeypatch, command, status, cause
):
    monkeypatch.setenv("SHOP_STORE", "own.db")
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    for name, text in FILES.items():
        Path(name).write_text(text)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = treadle(*shlex.split(command), status=status)
    assert done.err.startswith("Error: ") and cause in done.err
    assert done.out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("app", "agent"),
    [("shop:engine", "support"), ("shop.py:billing", "billing"), ("team.py", "lead")],
)
def test_the_ways_to_name_an_app(app, agent):
    assert load_app(app).agents[0].name == agent


def test_an_app_named_like_a_module_does_not_replace_it():
    Path("shop.py").rename("json.py")
    assert load_app("json.py").agents[0].name == "support"
    assert hasattr(__import__("json"), "loads")


def test_the_manual_has_every_command_and_flag():
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "cli.md").read_text("utf-8")
    app, names = build(), {name for group in COMMANDS.values() for name in group}
    for name in names - {"batch", "serve", "worker"}:
        assert f"treadle {name}" in manual
        flags = {argument.name for argument in app[name].assemble_argument_collection()}
        assert {f for f in flags if f.startswith("--")} <= set(re.findall(r"--[a-z-]+", manual))
