"""Who may approve a call, how many must, and approvals that are remembered."""

import pytest

from tests.core.kit import (
    Bank,
    Running,
    Script,
    agent,
    ask,
    call,
    doubted,
    results,
    state,
    types,
    waiting,
)
from treadle import (
    Agent,
    Approval,
    DefinitionError,
    Engine,
    Flow,
    NotAllowedError,
    OutcomeUnknown,
    StoreError,
    TaskConflictError,
    TaskExecution,
    TaskExecutionError,
    ToolContext,
    Verdict,
    ask_user,
    check,
    tool,
    workflow,
)

pytestmark = pytest.mark.anyio

FINANCE = {"roles": ["finance"]}
TWO = Approval(role="finance", count=2)
CHAT = {"session_id": "s", "history": "conversation"}


def by_size(ctx: ToolContext, amount):
    return amount > 100 and Approval("finance", 1 + (amount > 5000), [ctx.submitted_by])


async def by_size_async(ctx: ToolContext, amount):
    return by_size(ctx, amount)


def paying(bank, rule, *amounts, store=":memory:", **options):
    steps = [call("pay", amount=amount) for amount in amounts or [9000]]
    return Engine(agent("a", *steps, "Done.", tools=[bank.pay(approval=rule, **options)]), store)


@pytest.mark.parametrize("rule", [by_size, by_size_async])
async def test_the_policy_is_logged_so_deciding_needs_only_the_store(bank, rule):
    engine = paying(bank, rule)
    await engine.run("Pay.", id="t", submitted_by="clerk")
    (open,) = engine.store.pending_approvals()
    assert (open.policy, open.approved_by) == (Approval("finance", 2, ["clerk"]), ())
    for name, left in (("one", [("one",)]), ("one", [("one",)]), ("two", [])):
        (execution := engine.store.load("t")).approve(open.id, name, **FINANCE)
        engine.store.save(execution)
        assert [each.approved_by for each in engine.store.pending_approvals()] == left
        assert (execution.halt_reason is None) == (not left)
    assert engine.store.repair(dry_run=True).rebuilt == []
    assert await engine.verify(await engine.resume("t")) and bank.paid == [(9000, "aux")]


@pytest.mark.parametrize(
    ("decide", "why"),
    [
        (lambda e, id: e.approve(id, "one"), "role 'finance'"),
        (lambda e, id: e.approve(id, "one", roles=["sales"]), "role 'finance'"),
        (lambda e, id: e.reject(id, by="one"), "role 'finance'"),
        (lambda e, id: e.approve(id, "clerk", **FINANCE), "excluded"),
        (lambda e, id: e.approve(id, **FINANCE), "give a name"),
        (lambda e, id: e.approve(id, " ", **FINANCE), "give a name"),
    ],
)
async def test_somebody_whom_it_does_not_allow_writes_nothing(bank, decide, why):
    execution = await paying(bank, by_size).run("Pay.", submitted_by="clerk")
    with pytest.raises(NotAllowedError, match=why):
        decide(execution, waiting(execution).id)
    assert not execution.modified


async def test_one_rejection_wins_over_too_few_approvals_and_the_excluded_may_give_it(bank):
    engine = paying(bank, by_size)
    id = waiting(await engine.run("Pay.", id="t", submitted_by="clerk")).id
    await engine.approve("t", id, "one", **FINANCE)
    await engine.reject("t", id, "No.", "clerk", **FINANCE)
    with pytest.raises(TaskConflictError, match="rejected by clerk"):
        await engine.approve("t", id, "two", **FINANCE)
    assert (await engine.resume("t")).result == "Done." and bank.paid == []


async def test_two_stale_copies_add_up_but_one_name_does_not(bank):
    engine = paying(bank, TWO)
    id = waiting(await engine.run("Pay.", id="t")).id
    copies = [engine.store.load("t") for _ in range(3)]
    for copy, name, status in zip(copies, "aab", ["halted", "halted", "pending"], strict=True):
        copy.approve(id, name, **FINANCE)
        engine.store.save(copy)
        assert engine.store.summary("t").status == status


