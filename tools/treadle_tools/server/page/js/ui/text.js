// Shows other people's text so that what is read is what is there.

import { h } from "./dom.js";

// Whatever has no glyph, looks like a plain space, or steers the direction of what follows.
const UNSEEN = /(?:(?![\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\uFFFC\u{1D159}])+/gu;
// Prose needs joiners, tabs and odd spaces. It has no need of overrides or hidden letters.
const STEERING = /(?:(?![\n\r\t])[\p{Cc}\u202A-\u202E\u2066-\u2069\u{E0000}-\u{E007F}])+/gu;
const RIGHT_TO_LEFT =
  /[\u0590-\u08FF\uFB1D-\uFDFF\uFE70-\uFEFC\u{10800}-\u{10FFF}\u{1E800}-\u{1EFFF}]/u;
const LATIN = /\p{Script=Latin}/u;
const LIKE_LATIN = /[\p{Script=Cyrillic}\p{Script=Greek}\p{Script=Armenian}\p{Script=Cherokee}]/u;
const NAMED_IN_A_RUN = 4;

const hex = (number) => number.toString(16).toUpperCase().padStart(4, "0");

function badge(run) {
  const characters = [...run];
  const names = characters.slice(0, NAMED_IN_A_RUN).map((each) => `U+${hex(each.codePointAt(0))}`);
  if (characters.length > names.length) names.push(`and ${characters.length - names.length} more`);
  return h("span.unseen", { title: "Characters that would not be visible" }, names.join(" "));
}

function reveal(text, pattern) {
  const parts = [];
  let from = 0;
  for (const match of text.matchAll(pattern)) {
    parts.push(text.slice(from, match.index), badge(match[0]));
    from = match.index + match[0].length;
  }
  return [...parts, text.slice(from)];
}

/** A piece of a sentence, which takes its direction from the rest. */
export const revealed = (text) => reveal(text, STEERING);

/** Sentences, such as a message. */
export const prose = (text) => h("bdi", revealed(text ?? ""));

/** Text of which every character matters, in the order in which it is stored. */
export const exact = (text) => h("bdo", { dir: "ltr" }, reveal(text ?? "", UNSEEN));

export const hasUnseen = (text) => text.search(UNSEEN) >= 0;
export const hasRightToLeft = (text) => RIGHT_TO_LEFT.test(text);

/** The first word that mixes Latin letters with ones that can pass for them. */
export function mixedWord(text) {
  return text.match(/[\p{L}\p{M}]+/gu)?.find((word) => LATIN.test(word) && LIKE_LATIN.test(word));
}

/** The same JSON, with its unseen characters as escapes, for a field that cannot hold badges. */
export function escapeUnseen(json) {
  const escape = (unit) => `\\u${hex(unit.charCodeAt(0))}`;
  return json.replace(UNSEEN, (run) => run.split("").map(escape).join(""));
}
