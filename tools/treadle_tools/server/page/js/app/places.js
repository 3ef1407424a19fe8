// Lets Back and Forward return to a view as it was left: the same elements, scrolled as far, with
// focus where it was.

const MOST_KEPT = 10;
const kept = new Map(); // by the id that an entry of the tab's history holds
const places = new WeakMap(); // by a view's element

history.scrollRestoration = "manual";

/**
 * Makes a view whose elements outlast a visit. `make(query)` gives `{element, show(signal)}`, and
 * `show` is called for each visit. A link to the view makes it anew.
 */
export const keptView = (make) => (signal, query) => {
  const id = history.state?.view ?? `${Date.now()}-${Math.random()}`;
  history.replaceState({ view: id }, "");
  const view = kept.get(id) ?? make(query);
  kept.delete(id);
  kept.set(id, view);
  if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
  view.show(signal);
  return view.element;
};

export const forgetViews = () => kept.clear();

export function leave(element) {
  if (element) places.set(element, { top: scrollY, focused: document.activeElement });
}

export function arrive(element, fallback) {
  const { top = 0, focused } = places.get(element) ?? {};
  const first = element.contains(focused ?? null) ? focused : element.querySelector("[data-first]");
  (first ?? fallback).focus({ preventScroll: true });
  scrollTo(0, top);
}
