// The top of an execution: what it is, where it stands, and resuming or cancelling it.

import { can, post, withQuery, within } from "./api.js";
import { button, h, notice, region } from "./dom.js";
import { HALTS, count, dollars, taskPill, when } from "./format.js";
import { exact, prose } from "./text.js";
import { isPartial } from "./usage.js";
import { retry } from "./waits.js";

const FINAL = ["completed", "failed", "canceled", "rejected"];
const SHOWN_AS_CARDS = ["approval_required", "outcome_unknown", "input_required"];
const RESUMABLE = [
  "paused",
  "error",
  "auth_required",
  "check_failed",
  "context_overflow",
  "max_iterations",
];

export const isOpen = (moment, isLive) => isLive && !FINAL.includes(moment.task.state);

/** Posts a change, and says in `status` why it was refused. Gives whether it was saved. */
export async function change(url, status, json) {
  status.say(null);
  try {
    await post(url, json);
    return true;
  } catch (error) {
    status.say(prose(error.message), true);
    return false;
  } finally {
    dispatchEvent(new Event("treadle:changed"));
  }
}

function cancelDialog(task) {
  const status = notice();
  const cancel = async (event) => {
    if (event.detail < 2 && (await change(within(task)`tasks/${task.id}/cancel`, status)))
      dialog.close();
  };
  const dialog = h(
    "dialog",
    { "aria-label": "Cancel this execution?" },
    h("h2", "Cancel this execution?"),
    h("p.muted", "It ends for good, with all its threads. What its tools have done is not undone."),
    status.element,
    h(
      "div.actions",
      button("", "Keep it", () => dialog.close()),
      button(".danger", "Cancel for good", cancel),
    ),
  );
  return dialog;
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
    h(
      "p.facts",
      taskPill(task),
      facts.filter(Boolean).map((fact) => h("span", fact)),
    ),
  ];
}

export function heading(task) {
  const dialog = cancelDialog(task);
  const cancel = button("", "Cancel…", () => dialog.showModal());
  const [words, figures] = [h("div.title"), h("dl.figures")];
  const showTitle = region(words, title);
  const showFigures = region(figures, (pairs) =>
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
  return {
    element: h("header.heading", words, figures, cancel, dialog),
    update(moment, isLive) {
      const { usage } = moment;
      // Without the time of the last change, which would redraw the title under a selection.
      showTitle({ ...moment.task, updated_at_ms: null });
      showFigures([
        ["Model calls", count(moment.generations)],
        ["Tokens", count(usage.input + usage.output)],
        [isPartial(moment) ? "Cost (partial)" : "Cost", dollars(usage.cost)],
      ]);
      cancel.disabled = !isOpen(moment, isLive);
    },
  };
}

function showLimit(name) {
  const field = document.querySelector(`.limits input[name="${name}"]`);
  field.scrollIntoView({ block: "center" });
  field.focus({ preventScroll: true });
  field.select();
}

export function haltNote(task) {
  const status = notice();
  const element = h("div.notes");
  const show = region(element, ({ reason, detail, wakeAt, mayAct, isLive }) => {
    status.say(null);
    const resume = () => change(within(task)`tasks/${task.id}/resume`, status);
    const again = retry({ halt_reason: reason, wake_at_ms: wakeAt }, isLive);
    const isHalt = reason in HALTS && !SHOWN_AS_CARDS.includes(reason);
    return [
      !isLive &&
        h(
          "p.replaying",
          "This is the execution as it was. Choose Latest to decide or change anything.",
        ),
      (isHalt || (reason === "completed" && detail)) &&
        h(
          "div.halt",
          h(
            "div",
            h("b", HALTS[reason] ?? "Completed"),
            h("p", prose(detail)),
            again && h("p", again),
            status.element,
          ),
          mayAct &&
            (RESUMABLE.includes(reason)
              ? button(".primary", "Resume", resume)
              : button(".primary", "Top up", () => showLimit(reason))),
        ),
    ];
  });
  return {
    element,
    update(moment, isLive) {
      show({
        reason: moment.task.halt_reason,
        detail: moment.halt_detail,
        wakeAt: moment.task.wake_at_ms,
        mayAct: isOpen(moment, isLive) && can("manage"),
        isLive,
      });
    },
  };
}
