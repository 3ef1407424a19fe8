from functools import cache
from pathlib import Path

from treadle import TaskExecution, read_jsonl

FOLDER = Path(__file__).parent.parent / "golden" / "logs"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jsonl"))


@cache
def text_of(name):
    return (FOLDER / f"{name}.jsonl").read_bytes().decode()


def lines_of(name):
    return text_of(name).split("\n")[:-1]


def golden(name):
    return read_jsonl(text_of(name).encode()).execution


def first(execution, kind):
    return next(event for event in execution.events if event.type == kind)


def read_everything(execution):
    """The value of every public property."""
    names = [name for name, each in vars(TaskExecution).items() if isinstance(each, property)]
    values = {name: getattr(execution, name) for name in names if not name.startswith("_")}
    return {**values, "threads": dict(execution.threads), "repr": repr(execution)}
