// JSON as a tree that folds. A branch is built when it is first opened, so size costs nothing.

import { copyButton } from "../ui/copy.js";
import { button, h } from "../ui/dom.js";
import { count, plural } from "../ui/format.js";
import { exact } from "../ui/text.js";
import { oneLine, parseJson } from "./json-parser.js";

const ROWS_AT_ONCE = 100;
const ROWS_UNFOLDED = 12; // at first, in a whole tree
const MOST_UNFOLDINGS = 20; // for one search
const SHORT = 72; // characters, of a branch that is as easy to read on one line

// By a folded branch, or a button for more rows: the entries that it hides, and how to show them.
const folds = new WeakMap();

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
  const open = () => {
    const added = rows(entries, upTo, budget);
    more.replaceWith(...added);
    return added[0];
  };
  const showMore = () => Object.assign(open(), { tabIndex: -1 }).focus({ preventScroll: true });
  const more = h("li", button(".link", `${count(entries.length - upTo)} more`, showMore));
  folds.set(more, { entries: entries.slice(upTo), open });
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
    isWhole ? "summary" : "summary.glimpse",
    label(node),
    h("span.folded", exact(line)),
    h("span.unfolded", `${opener} ${size} ${closer}`),
  );
  const branch = h("details", summary);
  const build = () => branch.children.length > 1 || branch.append(h("ul", rows(entries, 0, budget)));
  const open = () => ((branch.open = true), build());
  branch.addEventListener("toggle", build);
  if (!isWhole) folds.set(branch, { entries, open });
  if (budget.isEager || (!isWhole && entries.length <= budget.rows)) {
    budget.rows -= entries.length;
    budget.isEager &&= budget.rows > 0;
    open();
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

/** Unfolds the trees in `element` where they hide `text`, in any letter case. */
export function unfoldTo(element, text) {
  const hidesIt = (each) => {
    const entries = !each.open && folds.get(each)?.entries;
    const line = entries && oneLine({ opener: "", closer: "", entries });
    return line && line.toLowerCase().includes(text.toLowerCase());
  };
  for (let turn = 0; turn < MOST_UNFOLDINGS; turn++) {
    const fold = [...element.querySelectorAll(".json :is(details, li)")].find(hidesIt);
    if (!fold) return;
    folds.get(fold).open();
  }
}
