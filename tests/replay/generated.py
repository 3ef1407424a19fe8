"""Generates a team with workflows from a seed, and a run of it in which people decide by chance.

Models, checks and workflows act on a digest of all that they have seen, so any difference changes
their later calls. Tools give results that never recur, so only a recording can repeat them.
"""

import random
from functools import partial
from itertools import count

import anyio
import attrs

from tests.core.kit import ask, call, events_of, hand_to, line
from treadle import (
    MAIN_THREAD_ID,
    Agent,
    Approval,
    Attachment,
    Engine,
    Flow,
    Limits,
    Message,
    ModelSettings,
    OutcomeUnknown,
    Question,
    Reply,
    Retry,
    StepError,
    ToolContext,
    ToolRequest,
    Usage,
    Verdict,
    Wait,
    check,
    tool,
    workflow,
)
from treadle.testing import ScriptedModel

NAMES = ("a", "b", "c")
HOUR = 3600


def tally(ctx):
    """Only the main thread keeps one, since the order of other threads' calls is a race."""
    return ctx.state.get("tally", 0) if ctx.thread_id == MAIN_THREAD_ID else 0


def by_tally(ctx: ToolContext):
    return tally(ctx) % 2 == 1


def by_senders(ctx: ToolContext):
    return len(ctx.senders) != 1 and Approval(exclude=ctx.senders)


async def by_role(n: int):
    return Approval("finance", reason=f"It is {n}.") if n else False


TOOLS = {
    "plain": {},
    "alone": {"sequential": True},
    "fails": {},
    "flaky": {"retry": Retry(2, 0)},
    "shaky": {},
    "asks": {},
    "watches": {},
    "photo": {},
    "gated": {"approval": True},
    "maybe": {"approval": lambda n: n > 1},
    "twice": {"approval": Approval(count=2)},
    "offer": {"approval": True, "approval_timeout": HOUR},
    "counted": {"approval": by_tally},
    "fair": {"approval": by_senders},
    "role": {"approval": by_role},
}


def essence(request):
    fields = "agent_id", "thread_id", "turn", "instructions", "settings", "output_schema", "purpose"
    return [getattr(request, name) for name in fields], [*request.tools], [*request.messages]


def heard(messages):
    return [(line(each), [file.name for file in each.attachments]) for each in messages]


def has_just_summarised(execution):
    """A message that was read after a summary comes before it in a rehearsal, and changes it."""
    replies = events_of(execution, "GenerationCompleted")
    return bool(replies) and replies[-1].purpose == "summary"


