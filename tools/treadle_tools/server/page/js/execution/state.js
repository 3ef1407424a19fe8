// What the execution's tools have put in `ctx.state`.

import { jsonTree } from "../content/json-tree.js";
import { h, panel } from "../ui/dom.js";
import { keyed } from "../ui/keyed.js";
import { exact } from "../ui/text.js";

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
