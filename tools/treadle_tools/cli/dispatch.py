"""The table of commands, and the one place where a failure becomes a message and a status."""

from __future__ import annotations

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

# Group, then name: (module:function in `commands`, summary). A module is imported when it is used.
COMMANDS = {
    "Run": {
        "run": ("running:run", "Start an execution, and drive it until it completes or halts."),
        "resume": ("running:resume", "Go on with an execution, or with all that can run."),
        "chat": ("chat:chat", "Hold a conversation with an agent, and pick it up later."),
        "batch": ("batch:batch", "Run a file of tasks."),
        "serve": ("serve:serve", "Serve an app's agents over HTTP."),
        "worker": ("worker:worker", "Drive executions from a shared store's queue."),
    },
    "Decide": {
        "approve": ("deciding:approve", "Let a waiting tool call run."),
        "reject": ("deciding:reject", "Refuse a waiting tool call."),
        "forget": ("deciding:forget", "Ask again about a tool whose approval was remembered."),
        "answer": ("deciding:answer", "Answer a question that an agent has asked."),
        "resolve": ("deciding:resolve", "Settle a tool call whose outcome is unknown."),
        "send": ("deciding:send", "Send an execution a message, even while it works."),
        "signal": ("deciding:signal", "Send an execution a signal that it waits for, or will."),
        "halt": ("deciding:halt", "Pause an execution. A resume goes on."),
        "cancel": ("deciding:cancel", "End an execution, or one of its threads, for good."),
    },
    "Look": {
        "list": ("reading:list_", "List executions, newest first."),
        "show": ("reading:show", "Show an execution's threads, board, answer and tokens."),
        "audit": ("audit:audit", "Export who decided what, as CSV or JSON Lines."),
        "artifacts": ("artifacts:artifacts", "List or save the files that tools attached."),
    },
    "Logs": {
        "export": ("logs:export", "Write an execution's log as JSON Lines."),
        "import": ("logs:import_", "Put an exported log into a store."),
        "replay": ("logs:replay", "Show a log as it stood at any event, without agents."),
        "fork": ("logs:fork", "Copy an execution, up to an event, under a new id."),
    },
    "Before a change ships": {
        "verify": ("verify:verify", "Check today's agents against recorded logs."),
        "backtest": ("backtest:backtest", "Run today's approval rules over recorded calls."),
        "rehearse": ("rehearse:rehearse", "Run recorded tasks again on real models, and no tools."),
        "check": ("check:check", "Say which unfinished executions would not resume."),
    },
    "Upkeep": {
        "delete": ("delete:delete", "Erase executions for good."),
        "prune": ("upkeep:prune", "Delete old executions that have finished."),
        "repair": ("upkeep:repair", "Rebuild damaged status rows from their logs."),
        "fetch-vocabulary": ("upkeep:vocabulary", "Download the tokenizer for closer estimates."),
    },
}


def _version() -> str:
    from importlib.metadata import version

    return version("treadle")


def build() -> App:
    app = App(
        name="treadle",
        help="Run teams of LLM agents that can stop at any moment and go on.",
        help_epilogue="Exit status: 0 done, 1 error or problem found, 2 wrong usage, 3 unfinished.",
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False),
    )
    for rank, (title, commands) in enumerate(COMMANDS.items()):
        group = Group(title, sort_key=rank)
        for place, (name, (target, summary)) in enumerate(commands.items()):
            path = f"{__package__}.commands.{target}"
            app.command(path, name=name, help=summary, group=group, sort_key=place)
    app["--help"].group = app["--version"].group = Group("Options", sort_key=len(COMMANDS))
    return app


def _usage_message(error: CycloptsError) -> str:
    error.verbose = False
    words = str(error)
    if isinstance(error, UnusedCliTokensError):
        extra = " ".join(error.unused_tokens or ())
        words = f"Too many arguments: {extra}. Put text that has spaces in quotes."
    return f"{words} See: {' '.join(['treadle', *(error.command_chain or ()), '--help'])}"


def dispatch(words: list[str]) -> int:
    app = build()
    try:
        command, bound, _ = app.parse_args(words, print_error=False, exit_on_error=False)
        return int(command(*bound.args, **bound.kwargs) or 0)
    except BrokenPipeError:
        raise
    except Exception as error:
        from treadle_tools.cli import errors

        failure = error
        if isinstance(error, CycloptsError):
            failure = errors.UsageError(_usage_message(error))
        if not isinstance(failure, errors.EXPECTED):
            raise
        return errors.report(failure, as_json="--json" in words)
