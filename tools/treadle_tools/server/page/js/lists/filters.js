// The search box and filters above a list. Their values live in the address.

import { principal, withQuery } from "../app/api.js";
import { KINDS } from "../cards/card-face.js";
import { button, fill, h } from "../ui/dom.js";
import { HALTS } from "../ui/task-states.js";
import { prose } from "../ui/text.js";

const TYPING_MS = 250;
const REASONS = { ...HALTS, waiting: "Waiting for a signal or a time" };

/** The start of a day where the user is, or of one `later`. */
function midnight(day, later = 0) {
  const date = new Date(`${day}T00:00`);
  return Math.max(0, date.setDate(date.getDate() + later)) || null;
}

// By the name in the address. `asked` gives the API's parameters, where those are not the same.
const FILTERS = {
  agent: { label: "Agent", asked: (agent_id) => ({ agent_id }) },
  tool: { label: "Tool that has waited" },
  kind: { label: "Kind of call", options: KINDS },
  halt: { label: "Halt", options: REASONS, asked: (halt_reason) => ({ halt_reason }) },
  from: { label: "From", type: "date", asked: (day) => ({ since_ms: midnight(day) }) },
  to: { label: "To", type: "date", asked: (day) => ({ until_ms: midnight(day, 1) }) },
  session: { label: "Session", asked: (session_id) => ({ session_id }) },
  tenant: { label: "Tenant" },
};
// By a filter's name, the field of a listed item that has a value for it.
const SUGGESTED = { agent: "agent_id", tool: "name", tenant: "tenant" };

function control(name, { options, type }) {
  if (!options) {
    const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
    return h("input", { name, type, list: name in SUGGESTED && `seen-${name}`, ...plain });
  }
  const choices = [["", "Any"], ...Object.entries(options)];
  return h(
    "select",
    { name },
    choices.map(([value, label]) => h("option", { value }, label)),
  );
}

/**
 * `route` is the view's address, `query` what that holds now, and `own` are names in it that the
 * view has controls of its own for. `onChange` is called once the address has followed a change.
 */
export function filterBar({ route, query, placeholder, own = [], onChange }) {
  const names = Object.keys(FILTERS).filter((name) => name !== "tenant" || !principal().tenant);
  const inputs = new Map([
    ["q", h("input", { type: "search", maxlength: 500, placeholder, "aria-label": "Search" })],
    ["mine", h("input", { type: "checkbox", value: "true" })],
    ...names.map((name) => [name, control(name, FILTERS[name])]),
    ...own.map((name) => [name, h("input")]),
  ]);
  const datalist = (name) => [name, h("datalist", { id: `seen-${name}` })];
  const seen = new Map(Object.keys(SUGGESTED).map(datalist));
  const chips = h("div.chips");
  let values = {};
  let timer;

  function write(name, value) {
    const input = inputs.get(name);
    if (input.type === "checkbox") input.checked = value === "true";
    else input.value = value ?? "";
  }

  /** The controls have dropped whatever an address held that they do not offer. */
  function read() {
    const typed = (input) =>
      input.type === "checkbox" && !input.checked ? "" : input.value.trim();
    const pairs = [...inputs].map(([name, input]) => [name, typed(input)]);
    values = Object.fromEntries(pairs.filter(([, value]) => value));
    fill(chips, names.filter((name) => values[name]).map(chip));
  }

  function chip(name) {
    const { label, options } = FILTERS[name];
    const words = options?.[values[name]] ?? values[name];
    const remove = () => (set({ [name]: null }), toggle.focus());
    const about = { "aria-label": `Remove the filter ${label}: ${words}` };
    return button(".chip", [`${label}: `, h("b", prose(words))], remove, about);
  }

  function apply() {
    clearTimeout(timer);
    const before = JSON.stringify(values);
    if (element.isConnected) read();
    if (JSON.stringify(values) === before) return;
    history.replaceState(history.state, "", withQuery(route, values));
    onChange();
  }

  function set(changes) {
    for (const [name, value] of Object.entries(changes)) write(name, value);
    apply();
  }

  /** Offers the names that the list has shown, since a filter takes only a whole one. */
  function suggest(items) {
    for (const [name, list] of seen) {
      const known = new Set([...list.options].map((option) => option.value));
      for (const value of new Set(items.map((item) => item[SUGGESTED[name]])))
        if (value && !known.has(value)) list.append(h("option", { value }));
    }
  }

  const labelled = (name) => h("label.field", h("span", FILTERS[name].label), inputs.get(name));
  const more = h("div.more-filters.panel", { hidden: true }, names.map(labelled));
  const toggle = button(".disclosure", "Filters", () => {
    more.hidden = !more.hidden;
    toggle.ariaExpanded = String(!more.hidden);
  });
  toggle.ariaExpanded = "false";
  const oninput = ({ target }) => {
    clearTimeout(timer);
    if (target.matches("select, [type=checkbox]")) apply();
    else timer = setTimeout(apply, TYPING_MS);
  };
  const element = h(
    "search.filter-bar",
    { oninput, onkeydown: (event) => event.key === "Enter" && apply() },
    h("div.bar", inputs.get("q"), h("label.check", inputs.get("mine"), "Mine to decide"), toggle),
    [more, chips, ...seen.values()],
  );
  for (const name of inputs.keys()) write(name, query.get(name));
  read();

  const asked = ([name, value]) => FILTERS[name]?.asked?.(value) ?? { [name]: value };
  return {
    element,
    set,
    apply,
    suggest,
    values: () => values,
    parameters: () => Object.assign({}, ...Object.entries(values).map(asked)),
    isEmpty: () => Object.keys(values).length === 0,
    clear: () => set(Object.fromEntries([...inputs.keys()].map((name) => [name, null]))),
  };
}
