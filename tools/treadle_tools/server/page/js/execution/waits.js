// What an execution waits for, other than a person, and until when.

import { h, region } from "../ui/dom.js";
import { count, dateAndTime, when } from "../ui/format.js";
import { isWaiting } from "../ui/task-states.js";
import { exact, prose } from "../ui/text.js";

const SHOWN = 10;

/** The time, and how far off it is. A replay leaves that out, since it counts from today. */
function until(ms, isLive = true) {
  return [dateAndTime(ms), isLive && [" (", when(ms, "due"), ")"]];
}

/** To follow the word "waits". */
export function awaited({ signal, deadline_ms }, isLive) {
  return [
    signal != null && [" for the signal ", h("code", exact(signal))],
    deadline_ms != null && [" until ", until(deadline_ms, isLive)],
  ];
}

/** When a task that an error has halted goes on by itself, if it does. */
export function retry({ halt_reason, wake_at_ms }, isLive) {
  const isDue = halt_reason === "error" && wake_at_ms != null;
  return isDue && ["Tries again ", until(wake_at_ms, isLive)];
}

/** For a row of a list, which knows only the task's summary. */
export function outlook(task) {
  if (!isWaiting(task)) return retry(task);
  const words = prose(task.status_detail?.replace(/^waiting: /, ""));
  return [words, task.wake_at_ms != null && [" Wakes ", when(task.wake_at_ms, "due")]];
}

export function waitsNote() {
  const element = h("div.notes");
  const show = region(element, ({ waits, more, startsAt, isLive }) => {
    const lines = waits.map((wait) => [
      h("code", exact(wait.name)),
      " of ",
      prose(wait.agent_id),
      " waits",
      awaited(wait, isLive),
    ]);
    if (more > 0) lines.push(`and ${count(more)} more`);
    if (startsAt) lines.push(["It starts ", until(startsAt, isLive)]);
    const items = lines.map((line) => h("li", line));
    return items.length > 0 && h("div.waits", h("b", "Waiting"), h("ul", items));
  });
  return {
    element,
    update({ waits, task }, isLive) {
      const startsAt = isWaiting(task) && !waits.length && task.wake_at_ms;
      show({ waits: waits.slice(0, SHOWN), more: waits.length - SHOWN, startsAt, isLive });
    },
  };
}
