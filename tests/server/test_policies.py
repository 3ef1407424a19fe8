"""Policies, permissions and tenants hold on every protocol that can decide."""

import json
import re

import pytest

from treadle_tools.server import CallPolicy, DialError, TaskDefinition

pytestmark = pytest.mark.anyio


def items_in(response):
    return [json.loads(data) for data in re.findall(r"^data: ({.*)", response.text, re.M)]


class Protocol:
    """Speaks as anybody of the one conversation, whose ids are the same in every tenant."""

    def __init__(self, office):
        self.office = office

    async def waiting(self):
        (call,) = (await self.office.dialer("clerk").approvals()).items
        return call


class Http(Protocol):
    async def say(self, who, text):
        await self.office.settled(who, TaskDefinition(text, text, "s", history="conversation"))
        return await self.office.call(who, "GET", f"/tasks/{text}")

    async def approve(self, who, call, arguments=None, remember=False):
        path = f"/tasks/{call.task_id}/calls/{call.call_id}/approve"
        body = {"arguments": arguments, "remember": remember}
        answer = await self.office.call(who, "POST", path, body)
        if answer.is_success:
            await self.office.dialer(who).wait(call.task_id)
        return answer

    def approvers_in(self, answer):
        return answer.json()["waiting"][0]["approved_by"]


class A2a(Protocol):
    async def send(self, who, *parts, **fields):
        message = {"messageId": "1", "role": "ROLE_USER", "parts": parts, **fields}
        return await self.office.call(who, "POST", "/a2a/message:send", {"message": message})

    async def say(self, who, text):
        return await self.send(who, {"text": text}, contextId="s")

    async def approve(self, who, call, **fields):
        decision = {"decision": "approve", "call_id": call.call_id, **fields}
        return await self.send(who, {"data": decision}, taskId=call.task_id)

    def approvers_in(self, answer):
        *_, words, data = answer.json()["task"]["status"]["message"]["parts"]
        assert "still waits" in words["text"]
        return data["data"]["waiting"][0]["approved_by"]


class AgUi(Protocol):
    async def run(self, who, **fields):
        body = {"threadId": "s", "runId": "r", "messages": self.messages, **fields}
        return await self.office.call(who, "POST", "/ag-ui", body)

    async def say(self, who, text, **fields):
        self.messages = [{"id": text, "role": "user", "content": text}]
        return await self.run(who, **fields)

    async def approve(self, who, call, arguments=None, remember=False):
        payload = {"approved": True, "editedArgs": arguments, "remember": remember}
        entry = {"interruptId": call.call_id, "status": "resolved", "payload": payload}
        return await self.run(who, resume=[entry], messages=[])

    def approvers_in(self, answer):
        (interrupt,) = items_in(answer)[-1]["outcome"]["interrupts"]
        assert "still waits" in interrupt["message"]
        return interrupt["metadata"]["approvedBy"]


class AiSdk(Protocol):
    async def post(self, who, message, **fields):
        body = {"id": "s", "messages": [message], **fields}
        return await self.office.call(who, "POST", "/ai-sdk", body)

    async def say(self, who, text):
        parts = [{"type": "text", "text": text}]
        return await self.post(who, {"id": text, "role": "user", "parts": parts})

    async def approve(self, who, call, arguments=None, remember=False):
        id = call.call_id
        part = {"type": "tool-x", "state": "approval-responded"}
        part["approval"] = {"id": id, "approved": True}
        fields = {"editedArgs": arguments and {id: arguments}, "remember": [id] * remember}
        return await self.post(who, {"id": "a", "role": "assistant", "parts": [part]}, **fields)

    def approvers_in(self, answer):
        items = {item["type"]: item for item in items_in(answer)}
        assert "tool-approval-request" in items
        return items["data-approval"]["data"]["approvedBy"]


@pytest.fixture(params=[Http, A2a, AgUi, AiSdk])
def protocol(request, office):
    return request.param(office)


