"""The manual's code runs, its links lead somewhere, and its API page pins the public names."""

import ast
import inspect
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import ModuleType

import anyio
import pytest

from tests import public_api

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r"^```python( no-run)?\n(.*?)^```", re.M | re.S)
COMMANDS = re.compile(r"^```sh\n(.*?)^```", re.M | re.S)
# The pages whose shell commands are run, on the first hour's app, and what those must print.
ANSWERS = {
    "first-approval.md": ["Refunded 80 for order 7.", "Refunded 5000 for order 8."],
    "first-chat.md": ["So far: Refunded 120 for order 7."],
    "audit.md": ['"approved"', '"manager"'],
}


def text_of(page):
    return page.read_text(encoding="utf-8")


def page_named(name):
    return next(page for page in PAGES if page.name == name)


@pytest.fixture
def run_samples(tmp_path, monkeypatch):
    """Runs a page's samples in order. One marked `no-run` must at least compile and import."""
    module = ModuleType("sample")
    monkeypatch.setitem(sys.modules, "sample", module)
    monkeypatch.chdir(tmp_path)

    async def run_all(page, even_no_run):
        for no_run, source in BLOCK.findall(text_of(page)):
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            code = compile(source, page.name, "exec", flags)
            if no_run and not even_no_run:
                for node in ast.walk(ast.parse(source)):
                    if isinstance(node, ast.ImportFrom) and node.module.startswith("treadle"):
                        exec(ast.unparse(node), {})
            elif inspect.iscoroutine(running := eval(code, vars(module))):
                await running

    return lambda page, even_no_run=False: anyio.run(run_all, page, even_no_run)


@pytest.fixture
def first_app(tmp_path, monkeypatch):
    """The app.py that the reader of the first hour has saved."""
    (_, source), *_ = BLOCK.findall(text_of(page_named("first-approval.md")))
    (tmp_path / "app.py").write_text(source, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "app", raising=False)
    yield
    sys.modules.pop("app", None)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(text_of(page))], ids=lambda page: page.name
)
def test_the_samples_of_a_page_run_in_order(page, run_samples):
    run_samples(page)


def guides():
    """The pages that the contents list by job. That of the browser page opens with a picture."""
    jobs = text_of(DOCS / "README.md").partition("## Building")[2].partition("## Reference")[0]
    pages = [DOCS / target for target in re.findall(r"\]\((\S+\.md)\)", jobs)]
    assert pages
    return [page for page in pages if page.name != "page.md"]


@pytest.mark.parametrize("page", guides(), ids=lambda page: page.name)
def test_a_guide_opens_with_its_purpose_and_a_sample_that_runs(page):
    opening = text_of(page).partition("\n## ")[0]
    _title, purpose, *_ = opening.split("\n\n")
    assert purpose.endswith((".", ":"))
    assert ("```sh\n" if page.name in ANSWERS else "```python\n") in opening


@pytest.mark.parametrize("name", ["store-1.db", "store-2.db"])
def test_the_trial_of_an_upgrade_leaves_the_old_store_alone(name, run_samples, tmp_path):
    old = ROOT / "tests" / "golden" / name
    shutil.copy(old, tmp_path / "runs.db")
    run_samples(page_named("upgrading.md"))
    assert sys.modules["sample"].report.checked > 0
    assert (tmp_path / "runs.db").read_bytes() == old.read_bytes()


def test_the_first_chat_runs_on_the_first_app(first_app, run_samples):
    run_samples(page_named("first-chat.md"), even_no_run=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_the_commands_of_a_page_give_their_answers(name, first_app, tmp_path):
    commands = COMMANDS.findall(text_of(page_named(name)))
    # A run that halts for its approval exits with 3.
    treadle = 'treadle() { "$0" -m treadle_tools "$@" || [ $? = 3 ]; }\n'
    script = ["bash", "-ec", treadle + "".join(commands), sys.executable]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert [answer for answer in ANSWERS[name] if answer not in done.stdout] == []


@pytest.mark.slow
def test_the_tools_of_other_frameworks_can_be_brought_along(run_samples):
    for package in ("langchain_core", "agents", "pydantic_ai"):
        pytest.importorskip(package)
    run_samples(page_named("coming-from.md"), even_no_run=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text_of(page)):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(path), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def test_the_contents_list_every_page():
    contents = DOCS / "README.md"
    names = [page.relative_to(DOCS).as_posix() for page in PAGES[1:] if page != contents]
    assert [name for name in names if f"({name})" not in text_of(contents)] == []


def test_the_readme_lists_the_extras():
    extras = tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    section = text_of(PAGES[0]).partition("## Installing")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(cells))) == set(extras)


def test_public_names_and_signatures_are_as_pinned():
    assert public_api.render() == text_of(public_api.PAGE), (
        "If you only added: python -m tests.public_api"
    )