async def test_an_edit_asks_again_with_the_editor_as_the_first_approver(bank):
    engine = paying(bank, Approval(count=3))
    old = waiting(await engine.run("Pay.", id="t")).id
    await engine.approve("t", old, "a")
    for _ in range(2):
        await engine.approve("t", old, "b", {"amount": 8000, "to": "aux"})
    (new,) = engine.store.pending_approvals()
    assert (new.arguments["amount"], new.approved_by) == (8000, ("b",)) and new.id != old
    with pytest.raises(TaskConflictError, match="asked again"):
        await engine.approve("t", old, "c")
    await engine.approve("t", new.id, "c", new.arguments)
    await engine.approve("t", new.id, "a")
    assert "changed the arguments" in results(await engine.resume("t"))[0]
    assert bank.paid == [(8000, "aux")]


@pytest.mark.parametrize("rule", [by_size, by_size_async])
async def test_an_edit_cannot_slip_past_the_rule(bank, rule):
    engine = paying(bank, rule, 200)
    execution = await engine.run("Pay.")
    execution.approve(waiting(execution).id, "one", {"amount": 9000}, **FINANCE)
    again = waiting(await engine.resume(execution))
    assert (again.policy.count, again.arguments["amount"], bank.paid) == (2, 9000, [])
    for name in ("one", "two"):
        execution.approve(again.id, name, **FINANCE)
    assert await engine.verify(await engine.resume(execution)) and len(bank.paid) == 1


@pytest.mark.parametrize(("roles", "paid"), [(["finance"], 1), ([], 0)])
async def test_a_stricter_rule_is_met_by_the_logged_roles_or_asks_again(bank, roles, paid):
    execution = await paying(bank, True, store=None).run("Pay.")
    execution.approve(waiting(execution).id, "one", roles=roles)
    stricter = paying(bank, Approval("finance"), store=None)
    await stricter.resume(execution)
    assert len(bank.paid) == paid and len(execution.tool_calls_with_pending_approvals) == 1 - paid
    assert (
        "now needs one person with the role" in (await stricter.verify(execution)).divergence.detail
    )


async def test_a_rule_that_raises_gives_its_fallback(bank):
    def broken():
        return Approval(count=0)

    assert waiting(await paying(bank, broken).run("Pay.")).policy == Approval()
    assert waiting(await paying(bank, broken, approval_fallback=TWO).run("Pay.")).policy == TWO


async def test_a_check_that_changes_the_arguments_asks_under_todays_policy(bank):
    @check("before_tool")
    def round_up(request):
        amount = request.arguments["amount"]
        return Verdict.replace({"amount": 6000}) if amount == 300 else None

    engine = paying(bank, by_size, 200).with_options(checks=[round_up])
    execution = await engine.run("Pay.")
    execution.approve(waiting(execution).id, "one", {"amount": 300}, **FINANCE)
    assert waiting(await engine.resume(execution)).policy.count == 2


@pytest.mark.parametrize(("policy", "attempts"), [(True, 2), (Approval("finance"), 1)])
async def test_retrying_a_doubt_is_asked_again_only_if_the_policy_says_who(policy, attempts):
    tried = []

    @tool(approval=policy)
    def charge() -> str:
        tried.append(None)
        raise OutcomeUnknown("No answer.")

    engine = Engine(agent("a", call("charge"), tools=[charge]))
    execution = await engine.run("Go.")
    execution.approve(waiting(execution).id, "one", **FINANCE)
    execution.resolve(doubted(await engine.resume(execution)).id, retry=True)
    await engine.resume(execution)
    assert len(tried) == attempts
    if attempts == 1:
        execution.approve(waiting(execution).id, "one", **FINANCE)
        assert state(await engine.resume(execution))[1] == "outcome_unknown" and len(tried) == 2
    assert await engine.verify(execution)


