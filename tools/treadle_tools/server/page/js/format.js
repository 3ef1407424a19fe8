// Numbers, times and states, in words.

import { h } from "./dom.js";

export const STATES = {
  input_required: "Needs input",
  working: "Working",
  submitted: "Submitted",
  completed: "Completed",
  auth_required: "Needs a key",
  failed: "Failed",
  rejected: "Rejected",
  canceled: "Cancelled",
};

export const HALTS = {
  approval_required: "Waiting for approval",
  auth_required: "A secure-context key is missing",
  check_failed: "A check stopped it",
  context_overflow: "The model's context is full",
  error: "Stopped by an error",
  input_required: "Waiting for an answer",
  invalid_state: "The log is in an invalid state",
  max_board_iterations: "Out of board turns",
  max_cost: "The budget is spent",
  max_delegations: "Out of delegations",
  max_generations: "Out of model calls",
  max_iterations: "Out of steps for this run",
  max_tokens: "Out of tokens",
  outcome_unknown: "A call is in doubt",
  paused: "Paused",
};

export const pill = (state) => h("span.pill", { "data-state": state }, STATES[state] ?? state);
export const isWaiting = (task) => task.halt_reason === "waiting";

/** A rehearsal must not pass for real work. A task that waits is `working` to the API, but not busy. */
export function taskPill(task) {
  if (task.rehearsal_of) return h("span.pill", { "data-state": "rehearsal" }, "Rehearsal");
  return isWaiting(task)
    ? h("span.pill", { "data-state": "waiting" }, "Waiting")
    : pill(task.state);
}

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

export function duration(ms, round = Math.floor) {
  const units = [
    ["d", 86400e3],
    ["h", 3600e3],
    ["min", 60e3],
  ];
  const [unit, size] = units.find(([, size]) => ms >= size) ?? ["s", 1000];
  return `${round(Math.max(0, ms) / size)} ${unit}`;
}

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
  const date = new Date(Math.min(ms, 8.64e15));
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
