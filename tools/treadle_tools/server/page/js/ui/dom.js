// Builds elements. A string only ever becomes a text node, never markup.

const SLOW_MS = 5000;

/** `h("a.chip", {href}, "text", child)`. Attributes named `on…` are listeners. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

/** Replaces the children. Arrays are flattened; null, false and "" are left out. */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== "") fragment.append(child);
  }
  element.replaceChildren(fragment);
  return element;
}

export function button(spec, label, onclick, attributes = {}) {
  return h(`button${spec}`, { type: "button", onclick, ...attributes }, label);
}

/** Runs `change`, and then returns focus to the control in `element` with the same `data-key`. */
export function keepingFocus(element, change) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  change();
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/**
 * Gives a function that fills `element` with `render(data)`, unless the data is as it was: a
 * refresh must not drop a selection.
 */
export function region(element, render) {
  let shown;
  return (data) => {
    const next = JSON.stringify(data);
    if (next === shown) return;
    shown = next;
    keepingFocus(element, () => fill(element, render(data)));
  };
}

export function panel(title, aside, ...body) {
  return h("section.panel", { "aria-label": title }, h("header", h("h2", title), aside), body);
}

/** The items of a line of facts, without those that are missing. */
export const factItems = (facts) => facts.filter(Boolean).map((fact) => h("span", fact));

export function empty(title, ...words) {
  return h("div.empty", h("h2", title), h("p", words));
}

/** A line that says how an action went. `during(promise)` says that it is under way. */
export function notice() {
  const element = h("p.notice", { role: "status" });
  const say = (words, isError = false) => {
    element.classList.toggle("error", isError);
    fill(element, words);
  };
  async function during(work) {
    say("Sending…");
    const timer = setTimeout(() => say("Still sending. The server is slow to answer…"), SLOW_MS);
    try {
      return await work;
    } finally {
      clearTimeout(timer);
      say(null);
    }
  }
  return { element, say, during };
}
