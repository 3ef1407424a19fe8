"""`serve`: runs the HTTP server until it is told to stop."""

from __future__ import annotations

import ipaddress
import os
import secrets
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from treadle import Engine, Limits
from treadle.errors import missing_extra
from treadle_tools.cli.arguments.apps import open_engine
from treadle_tools.cli.arguments.limits import NO_LIMIT_OPTIONS, LimitOptions
from treadle_tools.cli.arguments.options import AppArgument, ModelOption, StoreOption, at_least
from treadle_tools.cli.arguments.stores import choose_store, store_of
from treadle_tools.cli.arguments.webhooks import PageOption, WebhookOption, webhooks_of
from treadle_tools.cli.errors import CommandError
from treadle_tools.cli.output import say, warn
from treadle_tools.cli.process import STOP_SIGNALS, start_logging

if TYPE_CHECKING:
    from starlette.types import ASGIApp

_REQUEST_SECONDS = 5  # for requests under way at shutdown
_THREAD_SECONDS = 1  # for an idle thread to end
_USUAL_LIBRARIES = {"loop": "asyncio", "http": "h11"}  # uvicorn would take whichever it finds


def serve(
    app: AppArgument | None = None,
    /,
    *,
    store: StoreOption = None,
    model: ModelOption = None,
    host: Annotated[str, Parameter(show_default=True)] = "127.0.0.1",
    port: Annotated[int, at_least(0, most=65535)] = 8000,
    token: Annotated[list[str] | None, Parameter(metavar="[NAME:]TOKEN")] = None,
    tokens: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    a2a: Annotated[bool, Parameter(negative="--no-a2a")] = True,
    drive: Annotated[bool | None, Parameter(negative="--no-drive")] = None,
    history: Literal["session", "conversation"] = "session",
    max_running: Annotated[int, at_least(1)] = 1000,
    max_streams: Annotated[int, at_least(1)] = 500,
    max_body_bytes: Annotated[int, at_least(1)] = 1 << 20,
    shutdown_seconds: Annotated[float, at_least(0)] = 20,
    speedups: bool = False,
    webhook: WebhookOption = None,
    page_url: PageOption = None,
    limits: LimitOptions = NO_LIMIT_OPTIONS,
) -> None:
    """Serve an app's agents over HTTP or, with no APP, browse a store and decide its calls.

    Args:
        host: The address to listen on.
        port: With 0, any that is free.
        token: A bearer token, whose NAME is logged with its decisions. May be repeated.
            By default those in TREADLE_TOKEN, or else a new one.
        tokens: A TOML file of tokens with their names, roles, tenants and permissions. It
            replaces all other tokens.
        a2a: Speak the A2A protocol too. That is the default, with the a2a extra.
        drive: Run executions here. That is the default, unless the store has workers.
        history: What a task sees of its session, unless it says otherwise: the earlier inputs and
            answers or, as conversation, everything.
        max_running: Executions driven at once.
        max_streams: Open streams.
        max_body_bytes: The largest request.
        shutdown_seconds: How long tools in flight may take to finish at shutdown.
        speedups: Hold about twice as many streams, with the libraries of the speedups extra.
    """
    from treadle_tools.server import create_app
    from treadle_tools.server.process import tune_interpreter
    from treadle_tools.server.web.tokens import Tokens

    if token and tokens:
        raise CommandError("Give --token or --tokens, not both: the file replaces all tokens.")
    libraries = _speedups() if speedups else _USUAL_LIBRARIES
    authenticate = Tokens.from_file(tokens).holder if tokens else None
    made = None if token or tokens or os.environ.get("TREADLE_TOKEN") else secrets.token_urlsafe(24)
    notify = webhooks_of(webhook, page_url)
    threads_before = set(threading.enumerate())
    task_limits = Limits(**limits.changes())
    with (
        _listen(host, port) as listener,
        choose_store(store) if app is None else open_engine(app, store, model) as served,
    ):
        application = create_app(
            served,
            token=made or token,
            authenticate=authenticate,
            drive=drive,
            a2a=a2a,
            limits=task_limits,
            history=history,
            max_running=max_running,
            max_streams=max_streams,
            max_body_bytes=max_body_bytes,
            shutdown_seconds=shutdown_seconds,
            notify=notify,
        )
        # A store that cannot be opened is an error here, and not inside uvicorn.
        has_queue = isinstance(served, Engine) and store_of(served).has_queue
        tune_interpreter()
        _announce(listener, made)
        if has_queue and drive is None:
            say("Tasks are only queued here. To run them, start `treadle worker` or add --drive.")
        _run(application, listener, libraries)
    _leave_behind(set(threading.enumerate()) - threads_before)


def _speedups() -> dict[str, Any]:
    """Switch them on, and give uvicorn's options."""
    try:
        from treadle_tools.server import speedups
    except ModuleNotFoundError as error:
        raise missing_extra("--speedups", "speedups") from error
    speedups.carry_model_requests()
    return speedups.UVICORN_OPTIONS


def _leave_behind(threads: set[threading.Thread]) -> None:
    """Python would wait at exit for a blocking tool, however long it takes."""
    for thread in threads:
        if not thread.daemon:
            thread.join(_THREAD_SECONDS)
            if thread.is_alive():
                warn("Stopped with work still running. A tool that was cut off is in doubt.")
                sys.stdout.flush()
                os._exit(0)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise CommandError(
            f"Cannot listen on {host!r}, port {port}: {error}. Choose another --host or --port."
        ) from None
    # Connections inherit this. asyncio sets it only on the sockets that it has made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _announce(listener: socket.socket, made_token: str | None) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    say(f"Serving on {url}")
    if made_token:
        say(f"Token: {made_token}\nOpen {url}/#token={made_token}")
    else:  # a token that outlasts this run is kept out of the logs
        say(f"Open {url}/ and paste your token.")
    if not ipaddress.ip_address(host).is_loopback:
        warn("Other machines can reach this server, and tokens travel in clear: put TLS in front.")


def _run(application: ASGIApp, listener: socket.socket, libraries: dict[str, Any]) -> None:
    try:
        import uvicorn
    except ModuleNotFoundError as error:
        raise missing_extra("The server", "server") from error

    start_logging()
    config = uvicorn.Config(
        application,
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_REQUEST_SECONDS,
        **libraries,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it has shut down, which would skip closing the store.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    server.run([listener])
