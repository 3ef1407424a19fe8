// A form of a workflow's parameters. Each field gives JSON text, so no number is rounded on its way.

import { failure, newId } from "../app/sending.js";
import { ADVICE, isJson } from "../cards/fields.js";
import { h, notice } from "../ui/dom.js";
import { exact, prose } from "../ui/text.js";

const matching = (pattern, advice) => (text) => {
  if (!pattern.test(text.trim())) throw new Error(advice);
  return text.trim().replace(/^(-?)0+(?=\d)/, "$1");
};
const number = matching(/^-?\d+(\.\d+)?$/, ADVICE.number);

function validJson(text) {
  if (!isJson(text)) throw new Error(ADVICE.json);
  return text;
}

/** A JSON value as a person would say it. */
const inWords = (json) =>
  json.startsWith('"')
    ? JSON.parse(json)
    : ({ true: "Yes", false: "No", null: "None" }[json] ?? json);

/** A text may have lines, but whoever presses Enter in a field of one line means to send it. */
function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

// For each kind of parameter, its control and what turns the control's value into JSON.
const KINDS = {
  text: [() => h("textarea", { rows: 1, dir: "auto", onkeydown: sendOnEnter }), JSON.stringify],
  date: [() => h("input", { type: "date" }), JSON.stringify],
  time: [() => h("input", { type: "time" }), JSON.stringify],
  "date-time": [
    () => h("input", { type: "datetime-local" }),
    (text) => JSON.stringify(new Date(text)),
  ],
  integer: [() => h("input"), matching(/^-?\d+$/, ADVICE.integer)],
  number: [() => h("input"), number],
  decimal: [() => h("input"), (text) => JSON.stringify(number(text))],
  json: [() => h("textarea.mono", { rows: 2, spellcheck: "false" }), validJson],
  choice: [
    ({ choices, default: usual }) =>
      h(
        "select",
        h("option", { value: "" }, usual === null ? "Choose…" : `Default: ${inWords(usual)}`),
        choices.map((json) => h("option", { value: json }, inWords(json))),
      ),
    (json) => json,
  ],
};

function field(parameter) {
  const { name, description, kind, is_required, is_nullable } = parameter;
  const [makeControl, toJson] = KINDS[kind];
  const control = Object.assign(makeControl(parameter), { id: newId() });
  const problem = h("p.problem");
  const help = h("div", { id: newId() }, description && h("p.hint", prose(description)), problem);
  const isNeeded = is_required && !is_nullable;
  control.setAttribute("aria-describedby", help.id);
  control.ariaRequired = isNeeded;
  if (parameter.default !== null)
    control.placeholder = kind === "json" ? parameter.default : inWords(parameter.default);

  function complain(words) {
    problem.textContent = words;
    control.ariaInvalid = words ? "true" : null;
  }

  /** Its member of the JSON object, or "" if it is left to its default or is wrong. */
  function read() {
    const member = (json) => `${JSON.stringify(name)}:${json}`;
    try {
      if (control.validity.badInput) throw new Error("Enter the whole date or time.");
      if (control.value !== "") return member(toJson(control.value));
      if (isNeeded) throw new Error("This is required.");
      return is_required ? member("null") : "";
    } catch (error) {
      complain(error.message);
      return "";
    }
  }

  control.addEventListener("input", () => complain(""));
  const label = h(
    "label",
    { for: control.id },
    h("code", exact(name)),
    !isNeeded && h("small", " optional"),
  );
  const shape =
    kind === "json" &&
    h("details", h("summary", "Its JSON schema"), h("pre", { tabindex: 0 }, parameter.schema));
  return { element: h("div.parameter", label, control, help, shape), read };
}

/** `begin` is given the arguments as JSON text. */
export function workflowForm({ name, parameters }, begin) {
  const status = notice();
  const fields = parameters.map(field);
  let isSending = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    const members = fields.map(({ read }) => read()).filter(Boolean);
    const wrong = form.querySelector("[aria-invalid]");
    if (wrong) return wrong.focus();
    isSending = true;
    try {
      await status.during(begin(`{${members.join(",")}}`));
    } catch (error) {
      status.say(prose(failure(error)), true);
      isSending = false;
    }
  }

  const form = h(
    "form.panel.parameters",
    { onsubmit, novalidate: true, "aria-label": `Arguments of ${name}` },
    fields.length ? fields.map(({ element }) => element) : h("p.muted", "It takes no arguments."),
    h("div.actions", h("button.primary", "Start"), status.element),
  );
  return form;
}
