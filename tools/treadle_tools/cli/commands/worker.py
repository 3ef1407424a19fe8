"""`worker`: drives a shared store's executions until it is told to stop."""

from __future__ import annotations

import asyncio
from typing import Annotated

from treadle.os_threads import result_of, start_daemon
from treadle_tools.cli.arguments.apps import open_engine
from treadle_tools.cli.arguments.options import AppArgument, ModelOption, StoreOption, at_least
from treadle_tools.cli.arguments.stores import store_of
from treadle_tools.cli.arguments.webhooks import PageOption, WebhookOption, webhooks_of
from treadle_tools.cli.output import say
from treadle_tools.cli.process import on_stop, start_logging
from treadle_tools.worker import Worker


def worker(
    app: AppArgument,
    /,
    *,
    store: StoreOption = None,
    model: ModelOption = None,
    concurrency: Annotated[int, at_least(1)] = 20,
    takeover_seconds: Annotated[float, at_least(1)] = 15,
    shutdown_seconds: Annotated[float, at_least(0)] = 20,
    max_crashes: Annotated[int, at_least(3)] = 4,
    webhook: WebhookOption = None,
    page_url: PageOption = None,
) -> None:
    """Drive a store's executions, and wake them on time, until SIGTERM or Ctrl-C.

    Args:
        concurrency: Executions driven at once.
        takeover_seconds: If this worker dies, others take over within this time.
        shutdown_seconds: How long calls in flight may take to finish at shutdown.
        max_crashes: Halt an execution that was at the death of this many workers in a row.
    """
    notify = webhooks_of(webhook, page_url)
    with open_engine(app, store, model) as engine:
        running = Worker(
            engine,
            concurrency=concurrency,
            takeover_seconds=takeover_seconds,
            shutdown_seconds=shutdown_seconds,
            max_crashes=max_crashes,
            notify=notify,
        )
        location = store_of(engine).location  # one that cannot be opened is an error here
        signals: list[int] = []

        def stop(number: int, _: object) -> None:
            signals.append(number)
            running.stop(now=len(signals) > 1)
            if len(signals) == 1:
                say("Stopping after the calls in flight. A second signal leaves tools in doubt.")

        start_logging()
        with on_stop(stop):
            say(f"Working on {location}, {concurrency} at a time.")
            result_of(start_daemon(lambda: asyncio.run(running.run())))
