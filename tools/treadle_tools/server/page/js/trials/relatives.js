// Says what an execution is a fork or a rehearsal of, and lists its own rehearsals.

import { comparisonAddress, executionAddress } from "../app/addresses.js";
import { get, within } from "../app/api.js";
import { fill, h } from "../ui/dom.js";
import { count, when } from "../ui/format.js";
import { exact } from "../ui/text.js";

const comparisonLink = (task, words) => h("a", { href: comparisonAddress(task) }, words);

/** "A fork of X after event 5", with a link to that event. */
export function descent({ task_id, forked_at }, tenant) {
  const href = executionAddress({ task_id, tenant }, { at: forked_at });
  const original = h("a", { href }, h("code", exact(task_id)));
  return forked_at === null
    ? [
        "A rehearsal of ",
        original,
        ". Its calls were given the recorded results, unless they were named as live.",
      ]
    : ["A fork of ", original, ` after event ${count(forked_at)}. It runs real tools.`];
}

function lines({ id, tenant }, { origin, rehearsals, has_more }) {
  const rehearsal = ({ task_id, created_at_ms }) =>
    h(
      "li",
      comparisonLink({ task_id, tenant }, h("code", exact(task_id))),
      " ",
      h("small", when(created_at_ms)),
    );
  const compare = comparisonLink({ task_id: id, tenant }, "Compare the two");
  return [
    origin && h("p", descent(origin, tenant), " ", compare),
    rehearsals.length > 0 && [
      h("b", has_more ? "Its newest rehearsals" : "Its rehearsals"),
      h("ul", rehearsals.map(rehearsal)),
    ],
  ];
}

export function relativesNote(task) {
  const element = h("div.relatives");
  let isLoaded = false;
  return {
    element,
    async update() {
      if (isLoaded) return;
      fill(element, lines(task, await get(within(task)`page/tasks/${task.id}/relatives`)));
      isLoaded = true;
    },
  };
}
