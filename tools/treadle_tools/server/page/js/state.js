// What the execution's tools have put in `ctx.state`.

import { h, panel } from "./dom.js";
import { jsonTree } from "./json-tree.js";
import { keyed } from "./keyed.js";
import { exact } from "./text.js";

function value({ name, json }) {
  const isCut = json.endsWith("…"); // which no JSON does
  const tree = jsonTree(isCut ? json.slice(0, -1) : json, { isCut });
  return h("div.result", h("b", exact(name)), " ", tree ?? exact(json));
}

export function statePanel() {
  const list = h("div.scroll.said", { tabindex: 0 });
  const element = panel("State", null, list);
  const show = keyed(list, ({ name }) => name, value);
  return {
    element,
    update({ state }) {
      element.hidden = !state.length;
      show(state);
    },
  };
}
