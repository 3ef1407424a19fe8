// The top of an execution: what it is, where it stands, and cancelling it.

import { can, post, withQuery, within } from "../app/api.js";
import { askFirst } from "../ui/dialog.js";
import { button, factItems, h, region } from "../ui/dom.js";
import { count, dollars, when } from "../ui/format.js";
import { isFinal, taskPill } from "../ui/task-states.js";
import { exact, prose } from "../ui/text.js";

async function askToCancel(task) {
  const question = {
    title: "Cancel this execution?",
    words: h(
      "p.muted",
      "It ends for good, with all its threads. What its tools have done is not undone.",
    ),
    yes: "Cancel for good",
    no: "Keep it",
    isDangerous: true,
  };
  const isCancelled = await askFirst(question, () => post(within(task)`tasks/${task.id}/cancel`));
  if (isCancelled) dispatchEvent(new Event("treadle:changed"));
}

function title(task) {
  const { task_id, input, context_id, created_at_ms, tenant } = task;
  const session = h(
    "a",
    { href: withQuery("#/executions", { session: context_id, tenant }) },
    "Its session",
  );
  const facts = [
    h("code", exact(task_id)),
    tenant && ["Tenant ", exact(tenant)],
    ["Created ", when(created_at_ms)],
    context_id && session,
  ];
  return [
    h("h1", { title: input }, prose(input || "(no text)")),
    h("p.facts", taskPill(task), factItems(facts)),
  ];
}

export function heading(task) {
  const cancel = button("", "Cancel…", () => askToCancel(task), { hidden: !can("submit") });
  const [words, figures] = [h("div.title"), h("dl.figures")];
  const showTitle = region(words, title);
  const showFigures = region(figures, (pairs) =>
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
  return {
    element: h("header.heading", words, figures, cancel),
    update(moment, isLive) {
      const { usage } = moment;
      // Without the time of the last change, which would redraw the title under a selection.
      showTitle({ ...moment.task, updated_at_ms: null });
      showFigures([
        ["Model calls", count(moment.generations)],
        ["Tokens", count(usage.input + usage.output)],
        [moment.is_cost_partial ? "Cost (partial)" : "Cost", dollars(usage.cost)],
      ]);
      cancel.disabled = !isLive || isFinal(moment.task);
    },
  };
}