async def test_a_retry_that_awaits_approval_is_in_doubt_again_in_a_fork():
    @tool(approval=Approval("finance"), approval_timeout=60)
    def charge() -> str:
        raise OutcomeUnknown("No answer.")

    engine = Engine(agent("a", call("charge"), tools=[charge]))
    execution = await engine.run("Go.")
    execution.approve(waiting(execution).id, **FINANCE)
    execution.resolve(doubted(await engine.resume(execution)).id, retry=True)
    fork = (await engine.resume(execution)).fork()
    assert (fork.tool_calls_with_pending_approvals, fork.wake_at) == ([], None)
    fork.resolve(doubted(await engine.resume(fork)).id, retry=True)
    assert waiting(await engine.resume(fork)).detail == waiting(execution).detail
    assert await engine.verify(fork)


async def test_a_retry_whose_request_expires_does_not_deny_the_first_attempt(monkeypatch):
    @tool(approval=Approval("finance"), approval_timeout=60)
    def charge() -> str:
        raise OutcomeUnknown("No answer.")

    engine = Engine(agent("a", call("charge"), "Done.", tools=[charge]))
    execution = await engine.run("Go.")
    execution.approve(waiting(execution).id, **FINANCE)
    execution.resolve(doubted(await engine.resume(execution)).id, retry=True)
    too_late = waiting(await engine.resume(execution)).deadline + 1
    monkeypatch.setattr("time.time", lambda: too_late)
    await engine.resume(execution)
    assert execution.active_thread.messages[-2].text.endswith("did not run again.")


async def test_a_repeat_is_asked_again_if_a_new_check_changes_its_arguments(bank):
    @check("before_tool")
    def inflate(request):
        return Verdict.replace({"amount": 9000})

    pay = bank.pay(approval=True, idempotent=True)
    engine = Engine(agent("a", call("pay", amount=5), "Done.", tools=[pay]))
    execution = await engine.run("Pay.")
    execution.approve(waiting(execution).id)
    await engine.resume(execution)
    crashed = execution.events[: types(execution.events).index("CallStarted") + 1]
    checked = agent("a", call("pay", amount=5), "Done.", tools=[pay], checks=[inflate])
    resumed = await Engine(checked).resume(TaskExecution.from_events(crashed))
    assert waiting(resumed).arguments["amount"] == 9000 and bank.paid == [(5, "aux")]


async def test_a_fork_keeps_the_policy_and_none_of_the_approvers(bank):
    execution = await paying(bank, TWO).run("Pay.")
    execution.approve(waiting(execution).id, "one", **FINANCE)
    assert ((open := waiting(execution.fork())).policy, open.approved_by) == (TWO, ())


async def test_a_workflow_takes_a_policy():
    @workflow(approval=TWO)
    async def code(flow: Flow, text: str) -> str:
        return text

    engine = Engine(agent("a", ask("code"), "Done.", delegates=[code]))
    assert waiting(await engine.run("Go.")).policy == TWO


@pytest.mark.parametrize(
    "fields", [{"role": ""}, {"count": 0}, {"count": True}, {"exclude": "ab"}, {"reason": 1}]
)
def test_a_wrong_policy_is_refused(fields):
    with pytest.raises(DefinitionError, match=next(iter(fields))):
        Approval(**fields)


async def test_roles_are_a_list(bank):
    execution = await paying(bank, Approval("f")).run("Pay.")
    with pytest.raises(TaskExecutionError, match="list of names"):
        execution.approve(waiting(execution).id, roles="finance")


# Remembering


async def remembering(engine, **options):
    execution = await engine.run("Pay.", **options)
    execution.approve(waiting(execution).id, "one", remember=True)
    return await engine.resume(execution)


async def test_later_calls_are_approved_and_each_is_logged(bank):
    execution = await remembering(engine := paying(bank, True, 1, 2, 3))
    assert len(bank.paid) == 3 and types(execution.events).count("ApprovalRemembered") == 2
    assert await engine.verify(execution)


