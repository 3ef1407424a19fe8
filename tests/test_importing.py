"""What importing Treadle loads, and what works straight after it."""

import pickle
import subprocess
import sys

import pytest

import treadle


def run(code, given=b""):
    done = subprocess.run([sys.executable, "-c", code], input=given, capture_output=True)
    assert not done.stderr
    return done.stdout.decode().strip()


def test_another_process_can_unpickle_events():
    events = list(treadle.TaskExecution.from_task("Hello").events)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    assert run(code, pickle.dumps(events)) == repr(events)


def test_classes_tell_the_truth_about_hashing_and_weak_references():
    code = (
        "import collections.abc as abc, weakref, treadle as t; agent = t.Agent('a');"
        "print([issubclass(c, abc.Hashable) for c in (t.Reply, t.Page, t.Stats)],"
        " weakref.ref(agent)())"
    )
    assert run(code) == "[False, False, True] Agent('a')"


def test_a_run_imports_no_codec_on_the_event_loop():
    code = (
        "import sys, treadle as t; from treadle.testing import ScriptedModel;"
        "agent = t.Agent('a', ScriptedModel([t.Reply('No usage.')]));"
        "t.Engine(agent).run_sync('Hi'); print('cattrs' in sys.modules);"
        "t.Engine(agent, ':memory:'); print('cattrs' in sys.modules)"
    )
    assert run(code).split() == ["False", "True"]


def test_importing_leaves_out_what_not_every_program_needs():
    loaded = set(run("import sys, treadle; print(*sys.modules)").split())
    heavy = {"cattrs", "jsonschema_rs", "sqlite3", "structlog", "tiktoken", "asyncio"}
    assert "treadle" in loaded and not loaded & heavy


def test_names_that_are_imported_on_use_are_listed_like_the_others():
    assert set(treadle.__all__) <= set(dir(treadle))
    with pytest.raises(AttributeError, match="no attribute 'atach'"):
        treadle.atach  # noqa: B018


def test_a_program_that_builds_no_engine_imports_no_runtime():
    code = "import sys; from treadle import Agent, TaskExecution, tool; print(*sys.modules)"
    assert not {"treadle.runtime", "treadle.stores", "anyio"} & set(run(code).split())


def test_the_subpackages_need_no_import_of_their_own():
    code = "import treadle as t; print(t.stores.Batch.__name__, t.models.OpenAIChat.__name__)"
    assert run(code) == "Batch OpenAIChat"


def test_an_engine_that_never_drives_imports_no_planner():
    code = "import sys, treadle as t; t.Engine(t.Agent('a'), ':memory:'); print(*sys.modules)"
    assert "treadle.runtime.plan.planner" not in run(code).split()
