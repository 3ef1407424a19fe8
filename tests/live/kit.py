"""A model that a test can stop in mid-reply, and what holds wherever the follower is."""

from itertools import groupby

import pytest

from tests.core.kit import Hold, Running, agent, ask, call, reply, until
from treadle import Agent, Event, ModelError, ModelSettings, Retry, ToolContext, Verdict, check
from treadle.testing import ScriptedModel

SECRET = "sk-live-0123456789"


class Speaker:
    """Says each text, waits at each `Hold`, and raises each error, going on at the next attempt."""

    name = "speaker"

    def __init__(self, *steps):
        self._steps, self.asked_to_stream = iter(steps), []

    async def generate(self, request):
        self.asked_to_stream.append(request.stream)
        said = ""
        for step in self._steps:
            if isinstance(step, Hold):
                await step.wait()
            elif isinstance(step, Exception):
                raise step
            else:
                said += step
                request.on_text(step)
        return reply(said)


class Follower(Running):
    """Collects what it follows. The block begins once it has its first item."""

    def __init__(self, engine, id="t", after=0):
        self.items = []
        super().__init__(self._collect, engine.follow(id, after, deltas=True))

    async def _collect(self, items):
        async for item in items:
            self.items.append(item)

    async def __aenter__(self):
        await super().__aenter__()
        await until(lambda: self.items)
        return self

    async def hears(self, text):
        await until(lambda: text_of(self.items) == text)


def text_of(items, kind="TextDelta"):
    return "".join(item.text for item in items if item.type == kind)


def progress_of(items):
    return [item.data for item in items if item.type == "ToolProgress"]


def told(items):
    """The items in words, with the pieces of one text joined."""
    lines = []
    for (kind, _), group in groupby(items, lambda item: (item.type, item.thread_id)):
        if kind in ("TextDelta", "ReasoningDelta"):
            lines.append(f"{kind}: {text_of(group, kind)}")
        else:
            lines += [f"{kind}: {each.data}" if hasattr(each, "data") else kind for each in group]
    return lines


async def followed(driver, reader):
    """All that a follower gets of a task that it follows from before its drive."""
    await driver.submit("Go", id="t")
    async with Follower(reader) as follower:
        await driver.resume("t")
    return follower.items


def count(ctx: ToolContext) -> str:
    ctx.emit({"done": 1})
    ctx.emit({"done": 2})
    return "counted"


async def count_async(ctx: ToolContext) -> str:
    ctx.emit("half")
    return "counted"