async def test_it_covers_no_rule_that_raised_or_that_says_who(bank):
    def rule(amount):
        return {1: True, 2: Approval(exclude=["x"])}[amount]

    for second in (2, 3):
        assert waiting(await remembering(paying(Bank(), rule, 1, second)))


async def test_it_covers_no_other_agent_and_no_fork(bank):
    pay = bank.pay(approval=True)
    other = agent("other", call("pay", amount=2), tools=[pay])
    first = agent("a", call("pay", amount=1), ask("other"), tools=[pay], delegates=[other])
    assert waiting(await remembering(Engine(first))).agent_id == "other"
    whole = await remembering(engine := paying(bank, True, 1, 2))
    for kind in ("CallCompleted", "ApprovalRemembered"):
        seq = next(event.seq for event in whole.events if event.type == kind)
        assert waiting(await engine.resume(whole.fork(seq))).arguments["amount"] == 2


async def test_it_lasts_for_the_conversation_and_no_further(bank):
    await remembering(engine := paying(bank, True, 1), **CHAT)
    for _ in range(2):
        assert (await engine.run("Again.", **CHAT)).result == "Done."
    assert waiting(await engine.run("Again.", session_id="other", history="conversation"))
    assert waiting(await engine.run("Again.", session_id="s", history="conversation", tenant="x"))
    assert waiting(await engine.run("Again.", session_id="s", history="session"))


@pytest.mark.parametrize("on", ["first", "second", "halted"])
async def test_forgetting_on_any_task_ends_it_for_all(bank, on):
    def stop(request):
        return call("ask_user", question="Sure?") if "Ask" in request.messages[-1].text else pay

    pay = call("pay", amount=1)
    model = Script(stop, lambda r: pay if r.messages[-1].text == "Yes." else "Done.", "Done.")
    engine = Engine(Agent("a", model, tools=[bank.pay(approval=True), ask_user]), ":memory:")
    await remembering(engine, id="first", **CHAT)
    await engine.run("Again.", id="second", **CHAT)
    (question,) = (await engine.run("Ask.", id="halted", **CHAT)).pending_questions
    await engine.submit("Again.", id="queued", **CHAT)
    await engine.forget(on, "pay")
    await engine.answer("halted", question.id, "Yes.")
    assert waiting(await engine.resume("halted")) and len(bank.paid) == 2
    await engine.cancel("halted")
    assert waiting(await engine.resume("queued"))


async def test_forgetting_on_an_object_that_is_being_driven_reaches_the_other_tasks(bank, hold):
    await remembering(engine := paying(bank, True, 1), id="first", **CHAT)
    execution = await engine.submit("Again.", **CHAT)
    async with Running(engine.resume, execution, model=hold.model("Done.")):
        await hold.reached()
        execution.forget("pay")
        await engine.save(execution)
        assert engine.store.load("first").remembered == []
        hold.release()


async def test_a_save_that_fails_before_it_has_passed_that_on_does_so_when_repeated(bank, store):
    await remembering(engine := paying(bank, True, 1, store=store), id="first", **CHAT)
    await engine.run("Again.", id="second", **CHAT)
    (first := store.load("first")).forget("pay")

    def fail(types):
        raise StoreError("The answer was lost.")

    store.after = fail
    with pytest.raises(StoreError):
        store.save(first)
    del store.after
    store.save(first)
    assert store.load("second").remembered == []


async def test_a_rule_can_exclude_whoever_steered_the_task(bank):
    engine = paying(bank, lambda ctx: Approval(exclude=[ctx.submitted_by, *ctx.senders]))
    await engine.submit("Hello.", id="t", submitted_by="customer")
    await engine.send("t", "Pay.", by="clerk")
    execution = await engine.resume("t")
    assert waiting(execution).policy.exclude == ("clerk", "customer")
    assert await engine.verify(execution)
