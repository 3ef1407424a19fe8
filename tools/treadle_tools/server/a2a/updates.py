"""What a stream says of a task: the task, and then what changes in it.

Text is streamed as chunks of the artifact `answer`. While a model writes, nobody knows whether
that is the answer or a remark before a tool call, so the first chunk of each reply replaces what
came before. The answer itself, read from the log, replaces them all. A chunk that is lost on the
way therefore leaves no reader with a wrong answer.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any, TypeAlias

from a2a.types import a2a_pb2 as pb

from treadle import MAIN_THREAD_ID, Event, TextDelta, TextReset
from treadle_tools.server.a2a import shapes
from treadle_tools.server.tasks import states
from treadle_tools.server.tasks.service import Service

Update: TypeAlias = pb.Task | pb.TaskStatusUpdateEvent | pb.TaskArtifactUpdateEvent

_BUSY = (pb.TASK_STATE_SUBMITTED, pb.TASK_STATE_WORKING)


async def follow(
    service: Service, address: str, *, through_halts: bool, text: bool
) -> AsyncGenerator[Update, None]:
    """Until the task ends or, without `through_halts`, needs somebody."""
    execution, reader = await service.engine.load(address), service.reader
    subscriber = _Subscriber(await reader.look_at(execution, shapes.task_of))
    yield subscriber.task
    if not subscriber.is_busy:
        yield subscriber.status()
    if subscriber.is_over(through_halts):
        return
    async with (
        reader.follow(address, len(execution.events), deltas=text) as follower,
        aclosing(follower.items(through_halts=True)) as items,
    ):
        async for item in items:
            if not isinstance(item, Event):
                updates = subscriber.of_text(item)
            elif item.seq > len(execution.events) and states.may_change_status(item):
                # With nothing to write, a save only reads the events that are new.
                await reader.read(lambda store: store.save(execution))
                updates = subscriber.of_task(await reader.look_at(execution, shapes.task_of))
            else:
                continue
            for update in updates:
                yield update
            if subscriber.is_over(through_halts):
                return


class _Subscriber:
    """What one reader has been told, which decides what is news to it."""

    def __init__(self, task: pb.Task) -> None:
        self.task = task
        self._ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
        self._draft: int | None = None  # the generation whose text the reader holds

    @property
    def is_busy(self) -> bool:
        return self.task.status.state in _BUSY

    def is_over(self, through_halts: bool) -> bool:
        is_final = shapes.STATE_OF[self.task.status.state].is_final
        return is_final or not (through_halts or self.is_busy)

    def status(self) -> Update:
        return pb.TaskStatusUpdateEvent(status=self.task.status, **self._ids)

    def of_task(self, task: pb.Task) -> Iterator[Update]:
        before, self.task = self.task, task
        for artifact in task.artifacts[len(before.artifacts) :]:
            yield pb.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **self._ids)
        if not self.is_busy and task.status.state != pb.TASK_STATE_COMPLETED:
            yield from self._take_back()
        if before.status != task.status:
            yield self.status()

    def of_text(self, delta: object) -> Iterator[Update]:
        if not (isinstance(delta, TextDelta | TextReset) and delta.thread_id == MAIN_THREAD_ID):
            return
        if isinstance(delta, TextReset):
            yield from self._take_back()
        elif self.is_busy:  # else the reader has been told of a halt that came after this text
            yield self._chunk(delta.text, append=self._draft == delta.generation)
            self._draft = delta.generation

    def _take_back(self) -> Iterator[Update]:
        """A2A cannot delete an artifact, so this empties it."""
        if self._draft is not None:
            self._draft = None
            yield self._chunk("", append=False)

    def _chunk(self, text: str, append: bool) -> Update:
        part = pb.Part(text=text, media_type="text/plain")
        artifact = pb.Artifact(artifact_id="answer", name="answer", parts=[part])
        return pb.TaskArtifactUpdateEvent(artifact=artifact, append=append, **self._ids)