async def test_a_payment_needs_two_of_the_right_people(protocol, paid):
    await protocol.say("clerk", "pay")
    call = await protocol.waiting()
    assert call.policy == CallPolicy("finance", 2, ["clerk"], "It is a lot.")
    for who, words in (("clerk", "excluded"), ("intern", "role"), ("no-decide", "permission")):
        refused = await protocol.approve(who, call)
        assert refused.status_code == 403 and words in refused.text
    for who in ("rival", "operator"):  # to a front end, that is a chat with no task
        assert (await protocol.approve(who, call)).status_code in (404, 409)
    for _ in range(2):
        assert protocol.approvers_in(await protocol.approve("controller", call)) == ["controller"]

    edited = await protocol.approve("treasurer", call, arguments={"amount": 6000})
    assert (protocol.approvers_in(edited), paid) == (["treasurer"], [])
    assert (await protocol.approve("no-submit", await protocol.waiting())).is_success
    assert paid == [("north", 6000)]


async def test_tenants_that_say_the_same_have_their_own_conversations(protocol, bank):
    for who in ("clerk", "rival", "operator"):
        await protocol.say(who, f"from-{who}")
    for who in ("clerk", "rival", "operator"):
        assert set(re.findall(r"from-(\w+)", (await protocol.say(who, "hello")).text)) == {who}
    assert len(bank.store.list().items) == 6


async def test_an_approval_is_remembered_until_it_is_forgotten(protocol, office, bank):
    await protocol.say("clerk", "note")
    call = await protocol.waiting()
    await protocol.approve("intern", call, remember=True)
    (standing,) = (await bank.load(call.task_id, tenant="north")).remembered
    assert (standing.tool, standing.by) == ("note", "intern")
    final = await office.dialer("clerk").get(call.task_id)
    assert await office.dialer("clerk").forget(call.task_id, "note") == final
    again = TaskDefinition("note", session_id="s", history="conversation")
    assert (await office.settled("clerk", again)).halt_reason == "approval_required"


async def test_a_body_cannot_name_an_approver_or_a_role(office):
    (call,) = (await office.settled("clerk", TaskDefinition("pay", "t"))).waiting
    for claim in ({"by": "treasurer"}, {"roles": ["finance"]}):
        path = f"/tasks/t/calls/{call.call_id}/approve"
        assert (await office.call("controller", "POST", path, claim)).status_code == 422
        assert (await A2a(office).approve("controller", call, **claim)).status_code == 400
    with pytest.raises(DialError, match=r"403.*needs the role 'finance'"):
        await office.dialer("intern").reject("t", call.call_id)
    assert (await office.dialer("clerk").get("t")).waiting == [call]


@pytest.mark.parametrize("speaker", [A2a, AgUi, AiSdk])
async def test_a_message_needs_submit_whether_it_begins_or_steers(speaker, office):
    protocol = speaker(office)
    assert (await protocol.say("no-submit", "hello")).status_code == 403
    await protocol.say("clerk", "pay")
    assert (await protocol.say("no-submit", "stop")).status_code == 403
    (task,) = (await office.dialer("clerk").list()).items
    assert (await office.dialer("clerk").get(task.task_id)).unread == 0


@pytest.mark.parametrize("who", ["no-decide", "intern"])
async def test_who_may_not_decide_an_interrupt_can_dismiss_it_and_talk_on(who, office):
    chat = AgUi(office)
    await chat.say(who, "pay")
    call = await chat.waiting()
    resume = [{"interruptId": call.call_id, "status": "cancelled"}]
    answer = await chat.say(who, "Any news?", resume=resume)
    assert [each["id"] for each in items_in(answer)[-1]["outcome"]["interrupts"]] == [call.call_id]
    assert (await office.dialer(who).get(call.task_id)).unread == 1


@pytest.mark.parametrize("speaker", [AgUi, AiSdk])
async def test_the_next_reply_begins_with_what_others_decided_meanwhile(speaker, office, paid):
    chat = speaker(office)
    await chat.say("no-decide", "pay")
    call = await chat.waiting()
    for who in ("controller", "treasurer"):
        await Http(office).approve(who, call)

    async def told(id, *, knows_result):
        if speaker is AgUi:
            shown = {"id": call.call_id, "function": {"arguments": json.dumps(call.arguments)}}
            result = {"id": "r", "role": "tool", "toolCallId": call.call_id}
            messages = [{"id": "a", "role": "assistant", "toolCalls": [shown]}]
            messages += [*[result] * knows_result, {"id": id, "role": "user", "content": id}]
            chat.messages = messages
            items = items_in(await chat.run("no-decide"))
        else:
            part = {"type": "dynamic-tool", "toolCallId": call.call_id, "providerExecuted": True}
            part["state"] = "output-available" if knows_result else "approval-requested"
            messages = [{"id": "a", "role": "assistant", "parts": [part]}]
            messages += [{"id": id, "role": "user", "parts": [{"type": "text", "text": id}]}]
            items = items_in(await chat.post("no-decide", None, messages=messages))
        assert items[-1]["type"] in ("RUN_FINISHED", "finish")
        results = [each.get("output") or each.get("content") for each in items]
        pieces = (each for each in items if each["type"] in ("TEXT_MESSAGE_CONTENT", "text-delta"))
        return list(filter(None, results)), "".join(each["delta"] for each in pieces)

    first, second = "pay |  | paid", "pay |  | paid | pay |  | paid | hello"
    assert await told("hello", knows_result=False) == (["paid"], first + second)
    assert await told("hello", knows_result=True) == ([], second)
    assert (await told("bye", knows_result=False))[0] == []
    assert paid == [("north", 9000)]


