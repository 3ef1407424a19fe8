// A list of cards that holds still. New ones go at the end, and one that is decided keeps its
// place, so that a click meant for one call can never land on another.

import { callCard } from "./card.js";
import { h } from "./dom.js";

const keyOf = (call) =>
  JSON.stringify([call.tenant, call.task_id, call.call_id, call.kind, call.since_ms]);

/** `options.focusOn` is the id of a call to bring into view, as a link in a notice asks. */
export function cardList(options) {
  const element = h("div.cards");
  const cards = new Map();

  async function update(calls) {
    const waiting = new Map(calls.map((call) => [keyOf(call), call]));
    for (const [key, call] of waiting) {
      if (!cards.has(key)) {
        cards.set(key, callCard(call, options));
        element.append(cards.get(key).element);
        if (call.call_id === options?.focusOn) cards.get(key).focus();
      }
      cards.get(key).showApprovers(call);
    }
    const gone = [...cards].filter(([key]) => !waiting.has(key));
    await Promise.all(gone.map(([, card]) => card.lookAgain()));
  }

  function clearSettled() {
    for (const [key, card] of cards) {
      if (!card.isSettled()) continue;
      card.element.remove();
      cards.delete(key);
    }
  }

  const hasSettled = () => [...cards.values()].some((card) => card.isSettled());
  return { element, update, clearSettled, hasSettled };
}
