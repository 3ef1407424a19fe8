// Shows a text in the form that suits it.

import { h } from "../ui/dom.js";
import { prose } from "../ui/text.js";
import { jsonTree } from "./json-tree.js";
import { markdown } from "./markdown.js";

/**
 * A JSON object or array becomes a tree. Anything else is Markdown if the server has parsed it as
 * that, and is otherwise shown as it is. `options` are those of `jsonTree`.
 */
export function richText({ text, markdown: nodes, is_cut }, options) {
  const tree = /^\s*[[{]/.test(text) && jsonTree(text, { isCut: is_cut, ...options });
  return tree || (nodes ? markdown(nodes) : h("p.literal", { dir: "auto" }, prose(text)));
}
