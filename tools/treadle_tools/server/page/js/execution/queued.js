// Says why a task may stay submitted, which would else look as if the page had stuck.

import { h } from "../ui/dom.js";

const PATIENCE_MS = 5000;

export function queuedNote() {
  const element = h(
    "p.hint.queued",
    { hidden: true },
    "Nothing has taken this up yet. It may be waiting its turn. If not, start what runs this ",
    ["store's tasks: ", h("code", "treadle serve app.py"), " or, on PostgreSQL, "],
    [h("code", "treadle worker app.py"), "."],
  );
  let timer = null;
  return {
    element,
    update({ task }, isLive) {
      if (isLive && task.state === "submitted") {
        timer ??= setTimeout(() => (element.hidden = false), PATIENCE_MS);
      } else {
        clearTimeout(timer);
        [timer, element.hidden] = [null, true];
      }
    },
  };
}