class World:
    """`ran` has a tool's name for each run of its body, and `sent` what the models were sent."""

    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.ran, self.sent, self._numbers = [], [], count()
        self._tools = [tool(self._body(name), name=name, **TOOLS[name]) for name in TOOLS]
        self.has_session = self.rng.random() < 0.1
        store = ":memory:" if self.has_session else None
        self.engine = Engine(self._team(), store, model=ScriptedModel(self._reply))

    def _dice(self, *seen):
        return random.Random(repr((self.seed, seen)))

    def _team(self):
        rng = self.rng
        errand = self._workflow("errand", ["c"], approval=rng.random() < 0.5)
        team = [self._agent(name, errand) for name in NAMES]
        job = self._workflow("job", ["b", errand])
        return [job, *team] if rng.random() < 0.3 else team

    def _agent(self, name, errand):
        rng, later = self.rng, NAMES[NAMES.index(name) + 1 :]
        leads = bool(later) and rng.random() < 0.15
        has_errands = bool(later) and not leads and rng.random() < 0.4
        return Agent(
            name,
            instructions=rng.choice(("Work.", lambda ctx: f"{tally(ctx)} for {ctx.senders}.")),
            tools=rng.sample(self._tools, rng.randint(1, 4)) + [errand] * has_errands,
            delegates=[*later, *[errand] * has_errands],
            transfers=later,
            mode="tasks" if leads else "chat",
            checks=self._checks(),
            settings=ModelSettings(tool_choice=rng.choice((None, "required"))),
            sees_request=rng.random() < 0.2,
            window=rng.choice((None, None, None, 3)),
            summarize_at=rng.choice((*[None] * 8, 300)),
            max_result_chars=rng.choice((None, None, 200)),
            keep_attachments=rng.choice((None, 1)),
        )

    # Tools and checks

    def _body(self, name):
        async def run(ctx: ToolContext, n: int, unit: str = "kg"):
            self.ran.append(name)
            number = next(self._numbers)
            ctx.state[f"ran {number}"] = name
            if ctx.thread_id == MAIN_THREAD_ID:
                ctx.state["tally"] = tally(ctx) + 1
            for _ in range(self.rng.randrange(4)):
                await anyio.lowlevel.checkpoint()
            if name == "fails" or (name == "flaky" and self.rng.random() < 0.6):
                raise ValueError(number)
            if name == "shaky" and self.rng.random() < 0.7:
                raise OutcomeUnknown()
            if name == "asks":
                return Question("Well?")
            if name == "watches":
                return Wait("go", timeout=HOUR) if n else Wait(timeout=HOUR)
            if name == "photo":
                return [f"photo {number}", Attachment("image/png", "AAAA", name=f"{number}.png")]
            return f"{name} {number} " * (1 + 30 * (n == 3))

        return run

    def _checks(self):
        def before_tool(request):
            luck = self._dice(request.name, request.arguments).random()
            if luck < 0.3 and "n" in request.arguments:
                return Verdict.replace({**request.arguments, "unit": "g"})
            return Verdict.send_back("No.") if luck > 0.85 else None

        def after_tool(result):
            luck = self._dice(result.value).random()
            if luck < 0.3:
                return Verdict.replace(f"seen {result.value}")
            return Verdict.send_back("Hidden.") if luck > 0.85 else None

        def before_model(request):
            messages = [attrs.evolve(each, text=each.text.upper()) for each in request.messages]
            changes = {"messages": [*messages, Message("user", "Mind.")], "instructions": "Other."}
            is_kept = self._dice(heard(request.messages)).random() < 0.3
            return None if is_kept else Verdict.replace(attrs.evolve(request, **changes))

        def answer(text):
            return Verdict.replace(f"{text}!")

        every = [check(each.__name__)(each) for each in (before_tool, after_tool, before_model)]
        every.append(check("answer")(answer))
        return self.rng.sample(every, self.rng.choice((0, 0, 1, 2)))

    # Models and workflows

    async def _reply(self, request):
        self.sent.append(essence(request))
        for _ in range(self.rng.randrange(3)):
            await anyio.lowlevel.checkpoint()
        dice = self._dice(request.agent_id, request.instructions, heard(request.messages))
        offered = [spec.name for spec in request.tools]
        if request.purpose != "turn" or dice.random() < 0.05 + request.turn / 4:
            return Reply(f"Answer {dice.random()}.", usage=Usage(10, 5))
        later = NAMES[NAMES.index(request.agent_id) + 1 :]
        moves = [call(name, n=dice.randrange(4)) for name in offered * 2 if name in TOOLS]
        moves += [call("nope"), ToolRequest(offered[0], "{"), call(offered[0], n="1")]
        if "errand" in offered:
            moves += [call("errand", task="Go."), ask("errand")]
        if "create_task" in offered and request.turn == 0:
            tasks = [call("create_task", title="Work", assignee=name) for name in later]
            return Reply(tool_calls=[*tasks, call("execute_tasks")], usage=Usage(10, 5))
        moves += [ask(name) for name in later * 2 if "ask_agent" in offered]
        moves += [hand_to(name) for name in later[:1]]
        return Reply(tool_calls=dice.choices(moves, k=dice.randint(1, 3)), usage=Usage(10, 5))

    def _workflow(self, name, delegates, **options):
        def wait(flow, dice):
            timeout = dice.choice((None, HOUR))
            return flow.sleep(HOUR) if dice.random() < 0.4 else flow.receive("go", timeout=timeout)

        def step(flow, dice):
            if (luck := dice.random()) < 0.25:
                return wait(flow, dice)
            if luck < 0.45:
                return flow.ask(dice.choice(delegates), "Help.")
            return flow.call(dice.choice(self._tools), dice.randrange(4))

        async def run(flow: Flow, task: str) -> str:
            seen = [task]
            for _ in range(self._dice(name).randint(1, 3)):
                dice = self._dice(name, seen)
                try:
                    if (luck := dice.random()) < 0.15:
                        value = await flow.first(wait(flow, dice), wait(flow, dice))
                    elif luck < 0.6:
                        value = await step(flow, dice)
                    else:
                        steps = [step(flow, dice) for _ in range(dice.randint(2, 3))]
                        value = await flow.gather(*steps, return_exceptions=luck < 0.8)
                except StepError as error:
                    value = error.kind, error.error_type, str(error)
                seen.append(repr(value))
            return f"Done {self._dice(seen).random()}."

        return workflow(name=name, tools=self._tools, delegates=delegates, **options)(run)

    # People

    async def record(self, clock):
        """The last task of a session, or the only one. Some are left while they wait."""
        rng, options = self.rng, {}
        if self.has_session and self.engine.agents[0].name != "job":
            options = {"session_id": "s", "history": "conversation"}
            first = await self._work_on(await self.engine.run("Hello.", **options), clock, 0)
            if first.status != "completed":
                await self.engine.cancel(first.id)
            self.sent.clear()
        steps, at_once = rng.choice((None, None, 2)), rng.choice((64, 64, 1))
        limits = Limits(max_iterations=steps, max_concurrency=at_once)
        execution = await self.engine.run("Go.", limits=limits, **options)
        return await self._work_on(execution, clock, 0 if steps else 0.05)

    async def _work_on(self, execution, clock, chance_to_leave):
        rng, can_talk = self.rng, self.engine.agents[0].name != "job"
        for _ in range(500):
            if execution.halt_reason == "max_board_iterations":
                return execution
            if execution.status == "completed":
                if not can_talk or rng.random() < 0.8:
                    return execution
                send = partial(execution.send, by=self._sender())
                rng.choice((send, execution.add_follow_up_user_message))("And?")
            elif rng.random() < chance_to_leave:
                return execution
            elif can_talk and rng.random() < 0.08 and not has_just_summarised(execution):
                execution.send("Hurry.", interrupt=rng.random() < 0.5, by=self._sender())
            else:
                self._decide(execution, clock)
            await self.engine.resume(execution)
        raise AssertionError(f"It makes no progress: {execution.halt_detail}")

    def _sender(self):
        return self.rng.choice((None, "ann", "bo"))

    def _decide(self, execution, clock):
        rng, number = self.rng, next(self._numbers)
        if execution.wake_at and rng.random() < 0.4:
            clock.advance(HOUR + 1)
        elif gates := execution.tool_calls_with_pending_approvals:
            self._decide_on(execution, rng.choice(gates))
        elif doubts := execution.tool_calls_in_doubt:
            outcome = rng.choice(({"result": number}, {"error": f"{number}"}, {"retry": True}))
            execution.resolve(rng.choice(doubts).id, **outcome)
        elif questions := execution.pending_questions:
            execution.answer(rng.choice(questions).id, f"Say {number}.")
        elif any(wait.detail for wait in execution.waits):
            execution.signal("go", number)
        else:
            assert execution.halt_reason in ("max_iterations", "waiting"), execution.halt_detail

    def _decide_on(self, execution, gate):
        who = {"by": f"clerk {next(self._numbers)}", "roles": ["finance"]}
        if (luck := self.rng.random()) < 0.25:
            execution.reject(gate.id, f"No, says {who['by']}.", **who)
        elif luck < 0.45 and gate.name in TOOLS:
            execution.approve(gate.id, arguments={"n": self.rng.randrange(4)}, **who)
        else:
            execution.approve(gate.id, remember=luck > 0.8 and gate.policy == Approval(), **who)
