// The list of executions, newest first.

import { executionAddress } from "../app/addresses.js";
import { withQuery } from "../app/api.js";
import { keptView } from "../app/places.js";
import { outlook } from "../execution/waits.js";
import { empty, factItems, h, region } from "../ui/dom.js";
import { when } from "../ui/format.js";
import { HALTS, STATES, taskPill } from "../ui/task-states.js";
import { exact, prose } from "../ui/text.js";
import { bulkResume } from "./bulk-resume.js";
import { listing } from "./listing.js";

const ROUTE = "#/executions";

function row(task) {
  const href = executionAddress(task);
  const facts = [
    HALTS[task.halt_reason],
    outlook(task),
    task.agent_id && prose(task.agent_id),
    h("code", exact(task.task_id)),
    task.tenant && ["Tenant ", exact(task.tenant)],
  ];
  return h(
    "li",
    h(
      "a",
      { href, "data-key": href },
      h("span.input", prose(task.input || "(no text)")),
      h("span.facts", factItems(facts)),
      taskPill(task),
      when(task.updated_at_ms),
    ),
  );
}

function rows() {
  const element = h("div");
  const update = region(element, (tasks) => tasks.length > 0 && h("ul.rows.panel", tasks.map(row)));
  return { element, update };
}

function stateLinks(filters) {
  const element = h("nav.filters", { "aria-label": "State" });
  const link = (values, [state, label]) => {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      filters.set({ state });
      update();
    };
    const href = withQuery(ROUTE, { ...values, state });
    const isCurrent = state === (values.state ?? "");
    return h("a", { href, onclick, "data-key": label, "aria-current": isCurrent && "true" }, label);
  };
  const choices = [["", "All"], ...Object.entries(STATES)];
  const show = region(element, (values) => choices.map((choice) => link(values, choice)));
  const update = () => show(filters.values());
  update();
  return { element, update };
}

const nothing = () =>
  empty(
    "No executions yet",
    ["Hand one in with ", h("code", "POST /tasks"), " or ", h("code", "treadle run")],
    ", and it appears here.",
  );

export const executionsView = keptView((query) => {
  if (!Object.hasOwn(STATES, query.get("state"))) query.delete("state");
  const list = listing({
    route: ROUTE,
    query,
    own: ["state"],
    url: "tasks",
    noun: "execution",
    order: "newest first",
    placeholder: "Search inputs and arguments",
    selector: ".rows a",
    nothing,
    newList: rows,
    onPage: (page) => (states.update(), bulk.update(page)),
  });
  const [states, bulk] = [stateLinks(list.filters), bulkResume(list.filters)];
  const top = [h("header.heading", h("h1", "Executions")), list.filters.element, states.element];
  return {
    element: h("div.narrow", top, bulk.element, list.summary, list.body),
    show(signal) {
      document.title = "Executions · Treadle";
      list.show(signal);
    },
  };
});