class Following:
    """A subclass supplies `engines(agent, **options)`: one that drives, and one that follows."""

    pytestmark = pytest.mark.anyio

    async def test_a_follower_gets_what_a_stream_does_in_the_same_order(self, engines):
        steps = [reply(step) for step in (call("count"), call("count_async"), "It is 4.")]
        model = ScriptedModel(steps, reasoning="Let me see.")
        settings = ModelSettings(show_reasoning=True)
        clerk = Agent("clerk", model, tools=[count, count_async], settings=settings)
        driver, reader = engines(agent("boss", ask("clerk"), "All done.", delegates=[clerk]))

        await driver.submit("Go", id="t")
        async with Follower(reader) as follower, driver.stream(await driver.load("t")) as stream:
            streamed = [item async for item in stream]

        assert told(follower.items) == ["ExecutionCreated", *told(streamed)]
        assert progress_of(follower.items) == [{"done": 1}, {"done": 2}, "half"]
        assert text_of(follower.items, "ReasoningDelta") == "Let me see." * 3
        assert text_of(follower.items) == "It is 4.All done."
        started = {}
        for item in follower.items:
            if item.type in ("GenerationStarted", "CallStarted"):
                started[item.thread_id] = item
            elif item.type == "ToolProgress":
                assert item.call_id == started[item.thread_id].call_id
            elif not isinstance(item, Event):
                assert item.generation == started[item.thread_id].seq
        logged = "".join(driver.store.read("t"))
        assert "Let me see" not in logged and "half" not in logged

    async def test_a_follower_made_before_its_task_has_the_first_reply_streamed(self, engines):
        model = Speaker("Hello.")
        driver, reader = engines(Agent("a", model))

        items = reader.follow("t", deltas=True)
        await reader.submit("Go", id="t")
        await until(lambda: driver is reader or driver.store._delta_channel().followers())
        await driver.wake("t")

        assert model.asked_to_stream == [True]
        assert [item async for item in items][-1].type == "ThreadCompleted"

    async def test_a_latecomer_gets_the_text_so_far_and_one_that_returns_a_reset(self, engines):
        hold = Hold()
        driver, reader = engines(Agent("a", Speaker("One ", "two ", hold, "three.")))

        async with Running(driver.run, "Go", id="t"):
            await hold.reached()
            async with Follower(reader) as late:
                await late.hears("One two ")
                async with Follower(reader, after=late.items[-1].generation) as back:
                    await back.hears("One two ")
                    hold.release()

        ending = ["TextDelta: One two three.", "GenerationCompleted", "ThreadCompleted"]
        assert told(late.items)[-4:] == ["GenerationStarted", *ending]
        assert told(back.items) == ["TextReset", *ending]

    async def test_a_reader_that_leaves_and_comes_back_goes_on(self, engines):
        hold = Hold()
        driver, reader = engines(Agent("a", Speaker("One ", hold, "two.")))

        async with Running(driver.run, "Go", id="t") as run:
            await hold.reached()
            async with Follower(reader) as gone:
                await gone.hears("One ")
                gone.scope.cancel()
            async with Follower(reader) as back:
                await back.hears("One ")
                hold.release()

        assert text_of(back.items) == run.result.result == "One two."

    async def test_the_text_of_a_failed_attempt_is_taken_back(self, engines):
        model = Speaker("Hal", ModelError("Cut.", "transient"), "Whole.")
        items = await followed(*engines(Agent("a", model, retry=Retry(initial_delay=0))))

        deltas = [item for item in items if not isinstance(item, Event)]
        assert told(deltas) == ["TextDelta: Hal", "TextReset", "TextDelta: Whole."]

    async def test_checks_withhold_reasoning_and_progress_and_release_the_answer(self, engines):
        checks = [
            check("answer", name="answer")(lambda ctx, text: Verdict.replace("Checked.")),
            check("after_tool", name="result")(lambda ctx, result: None),
        ]
        model = ScriptedModel([reply(call("count")), reply("Raw.")], reasoning="Hm.")
        settings = ModelSettings(show_reasoning=True)
        a = Agent("a", model, tools=[count], checks=checks, settings=settings)

        items = await followed(*engines(a))

        (answer,) = [item for item in items if not isinstance(item, Event)]
        assert told(items)[-3:] == ["TextDelta: Checked.", "ChecksDecided", "ThreadCompleted"]
        assert answer.generation == [i.seq for i in items if i.type == "GenerationStarted"][-1]

    async def test_secrets_are_redacted_even_when_split(self, engines):
        def leak(ctx: ToolContext) -> str:
            for data in (f"key {SECRET[:9]}", f"{SECRET[9:]} used", {SECRET: [SECRET]}):
                ctx.emit(data)
            return ""

        def answer(request):
            if request.turn == 0:
                return reply(call("leak"))
            for letter in f"It is {SECRET}, not sk-":
                request.on_reasoning(letter)
                request.on_text(letter)
            return reply("")

        settings = ModelSettings(show_reasoning=True)
        a = Agent("a", ScriptedModel(answer), tools=[leak], settings=settings)
        items = await followed(*engines(a, secure_context={"key": SECRET}))

        assert text_of(items) == text_of(items, "ReasoningDelta") == "It is [redacted], not sk-"
        hidden = "[redacted]"
        assert progress_of(items) == [f"key {hidden}", f"{hidden} used", {hidden: [hidden]}]

    async def test_long_and_odd_text_arrives_whole(self, engines):
        pieces = ["a" * 30_000, "a" * 30_000, "\0 'é' \\ 😀\n" * 3000]
        items = await followed(*engines(Agent("a", Speaker(*pieces))))

        assert text_of(items) == "".join(pieces)

    async def test_nothing_is_streamed_or_sent_for_a_task_that_nobody_follows(
        self, engines, monkeypatch
    ):
        model, sent = Speaker("Quiet."), []
        driver, reader = engines(Agent("a", model))
        if channel := driver.store._delta_channel():
            monkeypatch.setattr(type(channel), "send", lambda *arguments: sent.append(arguments))
        await driver.submit("Go", id="t")
        await driver.submit("Go", id="other")

        async with Follower(reader, "other") as other:
            events_only = reader.follow("t")
            await anext(events_only)
            await driver.resume("t")
            assert all([isinstance(item, Event) async for item in events_only])
            other.scope.cancel()

        assert (model.asked_to_stream, sent) == ([False], [])
        monkeypatch.undo()
