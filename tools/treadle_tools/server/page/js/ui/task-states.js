// How a task stands, and the words for that.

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

const FINAL = ["completed", "failed", "canceled", "rejected"];

export const isFinal = (task) => FINAL.includes(task.state);
export const isWaiting = (task) => task.halt_reason === "waiting";
export const isBusy = (task) => ["working", "submitted"].includes(task.state) && !isWaiting(task);

const pill = (state, words) => h("span.pill", { "data-state": state }, words);

/** A rehearsal must not pass for real work. A task that waits is `working` to the API, but not busy. */
export function taskPill(task) {
  if (task.rehearsal_of) return pill("rehearsal", "Rehearsal");
  if (isWaiting(task)) return pill("waiting", "Waiting");
  return pill(task.state, STATES[task.state] ?? task.state);
}
