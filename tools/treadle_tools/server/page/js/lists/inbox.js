// The inbox: every call that waits on a person, oldest first.

import { get } from "../app/api.js";
import { keptView } from "../app/places.js";
import { poll } from "../app/poll.js";
import { cardList } from "../cards/card-list.js";
import { button, empty, h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { REFRESH_MS, listing } from "./listing.js";

export function watchCount(signal, badge) {
  const refresh = poll(signal, async () => {
    const { total } = await get("approvals", { limit: 1, total: true });
    badge.hidden = !total;
    badge.textContent = count(total);
    return 2 * REFRESH_MS;
  });
  addEventListener("treadle:changed", refresh, { signal });
}

const nothing = () =>
  empty(
    "Nothing is waiting",
    "Approvals, questions and calls in doubt appear here as agents raise them.",
  );

export const inboxView = keptView((query) => {
  let cards;
  const clearDecided = () => {
    cards.clearSettled();
    dispatchEvent(new Event("treadle:changed"));
  };
  const clear = button(".clear", "Clear decided", clearDecided, { disabled: true });
  const list = listing({
    route: "#/",
    query,
    url: "page/inbox",
    noun: "call",
    order: "oldest first",
    placeholder: "Search requests and arguments",
    selector: ".card",
    nothing,
    newList: (signal) => (cards = cardList({ withTask: true, signal })),
    onPage: () => (clear.disabled = !cards.hasSettled()),
  });
  const heading = h("header.heading", h("h1", "Inbox"), clear);
  return {
    element: h("div.narrow", heading, list.filters.element, list.summary, list.body),
    show(signal) {
      document.title = "Inbox · Treadle";
      list.show(signal);
    },
  };
});
