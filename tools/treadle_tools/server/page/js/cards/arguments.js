// Shows a call's arguments. Each comes as JSON text, and only strings are ever parsed for use: a
// browser would round a large number.

import { h } from "../ui/dom.js";
import { exact, hasRightToLeft, hasUnseen, mixedWord, prose } from "../ui/text.js";

export const isString = (json) => json.startsWith('"');
export const textOf = (json) => (isString(json) ? JSON.parse(json) : json);

const value = (json) => h(isString(json) ? "span.value.string" : "span.value", exact(textOf(json)));

function warnings(text) {
  const mixed = mixedWord(text);
  return [
    hasUnseen(text) && h("p.warning", "Holds invisible characters, shown here by their codes."),
    mixed && h("p.warning", "Mixes alphabets that look alike, in ", h("code", exact(mixed)), "."),
  ];
}

function row({ name, json, description }, before) {
  const text = textOf(json);
  const was = before.find((each) => each.name === name && each.json !== json);
  return h(
    "div",
    h("dt", exact(name)),
    h(
      "dd",
      value(json),
      was && h("span.was", " was ", h("del", exact(was.json))),
      hasRightToLeft(text) && h("p.reading", "Above in stored order. It reads: ", prose(text)),
      warnings(`${name} ${text}`),
    ),
    description && h("dd.meaning", prose(description)),
  );
}

/** `before` are the arguments that an edit has replaced. */
export function argumentList(given, before = []) {
  const rows = given.map((each) => row(each, before));
  return rows.length ? h("dl.arguments", rows) : h("p.hint", "It has no arguments.");
}
