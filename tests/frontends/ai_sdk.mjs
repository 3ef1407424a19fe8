import assert from "node:assert/strict";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApprovals,
  lastAssistantMessageIsCompleteWithToolCalls as hasOutputs,
  validateUIMessages,
} from "ai";
import { restart, server } from "./server.mjs";

class State {
  status = "ready";
  messages = [];
  pushMessage = (message) => void this.messages.push(structuredClone(message));
  popMessage = () => void this.messages.pop();
  replaceMessage = (index, message) => void (this.messages[index] = structuredClone(message));
  snapshot = (thing) => structuredClone(thing);
}

class Chat extends AbstractChat {}

let finished = () => {};
let requests = 0;
const browserCalls = [];
const open = () =>
  new Chat({
    id: "chat/1",
    state: new State(),
    transport: new DefaultChatTransport({
      api: "/ai-sdk",
      headers: server.headers,
      body: { tools: { locate: { description: "Where the user is." } } },
      fetch: (path, init) => (requests++, fetch(server.url(path), init)),
    }),
    sendAutomaticallyWhen: (chat) => hasApprovals(chat) || hasOutputs(chat),
    onToolCall: ({ toolCall }) => void browserCalls.push(toolCall),
    onFinish: () => finished(),
  });
let chat = open();

const parts = (type) => chat.lastMessage.parts.filter((part) => part.type === type);
const answer = () => parts("text").map((part) => part.text).join("");
const approval = () => parts("dynamic-tool").find((p) => p.state === "approval-requested").approval;

// The client must send by itself, and only once.
async function sendsAfter(action) {
  const before = requests;
  await new Promise((resolve) => ((finished = resolve), action()));
  await new Promise((resolve) => setTimeout(resolve, 20));
  assert.deepEqual([chat.error, chat.status, requests], [undefined, "ready", before + 1]);
}
const say = (text) => sendsAfter(() => chat.sendMessage({ text }));

async function reload() {
  const response = await fetch(server.url("/ai-sdk/chat%2F1/messages"), { headers: server.headers });
  const messages = await validateUIMessages({ messages: (await response.json()).items });
  chat = open();
  chat.messages = messages;
}
const plain = (value) => JSON.parse(JSON.stringify(value));
const outline = () => chat.messages.map((m) => (m.role === "user" ? m.parts[0].text : m.id));

await say("stumble");
assert.match(answer(), /Heard: stumble$/);

// An approval inside a delegate, edited after a restart, in a tab that was opened anew.
await say("billing");
const asked = chat.lastMessage;
const before = outline();
await restart();
await reload();
assert.deepEqual([outline(), chat.lastMessage], [before, plain(asked)]);
chat = open();
await sendsAfter(() => chat.resumeStream());
assert.deepEqual(chat.messages, [asked]);
const { id } = approval();
const body = { editedArgs: { [id]: { amount: 80 } } };
await sendsAfter(() => chat.addToolApprovalResponse({ id, approved: true, options: { body } }));
assert.match(answer(), /^Heard: Heard: .*refunded 80$/s);
assert.deepEqual(
  parts("dynamic-tool").map((part) => [part.toolName, part.input, part.state]),
  [
    ["ask_agent", { agent: "billing", task: "refund" }, "output-available"],
    ["refund", { amount: 80 }, "output-available"],
  ],
);
assert.deepEqual(parts("data-state")[0].data, { refunded: 80 });
assert.equal(parts("data-delegate")[0].data.status, "completed");

// Reconnecting to a reply that has ended adds nothing.
const text = answer();
await sendsAfter(() => chat.resumeStream());
assert.deepEqual([chat.messages.length, answer()], [1, text]);

// A message steers, and the approval is then asked in the new reply.
await say("refund");
await say("hurry up");
await reload();
await sendsAfter(() => chat.resumeStream());
await reload();
await sendsAfter(() => chat.addToolApprovalResponse({ ...approval(), approved: false }));
assert.equal(parts("dynamic-tool")[0].state, "output-denied");
assert.match(answer(), /rejected.* \| hurry up$/);
assert.deepEqual(browserCalls, []);

for (const [word, tool, output] of [["ask", "treadle.question", "7"], ["locate", "locate", "Oslo"]]) {
  await say(word);
  const [{ toolName, toolCallId }, ...others] = browserCalls.splice(0);
  assert.deepEqual([toolName, others], [tool, []]);
  await sendsAfter(() => chat.addToolOutput({ tool, toolCallId, output }));
  assert.equal(answer(), `Heard: ${output}`);
}

await say("think");
assert.equal(parts("reasoning")[0].text, "Hmm.");

// A reloaded chat has every turn, and neither reconnecting nor regenerating adds one.
const whole = outline();
await reload();
await sendsAfter(() => chat.resumeStream());
await sendsAfter(() => chat.regenerate());
assert.deepEqual([outline(), answer()], [whole, "Heard: think"]);

await chat.sendMessage({ text: "wire" });
assert.match(chat.error.message, /^outcome_unknown: /);
process.exit(0);
