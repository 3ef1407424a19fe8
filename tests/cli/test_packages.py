"""APP as a file inside a package."""

from pathlib import Path

import pytest

APP = """
from {} import WORD
from treadle import Agent, Reply
from treadle.testing import ScriptedModel
agent = Agent("a", ScriptedModel([Reply(WORD)]))
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("store/app.py", "store.words"),
        ("store/app.py", ".words"),
        ("store/app.py", "words"),
        ("store/store.py", "store.words"),
        ("store/my-app.py", ".words"),
        ("store/my.app.py", "store.words"),
        ("store/__init__.py", ".words"),
        ("store/inner/app.py", "..words"),
        ("store/inner/../app.py", ".words"),
        ("store/loose/app.py", "store.words"),
    ],
)
def test_a_file_in_a_package_imports_the_rest(treadle, file, source):
    write({"store/__init__.py": "", "store/inner/__init__.py": "", "store/words.py": "WORD = 'hi'"})
    write({file: APP.format(source)})
    assert treadle("run", file, "go", "--json").json["result"] == "hi"


def test_a_package_elsewhere_that_imports_its_app_runs_it_once(treadle):
    write(
        {
            "src/store/__init__.py": "from .app import agent",
            "src/store/words.py": "WORD = 'hi'",
            "src/store/app.py": APP.format("store.words") + "print('loaded')",
        }
    )
    assert treadle("run", "src/store/app.py", "go").err.count("loaded") == 1


def test_a_package_named_like_a_module_does_not_replace_it(treadle):
    write(
        {"json/__init__.py": "", "json/words.py": "WORD = 'hi'", "json/app.py": APP.format("words")}
    )
    assert treadle("run", "json/app.py", "go", "--json").json["result"] == "hi"


def test_a_failure_in_the_package_names_its_file(treadle):
    write({"store/__init__.py": "\n1 / 0", "store/inner/__init__.py": "", "store/inner/app.py": ""})
    assert "(__init__.py, line 2)" in treadle("run", "store/inner/app.py", "go", status=1).err
