"""Tools of every kind, which act by chance and tell the witness."""

import asyncio
from dataclasses import dataclass, field
from zlib import crc32

from tests.simulation.loop import PROCESS
from tests.simulation.machines import current_drive
from tests.simulation.mail import SIGNALS, TIMEOUTS
from tests.simulation.rules import rule_of, slow_rule_of
from tests.simulation.states import touch
from treadle import (
    Approval,
    Attachment,
    OutcomeUnknown,
    Question,
    Retry,
    ToolContext,
    ToolSpec,
    Wait,
    tool,
)

RETRY = Retry(attempts=3, initial_delay=0.15, max_retry_after=1)
_TIMEOUT = 2
_PNG = "iVBORw0KGgoA"


def _new_number():
    process = PROCESS.get(None)
    return next(process.world.numbers) if process else 0


@dataclass
class Quote:
    """Its tool leaves `number` out, and no two defaults are alike."""

    text: str
    number: int = field(default_factory=_new_number)


def picture(name):
    """One in four is large enough for a store to keep it apart from its event."""
    return Attachment(
        "image/png", _PNG + "A" * (4096 if crc32(name.encode()) % 4 == 0 else 0), name=name
    )


def _tool(name, returns=str, **options):
    async def function(ctx: ToolContext, ticket: str, amount: int) -> returns:
        drive = current_drive()
        world, rng, witness = drive.world, drive.world.rng, drive.case.witness
        with witness.tool_runs(drive, made, ctx, ticket, amount):
            touch(ctx.state, ticket)
            hangs = "timeout" in options and rng.random() < 0.2
            await asyncio.sleep(2 * _TIMEOUT) if hangs else await world.take_a_while()
        if name == "ask":
            return Question(f"What about {ticket}?")
        if name == "watch":
            signal = rng.choice((None, *SIGNALS))
            return Wait(signal, timeout=rng.choice((None, *TIMEOUTS) if signal else TIMEOUTS))
        luck = rng.random()
        if luck < (0.5 if "retry" in options else 0.08):
            witness.may_fail.add(ticket)
            raise ValueError("Out of stock.")
        if world.faults.reply_is_lost():
            raise rng.choice((OutcomeUnknown, TimeoutError))("No reply.")
        if luck > 0.9:
            ctx.add_artifact("receipt.txt", ticket)
        if returns is Quote:
            return {"text": f"done {ticket}"}
        drive.returned.append(ticket)
        return [f"done {ticket}", picture(ticket)] if name == "photo" else f"done {ticket}"

    made = tool(name=name, in_doubt_on=TimeoutError, **options)(function)
    return made


TOOLS = {
    each.name: each
    for each in (
        _tool("send"),
        _tool("call", timeout=_TIMEOUT),
        _tool("look_up", idempotent=True, timeout=_TIMEOUT),
        _tool("write", sequential=True),
        _tool("ask", str | Question, idempotent=True),
        _tool("watch", Wait),
        _tool("photo", list[str | Attachment]),
        _tool("fetch", retry=RETRY),
        _tool("pay", approval=True),
        _tool("refund", approval=lambda amount: amount >= 100),
        _tool("wire", approval=slow_rule_of("wire"), sequential=True),
        _tool("book", approval=True, idempotent=True),
        _tool("offer", approval=True, approval_timeout=0.7),
        _tool("grant", approval=Approval(count=2), approval_timeout=3),
        _tool("lend", approval=slow_rule_of("lend")),
        _tool("transfer", approval=rule_of("transfer"), approval_fallback=Approval("finance", 2)),
    )
}
QUOTE = _tool("quote", Quote)  # for workflows alone
LOCATE = ToolSpec("locate", "Runs in the browser.", {"type": "object"})  # a client tool
