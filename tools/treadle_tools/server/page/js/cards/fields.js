// The fields of a card's forms. Of a field, `json()` is its value as JSON text, and `check()` gives
// whether it can be sent, and says in plain words why not.

import { h } from "../ui/dom.js";
import { escapeUnseen, exact, hasUnseen, prose } from "../ui/text.js";
import { isString, textOf } from "./arguments.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
const CLOCK = /^([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?$/i;
export const ADVICE = {
  number: "Enter a number such as 80.50.",
  integer: "Enter a whole number such as 80.",
  json: 'Enter JSON, such as 12, true, "text" or {"key": "value"}.',
};
let made = 0;

export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** A browser takes 30 February for 2 March, so the date must also come back as it went in. */
const isDate = (text) =>
  /^\d{4}-\d\d-\d\d$/.test(text) && Boolean(new Date(text).toJSON()?.startsWith(text));
const isMoment = (text) =>
  isDate(text.slice(0, 10)) && /[T ]/i.test(text[10]) && CLOCK.test(text.slice(11));

const number = { fits: (text) => NUMBER.test(text), advice: ADVICE.number };
const KINDS = {
  text: { fits: () => true, isQuoted: true },
  json: { fits: isJson, advice: ADVICE.json },
  number,
  decimal: { ...number, isQuoted: true },
  integer: {
    fits: (text) => NUMBER.test(text) && !text.includes("."),
    advice: ADVICE.integer,
  },
  date: { fits: isDate, advice: "Enter a date such as 2026-12-31.", isQuoted: true },
  "date-time": {
    fits: isMoment,
    advice: "Enter a date and time such as 2026-12-31T14:30.",
    isQuoted: true,
  },
  time: { fits: (text) => CLOCK.test(text), advice: "Enter a time such as 14:30.", isQuoted: true },
};
const BOUNDS = {
  minimum: (text, n) => Number(text) < n && `Enter ${n} or more.`,
  maximum: (text, n) => Number(text) > n && `Enter ${n} or less.`,
  exclusiveMinimum: (text, n) => Number(text) <= n && `Enter more than ${n}.`,
  exclusiveMaximum: (text, n) => Number(text) >= n && `Enter less than ${n}.`,
  minLength: (text, n) => [...text].length < n && `Enter ${n} or more characters.`,
  maxLength: (text, n) => [...text].length > n && `Enter ${n} or fewer characters.`,
};

/** Once `check` has shown a problem, the field says so until it is mended, and no longer. */
function field(label, input, json, problem = () => null) {
  const note = h("p.warning", { id: `problem-${++made}`, hidden: true });
  input.setAttribute("aria-describedby", note.id);
  function check() {
    const words = problem();
    note.textContent = words || "";
    note.hidden = !words;
    input.ariaInvalid = String(Boolean(words));
    return !words;
  }
  const recheck = () => note.hidden || check();
  const element = h("div", h("label.field", h("span", label), input), note);
  input.addEventListener("input", recheck);
  return { element, input, json, check, recheck };
}

/** Free text, without the spaces and line breaks around it. `missing` is said if it is empty. */
export function textField(name, label, missing) {
  const input = h("textarea", { name, rows: 2, "aria-required": missing && "true" });
  const json = () => JSON.stringify(input.value.trim() || null);
  return field(label, input, json, () => !input.value.trim() && missing);
}

/** Text stays text unless the person says otherwise: `12E45` is a reference, not a number. */
export function resultField() {
  const input = h("textarea.mono", { name: "result", rows: 2, spellcheck: "false" });
  const asJson = h("input", { name: "as-json", type: "checkbox" });
  const json = () => (asJson.checked ? input.value : JSON.stringify(input.value.trim()));
  const problem = () =>
    input.value.trim() ? asJson.checked && !isJson(input.value) && ADVICE.json : "Enter the result.";
  const result = field("Its result, which the agent is given", input, json, problem);
  asJson.addEventListener("input", result.recheck);
  result.element.append(h("label.check", asJson, "It is JSON, not text"));
  return result;
}

function choiceField(label, { name, json, choices }) {
  const option = (value) => h("option", { value, selected: value === json }, escapeUnseen(value));
  const input = h(
    "select.mono",
    { name: `argument:${name}` },
    [...new Set([...choices, json])].map(option),
  );
  return field(label, input, () => input.value);
}

/** On a value of one line, Enter moves on, as it does in any form. Shift+Enter breaks the line. */
function moveOnAtEnter(event) {
  const isPlain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing);
  if (event.key !== "Enter" || !isPlain || event.target.value.includes("\n")) return;
  event.preventDefault();
  const controls = [...event.target.form.elements];
  controls[controls.indexOf(event.target) + 1].focus();
}

export function argumentField(argument) {
  const { name, json, description, choices } = argument;
  const { is_optional, bounds } = argument.field;
  const isEscaped = isString(json) && hasUnseen(textOf(json));
  const kind = isEscaped ? "json" : argument.field.kind;
  const mayBeEmpty = is_optional && (kind !== "text" || json === "null");
  const hints = [description, kind === "json" && "JSON", mayBeEmpty && "may be empty"];
  const hint = (choices ? [description] : hints).filter(Boolean).join(" · ");
  const label = [h("code", exact(name)), " ", h("small", prose(hint))];
  if (choices) return choiceField(label, argument);

  const first = kind === "json" ? escapeUnseen(json) : json === "null" ? "" : textOf(json);
  const rows = Math.min(10, Math.max(first.split("\n").length, Math.ceil(first.length / 70)));
  const attributes = { rows, spellcheck: "false", autocapitalize: "off", onkeydown: moveOnAtEnter };
  const input = h("textarea.mono", { name: `argument:${name}`, ...attributes }, first);
  const { fits, advice, isQuoted } = KINDS[kind];

  /** A line break at the end cannot be seen, and comes with any cell that is pasted. */
  function typed() {
    if (kind !== "text") return input.value.trim();
    return first.endsWith("\n") ? input.value : input.value.replace(/\n+$/, "");
  }
  const isAsGiven = () => (kind === "text" ? typed() : input.value) === first;
  const isNone = () => mayBeEmpty && !typed();

  function problem() {
    if (isAsGiven() || isNone()) return null;
    if (!fits(typed())) return advice;
    const limits = kind === "json" ? [] : Object.entries(bounds);
    return limits.map(([rule, limit]) => BOUNDS[rule](typed(), limit)).find(Boolean);
  }
  function asJson() {
    if (isAsGiven()) return json;
    return isNone() ? "null" : isQuoted ? JSON.stringify(typed()) : typed();
  }
  return field(label, input, asJson, problem);
}
