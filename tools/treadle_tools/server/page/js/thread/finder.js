// Searches a thread, and jumps to any of its messages.

import { button, h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { prose } from "../ui/text.js";

const TYPING_MS = 250;
const MOST_HIGHLIGHTS = 500;

/** Paints the text wherever it stands in `list`, and gives its ranges. No node is changed. */
function highlight(list, text) {
  const ranges = [];
  const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
  const walker = document.createTreeWalker(list, NodeFilter.SHOW_TEXT);
  while (text && ranges.length < MOST_HIGHLIGHTS && walker.nextNode()) {
    const node = walker.currentNode;
    if (!node.parentElement.closest(".said")) continue;
    for (const { index, 0: match } of [...node.data.matchAll(pattern)].slice(0, MOST_HIGHLIGHTS)) {
      const range = new Range();
      range.setStart(node, index);
      range.setEnd(node, index + match.length);
      ranges.push(range);
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
  return ranges;
}

/** `search(text)` asks the server which messages hold it, and `jump(number)` shows one. */
export function threadFinder(list, search, jump) {
  const field = h("input", {
    type: "search",
    maxlength: 500,
    placeholder: "Search this thread",
    "aria-label": "Search this thread",
  });
  const status = h("span.aside", { role: "status" });
  let current = -1; // the index of the message that was last found
  let asked = 0;
  let timer;

  /** It asks anew at each step, since the thread may have grown. */
  async function find(direction) {
    clearTimeout(timer);
    const [turn, text] = [++asked, field.value.trim()];
    if (!text) return forget();
    const found = await search(text).catch((error) => ({ error }));
    if (turn !== asked) return;
    const { indexes, total, error } = found;
    highlight(list, text);
    if (!total) return status.replaceChildren(prose(error?.message ?? "No match"));
    current =
      direction > 0
        ? (indexes.find((index) => index > current) ?? indexes[0])
        : (indexes.findLast((index) => index < current) ?? indexes.at(-1));
    status.textContent = `${count(indexes.indexOf(current) + 1)} of ${count(total)}`;
    jump(current + 1);
  }

  function forget() {
    [current, asked, status.textContent] = [-1, asked + 1, ""];
    highlight(list, "");
  }

  field.addEventListener("input", () => {
    forget();
    clearTimeout(timer);
    timer = setTimeout(() => find(1), TYPING_MS);
  });
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.isComposing) find(event.shiftKey ? -1 : 1);
  });
  const elements = [
    field,
    status,
    button(".quiet.small", "↑", () => find(-1), { "aria-label": "Previous match" }),
    button(".quiet.small", "↓", () => find(1), { "aria-label": "Next match" }),
  ];
  return {
    element: h("div.finder", { role: "search", "aria-label": "In this thread" }, elements),
    forget,
    text: () => field.value.trim(),
    highlight: () => highlight(list, field.value.trim()),
  };
}

/** A field for a message's number, between buttons for the two ends. */
export function threadJumper(jump) {
  let total = 1;
  const field = h("input", {
    type: "number",
    min: 1,
    placeholder: "Go to",
    "aria-label": "Go to message",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    if (field.value) jump(Math.min(total, field.valueAsNumber));
  };
  const element = h(
    "form.jumper",
    { onsubmit },
    button(".quiet.small", "First", () => jump(1)),
    field,
    button(".quiet.small", "Last", () => jump(total)),
  );
  return { element, update: (messages) => (total = messages) };
}
