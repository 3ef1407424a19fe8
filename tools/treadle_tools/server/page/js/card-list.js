// A list of cards that holds still. New ones go at the end, and one that is decided keeps its
// place, so that a click meant for one call can never land on another.

import { get, within } from "./api.js";
import { callCard } from "./card.js";
import { keyOf } from "./decisions.js";
import { h } from "./dom.js";

const AT_ONCE = 6; // as many requests as a browser sends to one site

/** Gives a function that asks once for each task. One that is gone or unreadable has none. */
function briefings() {
  const asked = new Map();
  return (call) => {
    const url = within(call)`page/tasks/${call.task_id}/briefing`;
    const lacking = (error) => ([404, 500].includes(error.status) ? null : Promise.reject(error));
    if (!asked.has(url)) asked.set(url, get(url).catch(lacking));
    return asked.get(url);
  };
}

/** `options.focusOn` is the id of a call to bring into view, as a link in a notice asks. */
export function cardList(options = {}) {
  const element = h("div.cards");
  const cards = new Map();

  /** A card appears only with its briefing, which would else push the buttons below it down. */
  async function add(calls) {
    const briefingOf = briefings();
    for (let start = 0; start < calls.length; start += AT_ONCE) {
      const some = calls.slice(start, start + AT_ONCE);
      const found = await Promise.all(some.map(briefingOf));
      if (options.signal?.aborted) return;
      for (const [index, call] of some.entries()) {
        if (cards.has(keyOf(call))) continue;
        const card = callCard(call, { ...options, briefing: found[index] });
        cards.set(keyOf(call), card);
        element.append(card.element);
        if (call.call_id === options.focusOn) card.focus();
      }
    }
  }

  async function update(calls) {
    const waiting = new Map(calls.map((call) => [keyOf(call), call]));
    for (const [key, call] of waiting) cards.get(key)?.update(call);
    const gone = [...cards].filter(([key]) => !waiting.has(key));
    const added = add(calls.filter((call) => !cards.has(keyOf(call))));
    await Promise.all([added, ...gone.map(([, card]) => card.lookAgain())]);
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
