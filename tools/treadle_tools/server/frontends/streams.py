"""Follows a task for one client, until the task ends, halts or needs the client. It only reads."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from functools import partial

import msgspec

from treadle import Event, TreadleError
from treadle import events as ev
from treadle.stores import Address
from treadle_tools.server.frontends import updates as up
from treadle_tools.server.frontends.view import View, passes_answer
from treadle_tools.server.frontends.writing import Item, Writer
from treadle_tools.server.tasks import states
from treadle_tools.server.tasks.service import Service
from treadle_tools.server.web.responses import words_for


async def stream(
    service: Service, address: str, writer: Writer, missed: str | None = None
) -> AsyncGenerator[bytes, None]:
    """Server-sent events. They begin with what the client lacks of the ended task `missed`."""
    view = _view_of(address, writer)
    yield _encoded(writer.begin())
    try:
        if missed:
            yield _written(writer, await _rest_of(service, missed, writer))
        async with aclosing(_follow(service, address, view)) as batches:
            async for updates in batches:
                if chunk := _written(writer, updates):
                    yield chunk
                if writer.has_ended:
                    break
    except TreadleError as error:
        halted = up.Halted("unavailable", words_for(error, service))
        yield _written(writer, [*view.close(), halted])
    if writer.trailer:
        yield writer.trailer


def _view_of(address: str, writer: Writer) -> View:
    return View(address.id if isinstance(address, Address) else address, writer.seen)


async def _rest_of(service: Service, address: str, writer: Writer) -> list[up.Update]:
    """The calls and texts of an ended task. Its turns, state and ending are out of date."""
    batches = _follow(service, address, _view_of(address, writer))
    updates = [update async for batch in batches for update in batch]
    return [each for each in updates if not isinstance(each, up.UserSpoke | up.State | up.Ending)]


def _written(writer: Writer, updates: Iterable[up.Update]) -> bytes:
    return b"".join(_encoded(writer.write(each)) for each in updates if not writer.has_ended)


def _encoded(items: Iterable[Item]) -> bytes:
    return b"".join(b"data: %b\n\n" % msgspec.json.encode(each) for each in items)


async def _follow(
    service: Service, address: str, view: View
) -> AsyncGenerator[Iterable[up.Update], None]:
    """The updates of each event and delta, until the task stops or waits for the client.

    Only the whole execution can say that it has, and an earlier halt may since have been lifted.
    So it is loaded and asked, but only at the last event that is known.
    """
    async with (
        service.reader.follow(address, 0, deltas=True) as follower,
        aclosing(follower.items(through_halts=True)) as items,
    ):
        head = follower.first_head
        async for each in items:
            if not isinstance(each, Event):
                yield view.of_delta(each)
                continue
            yield await _updates(service, address, view, each)
            if each.seq == head or (each.seq > head and _is_worth_a_look(each)):
                execution = await service.engine.load(address)
                head = len(execution.events)
                yield view.of_state(execution)
                if each.seq == head and (ending := view.ending(execution)):
                    yield [*view.close(), ending]
                    return


async def _updates(service: Service, address: str, view: View, event: Event) -> list[up.Update]:
    if passes_answer(event):
        await service.reader.look(address, partial(view.learn_answer, event))
    if isinstance(event, ev.CallCompleted):  # a large result may have to be fetched from the store
        return await service.reader.work(0, lambda: list(view.of_event(event)))
    return list(view.of_event(event))


def _is_worth_a_look(event: Event) -> bool:
    """Whether it may have brought the task to rest, or changed its state."""
    stops = ev.ExecutionHalted, ev.ExecutionSuspended, ev.HaltRequested
    return isinstance(event, (*stops, ev.StateChanged, ev.HistoryAdded)) or states.may_end_task(
        event
    )
