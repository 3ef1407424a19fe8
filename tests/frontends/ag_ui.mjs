import assert from "node:assert/strict";
import { HttpAgent } from "@ag-ui/client";
import { restart, server } from "./server.mjs";

const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
let agent = new HttpAgent({ url: server.url("/ag-ui"), headers: server.headers });

// The client does not throw on a cut stream, so the last event is checked.
async function run(parameters, last = "RUN_FINISHED") {
  const events = [];
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  assert.equal(events.at(-1).type, last);
  return events.at(-1);
}
function say(content, ...rest) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  return run(...rest);
}
function resume(payload) {
  const [{ id }] = agent.pendingInterrupts;
  return run({ resume: [{ interruptId: id, status: "resolved", payload }] });
}
const answer = () => agent.messages.at(-1).content;

// A reloaded page gets what the client had, but for the ids of the user's messages.
async function reload() {
  const { threadId, headers } = agent;
  const shown = () => agent.messages.map((m) => (m.role === "user" ? m.content : m));
  const before = JSON.parse(JSON.stringify([shown(), agent.pendingInterrupts]));
  const response = await fetch(server.url(`/ag-ui/${threadId}/messages`), { headers });
  const initialMessages = (await response.json()).items;
  agent = new HttpAgent({ url: server.url("/ag-ui"), headers, threadId, initialMessages });
  assert.deepEqual(shown(), before[0]);
  await run();
  assert.deepEqual([shown(), agent.pendingInterrupts], before);
}

// A failed attempt, whose text is taken back.
await say("stumble");
assert.deepEqual(agent.messages.map((m) => m.content), ["stumble", "Heard: stumble"]);

// An approval inside a delegate, edited after a restart.
await say("billing");
assert.equal(agent.pendingInterrupts[0].reason, "tool_call");
assert.ok(agent.pendingInterrupts[0].subagentRunId);
await restart();
await reload();
await resume({ approved: true, editedArgs: { amount: 80 } });
assert.match(answer(), /^Heard: Heard: .*refunded 80$/s);
assert.deepEqual(agent.state, { refunded: 80 });
const calls = agent.messages.flatMap((m) => m.toolCalls ?? []).map((call) => call.function);
assert.deepEqual(calls.map((call) => call.name), ["ask_agent", "refund"]);
assert.equal(calls[1].arguments, '{"amount":80}');

// A run with nothing new changes nothing.
const before = structuredClone(agent.messages);
await run();
assert.deepEqual(agent.messages, before);

await say("refund");
await resume({ approved: false, reason: "Too much." });
assert.match(answer(), /Too much\.$/);

await say("ask");
await reload();
await resume({ answer: "7" });
assert.equal(answer(), "Heard: 7");

const tools = [{ name: "locate", description: "Where the user is.", parameters: { type: "object" } }];
const [toolCallId] = (await say("locate", { tools })).outcome.pendingToolCallIds;
agent.addMessage({ id: "located", role: "tool", toolCallId, content: "Oslo" });
await run({ tools });
assert.equal(answer(), "Heard: Oslo");

await say("think");
assert.deepEqual(agent.messages.slice(-2).map((m) => m.content), ["Hmm.", "Heard: think"]);

assert.equal((await say("wire", {}, "RUN_ERROR")).code, "outcome_unknown");
assert.deepEqual(warnings, []);
process.exit(0);
