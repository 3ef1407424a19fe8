// The slider that replays an execution, with its buttons and its caption.

import { button, h, region } from "../ui/dom.js";
import { count, elapsed } from "../ui/format.js";
import { prose } from "../ui/text.js";

const KEYS = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  Home: -Infinity,
  End: Infinity,
};
const PAGE_KEYS = { PageDown: -0.1, PageUp: 0.1 };

/** `point(at)` moves it without waiting for the server. `scale()` gives the scale in use. */
export function scrubber(marks, scale, go) {
  let seq = 1;
  const step = (by) => go({ at: Math.max(1, seq + by) });
  const slider = h("input", { type: "range", min: 1, "aria-label": "Replay to event" });
  // Its range is that of the events' numbers, on which the clock spaces them unevenly.
  const last = () => Math.max(1, marks.head - 1);
  slider.addEventListener("input", () => go({ at: scale().seqAt((slider.value - 1) / last()) }));
  // A key steps by event, since by the clock many events can stand on one point.
  slider.addEventListener("keydown", (event) => {
    const by = KEYS[event.key] ?? Math.round(PAGE_KEYS[event.key] * Math.max(10, marks.head));
    if (!by || event.altKey || event.metaKey) return;
    event.preventDefault();
    step(by);
  });
  const live = button(".latest", "Latest", () => go({ at: null }));
  const steps = h(
    "div.steps",
    button("", "‹", () => step(-1), { "aria-label": "Previous event" }),
    button("", "›", () => step(1), { "aria-label": "Next event" }),
    live,
  );
  const caption = h("p.caption");
  const showCaption = region(caption, ({ seq, head, words, since }) => [
    h("b", `Event ${count(seq)} of ${count(head)}`),
    h("span.since", `+${elapsed(since)}`),
    prose(words),
  ]);

  function point(at) {
    const { head, all } = marks;
    seq = at ?? head;
    const { words, time } = all[seq - 1];
    const { isByClock, place } = scale();
    slider.max = head;
    slider.step = isByClock ? "any" : 1;
    slider.value = 1 + place(seq) * last();
    slider.ariaValueText = `Event ${seq} of ${head}: ${words}`;
    live.ariaPressed = String(at === null);
    showCaption({ seq, head, words, since: time - all[0].time });
  }
  return { steps, slider, caption, point };
}
