// What the execution's tools have put in `ctx.state`.

import { h, panel, region } from "./dom.js";
import { exact } from "./text.js";

export function statePanel() {
  const list = h("div.scroll.said", { tabindex: 0 });
  const element = panel("State", null, list);
  const show = region(list, (values) =>
    values.map(({ name, json }) => h("p.result", h("b", exact(name)), " ", exact(json))),
  );
  return {
    element,
    update({ state }) {
      element.hidden = !state.length;
      show(state);
    },
  };
}
