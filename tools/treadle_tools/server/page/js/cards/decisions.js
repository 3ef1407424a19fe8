// The buttons and forms of a card. Each ends in `decide(verb, json)`.

import { button, fill, h } from "../ui/dom.js";
import { exact, prose } from "../ui/text.js";
import { argumentField, resultField, textField } from "./fields.js";
import { isRestricted, rights } from "./policy.js";

// What is typed and not yet sent, by card, so that it outlasts the view. It is never stored.
const drafts = new Map();
addEventListener("treadle:signed-out", () => drafts.clear());

export const keyOf = (call) =>
  JSON.stringify([call.tenant, call.task_id, call.call_id, call.kind, call.since_ms]);
/** Each change makes a new one, so a card can tell that another has changed it. */
export const draftOf = (call) => drafts.get(keyOf(call));
export const dropDraft = (call) => drafts.delete(keyOf(call));

const withText = (verb, key, field, submit) => ({
  fields: [field],
  submit,
  decision: () => [verb, `{"${key}":${field.json()}}`],
});

// By the label of the button that opens it: a form's fields, its own button, and its decision.
const FORMS = {
  Edit(call) {
    const fields = call.arguments.map(argumentField);
    const pair = ({ name }, index) => `${JSON.stringify(name)}:${fields[index].json()}`;
    const decision = () => ["approve", `{"arguments":{${call.arguments.map(pair).join(",")}}}`];
    const words =
      call.policy.count > 1 && h("p.hint", "An edit asks again, with you as its first approver.");
    return { words, fields, submit: h("button.primary", "Approve with these"), decision };
  },
  Reject() {
    const reason = textField("reason", "Reason, which the agent is told (optional)");
    return withText("reject", "reason", reason, h("button.danger", "Reject the call"));
  },
  "Always allow": (call) => ({
    words: h(
      "p",
      ["This approves the call, and every later call of ", h("code", exact(call.name)), " by "],
      [prose(call.agent_id), " in this conversation, whatever its arguments. "],
      "Calls that already wait, and those that a policy restricts, are still asked.",
    ),
    submit: h("button.primary", "Approve and remember"),
    decision: () => ["approve", '{"remember":true}'],
  }),
  "It went through": () =>
    withText("resolve", "result", resultField(), h("button.primary", "Record the result")),
  "It failed"() {
    const error = textField("error", "What went wrong", "Say what went wrong.");
    return withText("resolve", "error", error, h("button.primary", "Record the failure"));
  },
  "Run again": () => ({
    words: h("p.warning", "If the first attempt did take effect, it may now happen twice."),
    submit: h("button.danger", "Run the call again"),
    decision: () => ["resolve", '{"retry":true}'],
  }),
  Answer() {
    const text = textField("text", "Your answer", "Enter an answer.");
    return withText("answer", "text", text, h("button.primary", "Answer"));
  },
};

function keepDraft(element, call, label) {
  const inputs = [...element.elements].filter((each) => each.name);
  const property = (input) => (input.type === "checkbox" ? "checked" : "value");
  const values = draftOf(call)?.values ?? new Map();
  for (const input of inputs)
    if (values.has(input.name)) input[property(input)] = values.get(input.name);
  element.addEventListener("input", ({ target }) => {
    values.set(target.name, target[property(target)]);
    drafts.set(keyOf(call), { open: label, values });
  });
}

function form(label, call, decide, back) {
  const { words, fields = [], submit, decision } = FORMS[label](call);
  const onsubmit = (event) => {
    event.preventDefault();
    const [wrong] = fields.filter((field) => !field.check());
    if (wrong) wrong.input.focus();
    else decide(...decision());
  };
  const onkeydown = (event) => {
    if (event.key === "Escape") back ? back() : element.closest(".card").focus();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  };
  const element = h(
    "form",
    { onsubmit, onkeydown },
    words,
    fields.map((field) => field.element),
    h("div.actions", submit, back && button(".quiet", "Back", back)),
  );
  keepDraft(element, call, label);
  return element;
}

function offered(call, may) {
  if (call.kind === "doubt") return may.settle ? ["It went through", "It failed", "Run again"] : [];
  return [
    may.edit && call.arguments.length > 0 && "Edit",
    may.reject && "Reject",
    may.settle && !isRestricted(call.policy) && "Always allow",
  ].filter(Boolean);
}

/** Only those that whoever is signed in may use, and a line on why the others are missing. */
export function controls(call, decide) {
  const may = rights(call);
  if (call.kind === "question" && may.settle) return form("Answer", call, decide);
  const element = h("div");
  const openers = new Map(offered(call, may).map((label) => [label, opener(label)]));
  const approve =
    call.kind === "approval" &&
    may.settle &&
    button(".primary", "Approve", () => decide("approve", "{}"));
  const why = may.whyNot && h("p.hint.why-not", prose(may.whyNot));
  const actions = h("div.actions", approve, [...openers.values()], why);

  function open(label) {
    const back = () => {
      const draft = draftOf(call);
      if (draft) draft.open = null;
      fill(element, actions);
      openers.get(label).focus();
    };
    return fill(element, form(label, call, decide, back));
  }

  function opener(label) {
    const onclick = () => open(label).querySelector("textarea, select, button.quiet").focus();
    return button(label === "Always allow" ? ".quiet.apart" : "", label, onclick);
  }

  const left = draftOf(call)?.open;
  return openers.has(left) ? open(left) : fill(element, actions);
}
