// What the inbox and the executions share: filters, a total, more on request, and keys.

import { getItems } from "../app/api.js";
import { poll } from "../app/poll.js";
import { button, empty, fill, h, region } from "../ui/dom.js";
import { count, plural } from "../ui/format.js";
import { prose } from "../ui/text.js";
import { filterBar } from "./filters.js";

const PAGE = 50;
export const REFRESH_MS = 2000;

/** Moves focus by `step` among `items`: from the one that has it, or else to the first in view. */
function move(items, step) {
  const at = items.findIndex((item) => item.contains(document.activeElement));
  const next =
    at < 0 ? items.find((item) => item.getBoundingClientRect().top >= 0) : items[at + step];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: next.offsetHeight > innerHeight ? "start" : "nearest" });
  return Boolean(next);
}

function listenToKeys(signal, actions) {
  const onKey = (event) => {
    const isTaken = event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
    if (isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  };
  addEventListener("keydown", onKey, { signal });
}

const keyHints = () =>
  h("p.keys", h("kbd", "J"), h("kbd", "K"), " next and previous ", h("kbd", "/"), " search");

/**
 * `newList(signal)` gives the `{element, update}` that shows the items. There is a new one for each
 * set of filters, and `signal` aborts when it is replaced. `selector` finds its items.
 */
export function listing({ url, noun, order, selector, nothing, newList, onPage, ...options }) {
  const filters = filterBar({ ...options, onChange: restart });
  const [total, holder, note] = [h("p.total", { role: "status" }, "Loading…"), h("div"), h("div")];
  const showMore = () => ((wanted += PAGE), refresh());
  const more = button(".more", "Show more", showMore, { hidden: true });
  let [wanted, current, list, refresh] = [PAGE, new AbortController(), null, null];

  const showNote = region(note, ({ isEmpty, isFiltered, refusal }) => {
    const showAll = button(".link", "Clear the filters", filters.clear);
    if (refusal) return empty("These filters cannot be used", prose(refusal), " ", showAll);
    return isEmpty && (isFiltered ? empty(`No ${noun} matches`, showAll) : nothing());
  });

  function restart() {
    current.abort();
    [wanted, current, list] = [PAGE, new AbortController(), null];
    // Until the new items come, nothing among the old ones can be pressed by mistake.
    holder.inert = true;
    refresh();
  }

  async function fetchPage() {
    try {
      return await getItems(url, { ...filters.parameters(), total: true }, wanted);
    } catch (error) {
      if (![404, 422].includes(error.status)) throw error;
      return { items: [], total: 0, hasMore: false, refusal: error.message };
    }
  }

  function showTotal(page) {
    const matching = filters.isEmpty() ? "" : page.total === 1 ? " matches" : " match";
    const words = `${plural(page.total, noun)}${matching}, ${order}`;
    if (total.textContent !== words) total.textContent = words;
    more.textContent = `Show more (${count(Math.max(0, page.total - page.items.length))} left)`;
  }

  async function load() {
    const { signal } = current;
    const page = await fetchPage();
    if (signal.aborted) return REFRESH_MS;
    if (!list) fill(holder, (list = newList(signal)).element);
    holder.inert = false;
    showTotal(page);
    filters.suggest(page.items);
    await list.update(page.items);
    if (signal.aborted) return REFRESH_MS;
    const isEmpty = !holder.querySelector(selector);
    showNote({ isEmpty, isFiltered: !filters.isEmpty(), refusal: page.refusal });
    if (!page.hasMore && document.activeElement === more)
      items().at(-1)?.focus({ preventScroll: true });
    more.hidden = !page.hasMore;
    onPage(page);
    return REFRESH_MS;
  }

  const items = () => [...holder.querySelectorAll(selector)];

  function show(signal) {
    refresh = poll(signal, load);
    queueMicrotask(filters.apply); // for what was typed in the moment before the view was left
    addEventListener("treadle:changed", refresh, { signal });
    listenToKeys(signal, {
      j: () => move(items(), 1) || more.hidden || showMore(),
      k: () => move(items(), -1),
      "/": () => filters.element.querySelector("[type=search]").select(),
    });
  }

  return {
    filters,
    show,
    summary: h("div.summary", total, keyHints()),
    body: [holder, note, more],
  };
}
