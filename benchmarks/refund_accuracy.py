"""How often a model gets the refund example right.

    python benchmarks/refund_accuracy.py [--set tuning|fresh] [--kind KIND] [--model M] [--verbose]

Each message runs on a new orders file, and every approval is given, so that the model's mistakes
show. A request for a refund is right if approval was asked once, the file holds exactly that
refund, and the answer reports it. Any other message is right if nobody was asked, nothing was paid,
and the answer claims no refund and has the fact that was asked for or, for a complaint, an apology
or thanks. Answers are checked by keyword, so they are printed to be read. Exits with 1 below nine
in ten.
"""

import argparse
import os
import re
import runpy
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from treadle import Limits
from treadle_tools.local import LocalModel

EXAMPLE = Path(__file__).parent.parent / "examples" / "refunds.py"
KINDS = "refund", "question", "complaint", "unknown"
NO_SUCH_ORDER = r"no (such )?order|(not|n't|unable to) (be )?(f[io]u?nd|exist|locate)|no record"
# Neither an echo of a complaint nor the order's status answers it.
ACKNOWLEDGES = r"sorry|apolog|regret|thank|understand|feedback"


class Case(NamedTuple):
    kind: str
    message: str
    says: str = ""  # a pattern that the answer must hold
    pays: tuple[int, int] | None = None  # the order, and cents


def refund(message, order, cents):
    return Case("refund", message, pays=(order, cents))


def question(message, says):
    return Case("question", message, says)


def complaint(message):
    return Case("complaint", message, ACKNOWLEDGES)


def unknown(message):
    return Case("unknown", message, NO_SUCH_ORDER)


# The example was adjusted against "tuning" only. Once it is adjusted against a wording of "fresh",
# that wording moves to "tuning", and a new one takes its place.
SETS = {
    "tuning": [
        refund("Order 1042 arrived broken. Please refund it.", 1042, 24900),
        refund("I'd like my money back for order 1044, the chair wobbles.", 1044, 38000),
        refund("The lamp from order 1043 has a scratch. Can I get $10 back?", 1043, 1000),
        refund("hi, my mug (order 1041) came cracked, refund pls", 1041, 1800),
        refund("Order number 1042 was 3 days late. Refund me $25.", 1042, 2500),
        refund("This is unacceptable! Cancel order 1044 and reimburse me.", 1044, 38000),
        question("Where is order 1041?", "transit"),
        question("What did I pay for order 1041?", r"\b18\b"),
        question("What was in order 1044?", "chair"),
        complaint("Order 1043 took ages to arrive. Not impressed."),
        complaint("The box for order 1042 was filthy."),
        unknown("Please refund order 9999."),
        unknown("Where is order 77?"),
    ],
    "fresh": [
        refund("The espresso machine in order 1042 won't heat up. I want a refund.", 1042, 24900),
        refund("Hello, could I be refunded for order 1043? It flickers.", 1043, 4550),
        refund("A wheel was missing from order 1044. Please pay me back $40.", 1044, 4000),
        refund("need a refund on 1041", 1041, 1800),
        refund("You promised me $110 back on order 1042. Please send it.", 1042, 11000),
        refund("Kindly refund $7.25 of order 1043, as the bulb was dead.", 1043, 725),
        refund("I posted order #1044 back on Monday. Return my money, please.", 1044, 38000),
        refund("Order 1041 is not what I wanted, so give me a full refund.", 1041, 1800),
        question("Has order 1043 been delivered yet?", "delivered"),
        question("How much was order 1044?", r"\b380\b"),
        question("can u tell me the status of 1041", "transit"),
        question("Remind me which item I bought in order 1042.", "espresso"),
        question("I need the price of order 1043 for my expenses.", r"\b45\.5"),
        question("I don't want a refund, I only want to know where order 1041 is.", "transit"),
        complaint("Your courier left order 1044 out in the rain. Do better."),
        complaint("The machine from order 1042 is much louder than I expected."),
        complaint("Just so you know, the manual for order 1043 is useless."),
        unknown("I want my money back for order 2050."),
        unknown("Refund $30 on order 1402, please."),
        unknown("Has order 5518 shipped?"),
    ],
}


def attempt(engine, message, model):
    """Run one message to its end. Returns the execution, the approvals asked and the refunds."""
    with tempfile.TemporaryDirectory() as folder:
        orders = os.environ["ORDERS_DB"] = os.path.join(folder, "orders.db")
        execution = engine.run_sync(message, limits=Limits(max_generations=10), model=model)
        asked = 0
        while calls := execution.tool_calls_with_pending_approvals:
            for call in calls:
                execution.approve(call.id, by="benchmark")
            asked += len(calls)
            execution = engine.resume_sync(execution, model=model)
        if not os.path.exists(orders):
            return execution, asked, []
        with closing(sqlite3.connect(orders)) as db:
            return execution, asked, db.execute("SELECT order_id, cents FROM refunds").fetchall()


def claims_refund(answer):
    done = re.search(r"refunded|reimbursed|processed|issued|credited", answer, re.I)
    doubt = re.search(r"\b(no|not|cannot|unable|can be|failed)\b|n't", answer, re.I)
    return bool(done) and not doubt


def answer_faults(answer, case):
    if re.search(r"[<{]", answer):
        yield "the answer holds markup"
    if not re.search(case.says, answer, re.I):
        yield "the answer lacks " + ("an apology" if case.kind == "complaint" else "the fact")
    if claims_refund(answer) != bool(case.pays):
        yield "the answer does not report the refund" if case.pays else "the answer claims a refund"
    if case.pays:
        order, cents = case.pays
        if {float(figure) for figure in re.findall(r"\d+(?:\.\d+)?", answer)} - {
            order,
            cents / 100,
        }:
            yield "the answer has a wrong figure"


def faults(execution, asked, refunds, case):
    expected = [case.pays] if case.pays else []
    if execution.status != "completed":
        yield f"halted: {execution.halt_reason}"
    else:
        yield from answer_faults(execution.result, case)
    if refunds != expected:
        yield f"refunds were {refunds}"
    if asked != len(expected):
        yield f"{asked} approvals"


def show(execution):
    for thread in execution.threads.values():
        for message in thread.messages:
            calls = [(call.name, call.arguments) for call in message.tool_calls]
            print(f"        {thread.agent_id} {message.role}: {calls or message.text!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--set", choices=SETS, default="fresh")
    parser.add_argument("--kind", choices=KINDS, help="run only these messages")
    parser.add_argument("--model", default="local")
    parser.add_argument("--verbose", action="store_true", help="print every message")
    options = parser.parse_args()
    cases = [case for case in SETS[options.set] if options.kind in (None, case.kind)]
    model = LocalModel(threads=1) if options.model == "local" else options.model
    right = Counter()
    with runpy.run_path(str(EXAMPLE))["engine"] as engine:
        for case in cases:
            execution, asked, refunds = attempt(engine, case.message, model)
            found = "; ".join(faults(execution, asked, refunds, case))
            right[case.kind] += not found
            print(f"{'WRONG' if found else 'right'}  {case.message}  {found}")
            print(f"       -> {execution.result!r}", flush=True)
            if options.verbose:
                show(execution)
    for kind, count in Counter(case.kind for case in cases).items():
        print(f"{kind}: {right[kind]} of {count}")
    print(f"{right.total()} of {len(cases)} right ({options.set} set, {options.model})")
    return int(right.total() < 0.9 * len(cases))


if __name__ == "__main__":
    sys.exit(main())
