"""A chat's past, for a client that has lost it: what the user said, and the updates after each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import attrs
from msgspec import Meta

from treadle import TaskExecution
from treadle_tools.server.frontends import chats
from treadle_tools.server.frontends import updates as up
from treadle_tools.server.frontends.view import View, passes_answer, turns_of
from treadle_tools.server.frontends.writing import Item
from treadle_tools.server.tasks.inputs import Paging
from treadle_tools.server.web.operations import Call
from treadle_tools.server.wire import Listing

Messages = Listing[dict[str, Any]]


class ChatPaging(Paging, forbid_unknown_fields=False):
    """`limit` counts tasks, so that no reply is split between two pages.

    Other fields are ignored, since a client may put `agent_id` on all of a chat's requests.
    """

    limit: Annotated[int, Meta(ge=1, le=100)] = 20


@attrs.frozen
class Turn:
    """A message from the user, and what a stream would tell of the task until the next one."""

    id: str
    message: chats.UserMessage
    updates: list[up.Update] = attrs.Factory(list)


async def page_of(call: Call, write: Callable[[list[Turn]], Iterable[Item]]) -> Messages:
    """The messages of the chat's latest tasks, oldest first. The cursor leads to earlier ones."""
    service, query = call.service, call.query
    tasks = await chats.recent_tasks(
        service, call.caller, call.path["chat_id"], query.limit, query.cursor
    )
    messages: list[Item] = []
    for task in reversed(tasks):
        messages += await service.reader.look(task.address, lambda e: list(write(_turns(e))))
    return Listing(messages, tasks.next_cursor)


def _turns(execution: TaskExecution) -> list[Turn]:
    turns = list(map(Turn, turns_of(execution), chats.logged_messages(execution)))
    view, later = View(execution.id, up.Seen()), iter(turns)
    updates = next(later).updates
    for event in execution.events:
        if passes_answer(event):
            view.learn_answer(event, execution)
        for update in view.of_event(event):
            if isinstance(update, up.UserSpoke):
                updates = next(later).updates
            else:
                updates.append(update)
    updates += view.of_state(execution)
    if ending := view.ending(execution):
        updates.append(ending)
    return turns
