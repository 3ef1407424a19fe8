// Warns of tools that were running when their thread was cancelled.

import { h, region } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { exact, prose } from "../ui/text.js";

const SHOWN = 10;
const OUTCOMES = {
  unknown: " was cut off, and its outcome is unknown.",
  returned: " ran to its end after the cancel.",
  failed: " failed after the cancel.",
};

export const cutOffWords = ({ name, outcome }) => [h("code", exact(name)), OUTCOMES[outcome]];

export function cutOffNote() {
  const element = h("div.notes");
  const line = (call) => h("li", prose(call.agent), ": ", cutOffWords(call));
  const show = region(
    element,
    (calls) =>
      calls.length > 0 &&
      h(
        "div.cut-off",
        { role: "alert" },
        h("b", "Cancelled while a tool ran"),
        h("ul", calls.slice(0, SHOWN).map(line)),
        calls.length > SHOWN && h("p", `and ${count(calls.length - SHOWN)} more`),
        h("p", "A cancel undoes nothing. Check the other system before you try this again."),
      ),
  );
  return {
    element,
    update({ cut_off, threads }) {
      const agents = new Map(threads.map(({ id, agent_id }) => [id, agent_id]));
      show(cut_off.map((call) => ({ ...call, agent: agents.get(call.thread_id) })));
    },
  };
}
