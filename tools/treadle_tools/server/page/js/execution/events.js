// The events around the one that is shown, and that one as the log has it.

import { button, h, panel, region } from "../ui/dom.js";
import { count, dateAndTime } from "../ui/format.js";
import { exact, prose } from "../ui/text.js";

const SHOWN = 7;

export function eventsPanel(marks, go) {
  const [time, list, raw] = [h("span.aside"), h("ol.events"), h("pre", { tabindex: 0 })];
  const item = ({ seq, tone, words, threadId }, current) => {
    const attributes = {
      "data-key": seq,
      "data-tone": tone,
      "aria-current": seq === current && "true",
    };
    const label = [h("span.seq", count(seq)), prose(words)];
    return h(
      "li",
      button("", label, () => go({ at: seq, thread: threadId }), attributes),
    );
  };
  const show = region(list, ({ nearby, seq }) => nearby.map((mark) => item(mark, seq)));
  const showRaw = region(raw, exact);
  return {
    element: panel("Events", time, list, h("details", h("summary", "This event as JSON"), raw)),
    update({ seq, event }) {
      const from = Math.max(0, Math.min(seq - Math.ceil(SHOWN / 2), marks.head - SHOWN));
      show({ nearby: marks.all.slice(from, from + SHOWN), seq });
      showRaw(event.json);
      time.textContent = dateAndTime(event.time_ms);
    },
  };
}