async def test_a_browsers_result_needs_submit_and_not_manage(office):
    chat = AgUi(office)
    asked = await chat.say("clerk", "locate", tools=[{"name": "locate"}])
    (id,) = items_in(asked)[-1]["outcome"]["pendingToolCallIds"]
    chat.messages.append({"id": "r", "role": "tool", "toolCallId": id, "content": "Oslo"})
    assert (await chat.run("no-submit")).status_code == 403
    assert "Oslo" in (await chat.run("no-manage")).text


async def test_each_decision_in_an_a2a_message_needs_its_own_permission(office):
    (call,) = (await office.settled("clerk", TaskDefinition("pay", "t"))).waiting
    approval = {"decision": "approve", "call_id": call.call_id}
    for needed, second in (
        ("submit", {"decision": "answer", "call_id": "c", "text": "Yes."}),
        ("manage", {"decision": "resolve", "call_id": "c", "retry": True}),
        ("manage", {"decision": "signal", "name": "n"}),
        ("manage", {"decision": "limits", "max_cost": 5}),
        ("manage", {"decision": "resume"}),
        ("decide", {"decision": "reject", "call_id": call.call_id}),
        ("decide", {"decision": "forget", "tool": "note"}),
    ):
        parts = [
            {"data": each} for each in ([second] if needed == "decide" else [approval, second])
        ]
        refused = await A2a(office).send(f"no-{needed}", *parts, taskId="t")
        assert refused.status_code == 403 and needed in refused.text
    assert (await office.dialer("clerk").get("t")).waiting == [call]
    unread = await A2a(office).approve("no-read", call)
    assert unread.is_success and "9000" not in unread.text


async def test_every_a2a_method_is_guarded(office):
    from a2a.server.request_handlers.request_handler import RequestHandler

    def rpc(who, method, params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return office.call(who, "POST", "/a2a/", body)

    message = {"messageId": "1", "role": "ROLE_USER", "taskId": "t", "parts": [{"text": "Hi."}]}
    methods = {
        "GetTask": ("read", {"id": "t"}),
        "SubscribeToTask": ("read", {"id": "t"}),
        "SendStreamingMessage": ("read", {"message": message}),
        "SendMessage": ("submit", {"message": message}),
        "CancelTask": ("submit", {"id": "t"}),
        "ListTasks": ("read", {}),
    }
    served = [m for m in RequestHandler.__abstractmethods__ if not re.search("push|extended", m)]
    assert len(served) == len(methods)
    before = [(await rpc("rival", name, params)).text for name, (_, params) in methods.items()]
    await office.settled("clerk", TaskDefinition("pay", "t"))
    for (name, (needed, params)), unknown in zip(methods.items(), before, strict=True):
        assert (await rpc("stranger", name, params)).status_code == 401
        assert (await rpc(f"no-{needed}", name, params)).status_code == 403
        assert (await rpc("rival", name, params)).text == unknown
        assert "-32001" in (await rpc("rival", name, {**params, "tenant": "north"})).text
    for who, path, status in (
        ("operator", "/a2a/tasks/t", 404),
        ("operator", "/a2a/north/tasks/t", 200),
        ("operator", "/a2a/tasks/t?tenant=north", 200),
        ("rival", "/a2a/north/tasks/t", 404),
    ):
        assert (await office.call(who, "GET", path)).status_code == status
    assert len((await rpc("operator", "ListTasks", {})).json()["result"]["tasks"]) == 1
