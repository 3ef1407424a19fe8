// Why an execution has halted, and the way to let it go on.

import { within } from "../app/api.js";
import { button, h, notice, region } from "../ui/dom.js";
import { HALTS, isFinal } from "../ui/task-states.js";
import { prose } from "../ui/text.js";
import { change, mayManage } from "./changes.js";
import { retry } from "./waits.js";

const NEEDS_MANAGE = "To let it go on, you need the permission “manage”.";
const SHOWN_AS_CARDS = ["approval_required", "outcome_unknown", "input_required"];
const RESUMABLE = [
  "paused",
  "error",
  "auth_required",
  "check_failed",
  "context_overflow",
  "max_iterations",
];

function showLimit(name) {
  const field = document.querySelector(`.limits input[name="${name}"]`);
  field.scrollIntoView({ block: "center" });
  field.focus({ preventScroll: true });
  field.select();
}

export function haltNote(task) {
  const status = notice();
  const element = h("div.notes");
  const show = region(element, ({ reason, detail, wakeAt, isOpen, mayAct, isLive }) => {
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
            isOpen && !mayAct && h("p.hint", NEEDS_MANAGE),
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
        isOpen: isLive && !isFinal(moment.task),
        mayAct: mayManage(moment, isLive),
        isLive,
      });
    },
  };
}
