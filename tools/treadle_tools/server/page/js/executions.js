// The list of executions, by state, newest first.

import { getItems, withQuery } from "./api.js";
import { button, empty, h, region } from "./dom.js";
import { HALTS, STATES, taskPill, when } from "./format.js";
import { poll } from "./poll.js";
import { exact, prose } from "./text.js";
import { outlook } from "./waits.js";

const PAGE = 50;
const REFRESH_MS = 2000;

function row(task) {
  const href = withQuery("#/execution", { id: task.task_id, tenant: task.tenant });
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
      h(
        "span.facts",
        facts.filter(Boolean).map((fact) => h("span", fact)),
      ),
      taskPill(task),
      when(task.updated_at_ms),
    ),
  );
}

function filters(state, scope) {
  const link = ([value, label]) => {
    const href = withQuery("#/executions", { state: value, ...scope });
    return h("a", { href, "aria-current": value === state && "true" }, label);
  };
  return h(
    "nav.filters",
    { "aria-label": "State" },
    [[null, "All"], ...Object.entries(STATES)].map(link),
  );
}

export function executionsView(signal, query) {
  document.title = "Executions · Treadle";
  const state = Object.hasOwn(STATES, query.get("state")) ? query.get("state") : null;
  const session = query.get("session");
  const tenant = query.get("tenant");
  const scope = { session, tenant };
  let wanted = PAGE;
  const nothing = () =>
    state || session || tenant
      ? empty("No execution matches", h("a", { href: "#/executions" }, "Show all executions"))
      : empty(
          "No executions yet",
          "Hand one in with ",
          h("code", "POST /tasks"),
          " or ",
          h("code", "treadle run"),
          ", and it appears here.",
        );
  const list = h("div");
  const show = region(list, (tasks) =>
    tasks.length ? h("ul.rows.panel", tasks.map(row)) : nothing(),
  );
  const more = button(".more", "Show more", () => ((wanted += PAGE), refresh()), { hidden: true });

  const refresh = poll(signal, async () => {
    const filter = { state, session_id: session, tenant };
    const { items, hasMore } = await getItems("tasks", filter, wanted);
    show(items);
    more.hidden = !hasMore;
    return REFRESH_MS;
  });

  const about = session
    ? ["In session ", h("code", exact(session)), ", newest first."]
    : "Newest first.";
  const title = h("div", h("h1", "Executions"), h("p.muted", about));
  return h("div.narrow", h("header.heading", title), filters(state, scope), list, more);
}
