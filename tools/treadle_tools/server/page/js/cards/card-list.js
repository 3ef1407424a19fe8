// A list of cards that holds still. New ones go at the end, and one that is decided keeps its
// place, so that a click meant for one call can never land on another.

import { post } from "../app/api.js";
import { h } from "../ui/dom.js";
import { callCard } from "./card.js";
import { keyOf } from "./decisions.js";

const AT_FIRST = 5; // more than fit on a screen, so the first need not wait for the rest
const AT_ONCE = 50;

const taskKey = ({ tenant, task_id }) => JSON.stringify([tenant, task_id]);

/** By `taskKey`. A task that is gone or unreadable has none. */
async function briefingsOf(calls) {
  const tasks = new Map(calls.map((call) => [taskKey(call), [call.task_id, call.tenant]]));
  const found = await post("page/briefings", JSON.stringify({ tasks: [...tasks.values()] }));
  return new Map([...tasks.keys()].map((key, index) => [key, found[index]]));
}

/** `options.focusOn` is the id of a call to bring into view, as a link in a notice asks. */
export function cardList(options = {}) {
  const element = h("div.cards");
  const cards = new Map();

  /** A card appears only with its briefing, which would else push the buttons below it down. */
  async function add(calls) {
    for (let most = AT_FIRST; calls.length > 0; most = AT_ONCE) {
      const some = calls.splice(0, most);
      const briefings = await briefingsOf(some);
      if (options.signal?.aborted) return;
      for (const call of some) {
        if (cards.has(keyOf(call))) continue;
        const card = callCard(call, { ...options, briefing: briefings.get(taskKey(call)) });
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
