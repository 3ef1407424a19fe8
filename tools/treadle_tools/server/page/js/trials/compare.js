// A rehearsal or a fork beside its original: their calls, their answers and what they cost.

import { executionAddress } from "../app/addresses.js";
import { get, within } from "../app/api.js";
import { poll } from "../app/poll.js";
import { richText } from "../content/rich-text.js";
import { button, empty, h, region } from "../ui/dom.js";
import { count, dollars, plural } from "../ui/format.js";
import { HALTS, STATES, isFinal, taskPill } from "../ui/task-states.js";
import { exact, prose } from "../ui/text.js";
import { descent } from "./relatives.js";

const REFRESH_MS = 2000;
const RARELY_MS = 20_000; // a rehearsal counts as ended even while it runs

const kindOf = ({ origin }) => (origin.forked_at === null ? "rehearsal" : "fork");

function callCell(call, run) {
  if (!call) return h("td.muted", isFinal(run.task) ? "No such call" : "Not so far");
  const href = executionAddress(run.task, { at: call.seq, thread: call.thread_id });
  const result = [call.is_error && h("b", "Error "), prose(call.result ?? "No result")];
  return h(
    "td",
    h(
      "p",
      h("a", { href, "data-key": href }, h("b", exact(call.name))),
      " ",
      h("code", exact(call.arguments)),
    ),
    h("p.outcome", { "data-error": call.is_error }, result),
  );
}

function callRows(comparison) {
  const { rows, start, first_difference, original, trial } = comparison;
  const verdicts = {
    result: "Another result",
    call: "Another call",
    dropped: "Only in the original",
    added: `Only in the ${kindOf(comparison)}`,
  };
  return rows.map((row, n) => {
    const isFirst = start + n === first_difference;
    const words = verdicts[row.verdict];
    const label = h(
      "th",
      { scope: "row" },
      `Call ${count(start + n + 1)}`,
      isFirst && h("span.pill", "First difference"),
      words && h("small", words),
    );
    return h(
      "tr",
      { "data-differs": Boolean(words), "data-parting": isFirst },
      label,
      callCell(row.original, original),
      callCell(row.trial, trial),
    );
  });
}

function answer({ answer, task, halt_detail }) {
  if (answer) return richText(answer);
  const why = task.rehearsal_of ? "It stopped" : (HALTS[task.halt_reason] ?? STATES[task.state]);
  return h("p.muted", `No answer. ${why}`, halt_detail && [": ", prose(halt_detail)]);
}

const FIGURES = {
  Models: ({ models }) => prose(models.join(", ") || "–"),
  "Model calls": ({ generations }) => count(generations),
  Tokens: ({ usage, inherited }) => [
    count(usage.input + usage.output),
    inherited > 0 && h("small", ` of which ${count(inherited)} before the fork`),
    usage.unknown > 0 && h("small", ` and ${plural(usage.unknown, "unreported call")}`),
  ],
  Cost: ({ usage, is_cost_partial }) => [
    dollars(usage.cost),
    is_cost_partial && h("small", " partial"),
  ],
};

function summary({ first_difference, differences, total, same_answer, original, trial }) {
  const soFar = isFinal(original.task) && isFinal(trial.task) ? "" : " so far";
  const calls =
    first_difference === null
      ? `No call differs${soFar}.`
      : `They part at call ${count(first_difference + 1)}, and differ in ${count(differences)} of ${count(total)}${soFar}.`;
  const answers = same_answer ? " The answers are the same." : " The answers differ.";
  return calls + (original.answer && trial.answer ? answers : "");
}

function table(comparison, go) {
  const { original, trial, start, window, total, rows } = comparison;
  const runs = [original, trial];
  const head = (name, { task }) =>
    h(
      "th",
      { scope: "col" },
      h("a", { href: executionAddress(task) }, name),
      " ",
      !task.rehearsal_of && taskPill(task),
    );
  const pair = (name, show, attributes = {}) =>
    h(
      "tr",
      attributes,
      h("th", { scope: "row" }, name),
      runs.map((run) => h("td", show(run))),
    );
  const turn = (more, label, to) =>
    more > 0 &&
    h(
      "tr",
      h(
        "td.paging",
        { colspan: 3 },
        button(".quiet", `${count(more)} ${label}`, () => go(to), { "data-key": label }),
      ),
    );
  const differs = Boolean(original.answer && trial.answer) && !comparison.same_answer;
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        h("td"),
        head("Original", original),
        head(trial.task.rehearsal_of ? "Rehearsal" : "Fork", trial),
      ),
    ),
    h(
      "tbody",
      turn(start, "earlier", Math.max(0, start - window)),
      callRows(comparison),
      turn(total - start - rows.length, "later", start + window),
      pair("Answer", answer, { "data-differs": differs }),
    ),
    h(
      "tfoot",
      Object.entries(FIGURES).map(([name, show]) => pair(name, show)),
    ),
  );
}

export function compareView(signal, query) {
  const task = { id: query.get("id") ?? "", tenant: query.get("tenant") };
  document.title = `${task.id} beside its original · Treadle`;
  const root = h("div.comparison", h("p.loading", "Loading…"));
  let start = null;
  const go = (to) => ((start = to), refresh());

  const show = region(root, ({ comparison, problem }) => {
    if (problem) return empty("There is nothing to compare", prose(problem));
    const title = h("h1", prose(comparison.original.task.input || "(no text)"));
    return [
      h("header.heading", h("div", title, h("p.muted", descent(comparison.origin, task.tenant)))),
      h("p.verdict", { role: "status" }, summary(comparison)),
      h("div.panel", table(comparison, go)),
    ];
  });

  const refresh = poll(signal, async () => {
    try {
      const comparison = await get(within(task)`page/tasks/${task.id}/comparison`, { start });
      show({ comparison });
      return isFinal(comparison.original.task) && isFinal(comparison.trial.task)
        ? RARELY_MS
        : REFRESH_MS;
    } catch (error) {
      if (error.status !== 404) throw error;
      show({ problem: error.message });
      return RARELY_MS;
    }
  });
  return root;
}
