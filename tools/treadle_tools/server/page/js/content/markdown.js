// Builds Markdown from the tree that the server parsed. Only the elements named here can come of
// it: none of them is a control, and none loads anything.

import { h } from "../ui/dom.js";
import { revealed } from "../ui/text.js";
import { outsideLink } from "./links.js";

const INLINE = ["em", "strong", "s", "code", "br", "hr", "thead", "tbody", "tr", "li"];
const BLOCKS = ["p", "ul", "ol", "blockquote"];

function build(node) {
  if (typeof node === "string") return revealed(node);
  const { tag, href, start, align } = node;
  const children = node.children.map(build);
  if (INLINE.includes(tag)) return h(tag, children);
  if (BLOCKS.includes(tag)) return h(tag, { dir: "auto", start }, children);
  // Every heading ranks below the page's own.
  if (/^h[1-6]$/.test(tag)) return h("h3", { dir: "auto", "data-level": tag[1] }, children);
  if (tag === "th" || tag === "td") return h(tag, { "data-align": align }, children);
  if (tag === "table") return h("div.wide", { tabindex: 0 }, h("table", children));
  if (tag === "pre") return h("pre", { tabindex: 0 }, children);
  if (tag === "a") return outsideLink(href, children.length > 0 && children);
  return children;
}

export const markdown = (nodes) => h("div.markdown", nodes.map(build));
