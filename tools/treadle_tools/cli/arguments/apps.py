"""Loads APP: an Engine or an Agent, named as `file.py[:name]` or `module[:name]`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from treadle import Agent, Engine, TreadleError
from treadle_tools.cli.arguments.stores import DEFAULT_STORE, require_existing
from treadle_tools.cli.errors import CommandError

_FORMS = "APP is file.py[:name] or module:name."


@contextmanager
def open_engine(
    app: str, store: str | None = None, model: str | None = None, *, create: bool = True
) -> Iterator[Engine]:
    """APP's engine, with --store and --model applied. It has a store, which opens on first use.

    Unless `create`, a store file that does not exist is refused.
    """
    with load_app(app) as own:
        if store is None and own.store_location is None:
            store = DEFAULT_STORE
        given = {"store": store, "model": model}
        changes = {name: value for name, value in given.items() if value is not None}
        with own.with_options(**changes) as engine:  # type: ignore[arg-type]
            if not create:
                require_existing(engine.store_location)
            yield engine


def entry_agent(engine: Engine, name: str | None) -> Agent | None:
    """The agent that --agent names or, without a name, the engine's first."""
    return next((each for each in engine.agents if name in (None, each.name)), None)


def load_app(app: str) -> Engine:
    """The engine that APP names, as it was defined. An Agent gets an engine of its own."""
    source, _, name = app.rpartition(":")
    if not source or not (name.isidentifier() or source.endswith(".py")):  # C:\app.py has a colon
        source, name = app, ""
    module = import_source(source, _FORMS)
    found = _named(module, source, name) if name else _the_only(module, source)
    return found if isinstance(found, Engine) else Engine(found)


def import_source(source: str, advice: str) -> ModuleType:
    """A file or a module of the user's. `advice` is for when there is none of that name."""
    is_file = not all(part.isidentifier() for part in source.split(".")) or source.endswith(".py")
    path = Path(os.path.expanduser(source)).absolute()
    if is_file and not (path.is_file() and path.suffix == ".py"):
        raise CommandError(f"There is no Python file {source!r}. {advice}")
    path = path.parent.resolve() / path.name  # `..` is no package's name
    root = _above_packages(path.parent) if is_file else Path.cwd()
    _make_importable(root, path if is_file else None)
    try:
        with redirect_stdout(sys.stderr):  # standard output is for the command's result
            return _import_file(path, root) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and not is_file and f"{source}.".startswith(f"{missing}."):
            raise CommandError(f"There is no module {source!r}. {advice}") from None
        raise CommandError(f"Cannot load {source}{_failure(error, str(root))}") from error


def _above_packages(folder: Path) -> Path:
    """The nearest folder, from this one up, that is no package."""
    while folder.name.isidentifier() and (folder / "__init__.py").is_file():
        folder = folder.parent
    return folder


def _make_importable(root: Path, file: Path | None) -> None:
    """Put on the path what `python file.py` and `python -m module` would."""
    folders = [file.parent, root] if file else [root]
    if file and (root / file.stem) in file.parents:
        folders.reverse()  # app/app.py must not hide its own package
    sys.path[:0] = [name for name in dict.fromkeys(map(str, folders)) if name not in sys.path]
    if root.is_relative_to(Path.cwd()) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # a project's packages need not have an __init__.py


def _import_file(path: Path, root: Path) -> ModuleType:
    """A file in a package is imported as a part of it, so that it can import the rest."""
    packages = path.parent.relative_to(root).parts
    if not packages or "." in path.stem or not _is_found_at(root / packages[0]):
        return _import_script(path)
    names = packages if path.stem == "__init__" else (*packages, path.stem)
    module = importlib.import_module(".".join(names))
    sys.modules.setdefault(path.stem, module)  # for neighbours that import it as a script
    return module


def _is_found_at(package: Path) -> bool:
    """Whether importing its name gives this package, and not another module of that name."""
    spec = importlib.util.find_spec(package.name)
    folders = (spec and spec.submodule_search_locations) or ()
    return package.resolve() in (Path(folder).resolve() for folder in folders)


def _import_script(path: Path) -> ModuleType:
    # Its own name lets its neighbours import it, but `email.py` must not replace a loaded module.
    name = path.stem if path.stem not in sys.modules else f"_treadle_app_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader  # every .py file has both
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _failure(error: BaseException, folder: str) -> str:
    """Where in the user's own code it failed, and how."""
    frames = [
        f" ({os.path.basename(frame.filename)}, line {frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.name == "<module>" and frame.filename.startswith(folder)
    ]
    where = frames[-1] if frames else ""
    if isinstance(error, TreadleError):
        return f"{where}: {error}"
    return f"{where}: {type(error).__name__}: {error}\nSet TREADLE_DEBUG=1 to see the full trace."


def _of_kind(module: ModuleType, *kinds: type) -> dict[str, Engine | Agent]:
    return {name: value for name, value in vars(module).items() if isinstance(value, kinds)}  # type: ignore[misc]


def _named(module: ModuleType, source: str, name: str) -> Engine | Agent:
    found = getattr(module, name, None)
    if isinstance(found, Engine | Agent):
        return found
    known = ", ".join(_of_kind(module, Engine, Agent)) or "none"
    problem = f"{source} has nothing named {name!r}"
    if hasattr(module, name):
        problem = f"{source}:{name} is of type {type(found).__name__}"
    raise CommandError(f"{problem}. Name an Engine or an Agent. It has: {known}.")


def _the_only(module: ModuleType, source: str) -> Engine | Agent:
    """The module's one engine or, without any, the one agent that no other calls on."""
    found = _of_kind(module, Engine) or _of_kind(module, Agent)
    if not found:
        raise CommandError(
            f"{source} has no Engine or Agent, and no workflow. Define one at its top level."
        )
    agents = [each for each in found.values() if isinstance(each, Agent)]
    called = [other for each in agents for other in (*each.delegates, *each.transfers)]
    tools = [tool for each in agents if not callable(each.tools) for tool in each.tools]
    roots = {each for each in found.values() if each not in called and each not in tools}
    if len(roots) == 1:
        return roots.pop()
    if isinstance(found.get("engine"), Engine):
        return found["engine"]
    choices = " or ".join(f"{source}:{name}" for name in found)
    raise CommandError(f"{source} has several that could run. Name one: {choices}.")
