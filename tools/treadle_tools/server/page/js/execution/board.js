// The task board. A task that has been worked on opens its thread.

import { button, factItems, h, panel } from "../ui/dom.js";
import { keyed } from "../ui/keyed.js";
import { prose } from "../ui/text.js";
import { cutOffWords } from "./troubles.js";

const STATUSES = {
  pending: "Pending",
  blocked: "Blocked",
  in_progress: "In progress",
  completed: "Completed",
  failed: "Failed",
  cancelled: "Cancelled",
};

function item({ id, title, status, assignee, dependencies, result, thread, cutOff }, go) {
  const facts = [id, assignee, dependencies.length && `after ${dependencies.join(", ")}`];
  const open = () => go({ thread: thread.id, reveal: true });
  // The board itself has no status for a task whose thread was cancelled.
  const isCancelled = status === "failed" && thread?.status === "cancelled";
  const state = isCancelled ? "cancelled" : status;
  const outcome = !isCancelled && (result || thread?.trouble);
  return h(
    "li",
    thread
      ? button(".name", prose(title), open, { "data-key": id, title: "Open its thread" })
      : h("span.name", prose(title)),
    h("span.pill", { "data-state": state }, STATUSES[state]),
    h("span.facts", factItems(facts.map((fact) => fact && prose(fact)))),
    outcome && h("span.outcome", prose(outcome)),
    cutOff.map((call) => h("span.outcome.warning", cutOffWords(call))),
  );
}

export function boardPanel(go) {
  const [progress, list] = [h("span.aside"), h("ul.board")];
  const none = h("p.none", "No tasks yet.");
  const element = panel("Task board", progress, h("div.scroll", { tabindex: 0 }, list), none);
  const show = keyed(
    list,
    ({ id }) => id,
    (task) => item(task, go),
  );
  return {
    element,
    update({ board, threads, leader_id, cut_off }) {
      element.hidden = !board;
      if (!board) return;
      const done = board.tasks.filter(({ status }) => status === "completed").length;
      progress.textContent = `${done} of ${board.tasks.length} done`;
      none.hidden = board.tasks.length > 0;
      // A task that was tried again has several threads, and the last one stands.
      const members = threads.filter(({ parent_id }) => parent_id === leader_id);
      const latest = new Map(members.map((thread) => [thread.task_id, thread]));
      show(
        board.tasks.map((task) => {
          const thread = latest.get(task.id);
          const cutOff = cut_off.filter(({ thread_id }) => thread_id === thread?.id);
          return { ...task, thread, cutOff };
        }),
      );
    },
  };
}
