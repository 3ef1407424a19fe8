// What a card says of its call: who wants what, for which request, and under which policy.

import { executionAddress } from "../app/addresses.js";
import { button, fill, h } from "../ui/dom.js";
import { plural, when } from "../ui/format.js";
import { exact, prose } from "../ui/text.js";
import { argumentList } from "./arguments.js";
import { terms } from "./policy.js";

export const KINDS = { approval: "Approval", doubt: "In doubt", question: "Question" };
const SHOWN_AT_FIRST = { characters: 400, lines: 5 };

function startOf(text) {
  const { characters, lines } = SHOWN_AT_FIRST;
  return text.slice(0, characters).split("\n").slice(0, lines).join("\n").toWellFormed();
}

/** Words of somebody else's, of which a long run can be opened in place. */
function unfolding(text, noun) {
  const [start, words] = [startOf(text), h("span")];
  if (start.length === text.length) return prose(text);
  const toggle = button(".link", "", () => show(toggle.ariaExpanded === "false"));
  function show(isWhole) {
    fill(words, prose(isWhole ? text : `${start.trimEnd()}…`));
    toggle.ariaExpanded = String(isWhole);
    toggle.textContent = isWhole ? "Show less" : `Show the whole ${noun}`;
  }
  show(false);
  return [words, " ", toggle];
}

function request({ text, by, files }, label, aside) {
  return h(
    "div",
    h("div.origin", h("span", label, by && [" from ", prose(by)]), aside),
    h("p", text ? unfolding(text, "request") : "(no text)"),
    files.length > 0 &&
      h("p.hint", `With ${plural(files.length, "file")}: `, prose(files.join(", "))),
  );
}

function source(call, briefing) {
  const href = executionAddress(call);
  const requests = briefing?.requests ?? [{ text: call.task_input, files: [] }];
  const link = h("a", { href }, "Execution ", exact(call.task_id));
  const where = h("span.for", link, call.tenant && [", of tenant ", exact(call.tenant)]);
  const [first, ...later] = requests;
  return h(
    "blockquote.asked",
    request(first, "Request", where),
    later.map((each) => request(each, "Then")),
  );
}

function header(call) {
  const action =
    call.kind === "question"
      ? " asks"
      : [call.kind === "doubt" ? " called " : " wants to call ", h("code", exact(call.name))];
  const deadline =
    call.deadline_ms != null && h("span.deadline", when(call.deadline_ms, "deadline"));
  return h(
    "header",
    h("span.kind", KINDS[call.kind]),
    h("h2", h("b", prose(call.agent_id)), action),
    h("span.times", deadline, when(call.since_ms)),
  );
}

/** The call's arguments, each with its meaning. Only an approval brings those with it. */
export function explained(call, briefing) {
  const tool = briefing?.tools.find((t) => t.agent_id === call.agent_id && t.name === call.name);
  const meanings = new Map(Object.entries(tool?.meanings ?? {}));
  const explain = (each) => ({ ...each, description: each.description ?? meanings.get(each.name) });
  return { ...call, description: tool?.description, arguments: call.arguments.map(explain) };
}

/** A card with nothing to press, as a replay shows it. */
export function cardFace(call, { withTask, briefing } = {}) {
  const { kind, description } = call;
  return h(
    "article.card",
    { "data-kind": kind, "aria-label": `${KINDS[kind]}: ${call.name}`, tabindex: -1 },
    header(call),
    kind !== "question" && description && h("p.purpose", unfolding(description, "description")),
    withTask && source(call, briefing),
    call.detail && h("p.detail", prose(call.detail)),
    kind !== "question" && argumentList(call.arguments),
    terms(call) && h("p.terms", prose(terms(call))),
    kind === "doubt" &&
      h(
        "p.hint",
        "It may or may not have taken effect. Look it up by its idempotency key: ",
        h("code", exact(call.idempotency_key)),
      ),
  );
}
