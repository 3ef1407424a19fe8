// A list whose items outlive a refresh, and with them a selection, a fold or a click under way.

import { keepingFocus } from "./dom.js";

/** Makes `nodes` the children of `element`, and leaves alone those that are in their place. */
export function arrange(element, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
  let following = element.firstChild;
  for (const node of nodes) {
    if (node === following) following = node.nextSibling;
    else element.insertBefore(node, following);
  }
}

/**
 * Gives a function that shows `render(item)` for each item in `element`. An item whose key and data
 * are as they were keeps its node, which is never moved.
 */
export function keyed(element, keyOf, render) {
  let shown = new Map();
  return (items) => {
    const next = new Map();
    for (const item of items) {
      const [key, data] = [keyOf(item), JSON.stringify(item)];
      const old = shown.get(key);
      next.set(key, old?.data === data ? old : { data, node: render(item) });
    }
    const nodes = [...next.values()].map(({ node }) => node);
    keepingFocus(element, () => arrange(element, nodes));
    shown = next;
  };
}
