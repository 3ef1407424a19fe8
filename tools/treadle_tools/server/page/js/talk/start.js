// Choosing an agent, and handing it a first message or a workflow its arguments.

import { executionAddress, talkAddress } from "../app/addresses.js";
import { empty, fill, h } from "../ui/dom.js";
import { prose } from "../ui/text.js";
import { composer } from "./composer.js";
import { kept, outbox, submitTask } from "./outbox.js";
import { workflowForm } from "./workflow-form.js";

function agentChoice(agents, chosen, choose) {
  const option = (agent) => {
    const onchange = () => choose(agent);
    return h(
      "label.agent",
      h("input", { type: "radio", name: "agent", checked: agent === chosen, onchange }),
      h("span", h("b", prose(agent.name)), agent.parameters && h("span.pill", "Workflow")),
      agent.description && h("small", prose(agent.description)),
    );
  };
  return h("fieldset.agents", { "aria-label": "Agent" }, agents.map(option));
}

export function start(signal, { tenant }, agents, obstacle) {
  const about = "Give an agent a task, hold a conversation, or start a workflow.";
  const heading = h("header.heading", h("div", h("h1", "Talk"), h("p.muted", about)));
  if (obstacle) return h("div.start", heading, empty(...obstacle));

  const last = kept("agent");
  const sendOnce = outbox("start", tenant);
  let agent = agents.find(({ name }) => name === last.get()) ?? agents[0];

  async function begin(input, likeness, fields, isTask) {
    const record = await sendOnce([agent.name, likeness], {}, ({ id }) =>
      submitTask({ session: `talk-${id}`, tenant }, id, input, { agent_id: agent.name, ...fields }),
    );
    if (signal.aborted) return;
    location.hash = isTask
      ? executionAddress(record)
      : talkAddress({ session: record.context_id, tenant: record.tenant });
  }

  const writing = composer({
    draft: kept("draft", tenant),
    others: h(
      "button",
      { value: "task", title: "Start it, and open its timeline" },
      "Run as a task",
    ),
    send: ({ text, attachments }, likeness, action) =>
      begin(
        JSON.stringify(text),
        likeness,
        { attachments, history: "conversation" },
        action === "task",
      ),
  });
  const forms = new Map();
  const slot = h("div");

  function choose(chosen) {
    agent = chosen;
    last.set(agent.name);
    writing.field.placeholder = `Write to ${agent.name}`;
    if (agent.parameters && !forms.has(agent))
      forms.set(
        agent,
        workflowForm(agent, (json) => begin(json, json)),
      );
    fill(slot, forms.get(agent) ?? writing.element);
  }

  choose(agent);
  return h("div.start", heading, agentChoice(agents, agent, choose), slot);
}
