// JSON as a tree that folds. A branch is built when it is first opened, so size costs nothing.

import { copyButton } from "./copy.js";
import { button, h } from "./dom.js";
import { count, plural } from "./format.js";
import { oneLine, parseJson } from "./json-parser.js";
import { exact } from "./text.js";

const ROWS_AT_ONCE = 100;
const ROWS_UNFOLDED = 12; // at first, in a whole tree
const SHORT = 72; // characters, of a branch that is as easy to read on one line

const kindOf = (text) => (text.startsWith('"') ? "string" : /^[-\d]/.test(text) ? "number" : "word");
const label = ({ key }) => key && [h("span.key", exact(key)), ": "];

/** What a folded branch says of its content. */
function glimpse(node) {
  const line = oneLine({ ...node, entries: node.entries.slice(0, SHORT / 3) });
  if (line.length <= SHORT && node.entries.length <= SHORT / 3) return { line, isWhole: true };
  return { line: `${line.slice(0, SHORT)}…`, isWhole: false };
}

function rows(entries, from, budget) {
  const upTo = from + ROWS_AT_ONCE;
  const items = entries.slice(from, upTo).map((entry) => h("li", row(entry, budget)));
  if (upTo >= entries.length) return items;
  const showMore = () => {
    const added = rows(entries, upTo, budget);
    more.replaceWith(...added);
    added[0].tabIndex = -1;
    added[0].focus({ preventScroll: true });
  };
  const more = h("li", button(".link", `${count(entries.length - upTo)} more`, showMore));
  return [...items, more];
}

function row(node, budget) {
  const { opener, closer, entries } = node;
  if (!entries?.length) {
    const text = oneLine(node);
    return h("div.leaf", label(node), h("span", { "data-kind": kindOf(text) }, exact(text)));
  }
  const { line, isWhole } = glimpse(node);
  const size = plural(entries.length, opener === "{" ? "key" : "item");
  const summary = h(
    "summary",
    label(node),
    h("span.folded", exact(line)),
    h("span.unfolded", `${opener} ${size} ${closer}`),
  );
  const branch = h("details", summary);
  const build = () => branch.children.length > 1 || branch.append(h("ul", rows(entries, 0, budget)));
  branch.addEventListener("toggle", build);
  if (budget.isEager || (!isWhole && entries.length <= budget.rows)) {
    budget.rows -= entries.length;
    budget.isEager &&= budget.rows > 0;
    branch.open = true;
    build();
  }
  return branch;
}

/**
 * The tree of a JSON text, or null if it is none. With `isCut` the text is only the start of one.
 * With `unfold`, that many rows are shown at first, however short their branches are.
 */
export function jsonTree(text, { isCut = false, unfold } = {}) {
  const root = parseJson(text, isCut);
  if (!root) return null;
  const budget = { rows: unfold ?? ROWS_UNFOLDED, isEager: unfold > 0 };
  const mayCopy = !isCut && root.entries?.length > 0;
  const tree = h("div.json", row(root, budget), mayCopy && copyButton("Copy", () => text));
  budget.isEager = false;
  return tree;
}
