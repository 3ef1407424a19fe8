// Numbers and times, in words.

import { h } from "./dom.js";

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function dollars(amount) {
  if (amount == null) return "–";
  if (amount > 0 && amount < 0.0001) return "<$0.0001";
  const maximumFractionDigits = amount < 1 ? 4 : 2;
  return amount.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits });
}

export function bytes(size) {
  if (size < 1000) return plural(size, "byte");
  return size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

const UNITS = [
  ["d", 86400e3],
  ["h", 3600e3],
  ["min", 60e3],
  ["s", 1000],
];
const unitOf = (ms) => UNITS.find(([, size]) => ms >= size);
const dateOf = (ms) => new Date(Math.min(ms, 8.64e15)); // the last that a browser can name

/** A length of time in whole units. */
function duration(ms, round = Math.floor) {
  const [unit, size] = unitOf(ms) ?? UNITS.at(-1);
  return `${round(Math.max(0, ms) / size)} ${unit}`;
}

/** A length of time, as finely as suits its size. */
export function elapsed(ms) {
  const [unit, size] = unitOf(ms) ?? ["ms", 1];
  return `${(ms / size).toLocaleString("en", { maximumSignificantDigits: 3 })} ${unit}`;
}

export const dateAndTime = (ms) =>
  dateOf(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

function relative(element) {
  const ahead = Date.parse(element.dateTime) - Date.now();
  if (element.dataset.clock === "age")
    return ahead > -5000 ? "just now" : `${duration(-ahead)} ago`;
  if (element.dataset.clock === "due")
    return ahead > 0 ? `in ${duration(ahead, Math.round)}` : "due now";
  return ahead > 0 ? `expires in ${duration(ahead)}` : "the deadline has passed";
}

/** A time that `tickClocks` keeps true. `clock` is "age", "deadline" or "due". */
export function when(ms, clock = "age") {
  const date = dateOf(ms);
  const attributes = {
    datetime: date.toISOString(),
    title: date.toLocaleString(),
    "data-clock": clock,
  };
  const element = h("time", attributes);
  element.textContent = relative(element);
  return element;
}

export function tickClocks() {
  for (const element of document.querySelectorAll("time[data-clock]")) {
    const words = relative(element);
    if (element.textContent !== words) element.textContent = words;
  }
}
