// The timeline: a lane for each thread, above a slider that replays to any event.

import { button, h, panel, region } from "../ui/dom.js";
import { count, elapsed } from "../ui/format.js";
import { arrange } from "../ui/keyed.js";
import { palette } from "./bars.js";
import { laneRow } from "./lane.js";
import { scaleOf } from "./scale.js";
import { scrubber } from "./scrubber.js";

const LANES_SHOWN = 10;
const LEGEND = { model: "Model", tool: "Tool", person: "Person", wait: "Wait", fault: "Failure" };
const TICKS = [0, 0.25, 0.5, 0.75, 1];

const legend = () =>
  h(
    "span.legend",
    Object.entries(LEGEND).map(([tone, words]) => h("span", { "data-tone": tone }, words)),
  );

function lanePager({ first, total }, turn) {
  if (total <= LANES_SHOWN) return null;
  const last = Math.min(total, first + LANES_SHOWN);
  return [
    `Threads ${count(first + 1)}–${count(last)} of ${count(total)}`,
    button(".quiet", "↑", () => turn(-LANES_SHOWN), {
      "aria-label": "Earlier threads",
      "data-key": "up",
      disabled: !first,
    }),
    button(".quiet", "↓", () => turn(LANES_SHOWN), {
      "aria-label": "Later threads",
      "data-key": "down",
      disabled: last === total,
    }),
  ];
}

/** A page of lanes, which turns by itself to the thread that is chosen. */
function laneList(marks, scale, go) {
  const element = h("div.lanes", { role: "group", "aria-label": "Threads" });
  const pager = h("span.pager");
  const showPager = region(pager, (page) => lanePager(page, (by) => ((first += by), render())));
  let [first, moment, picture] = [0, null, null];
  let rows = new Map(); // by lane

  function draw(force = false) {
    if (!moment) return;
    const key = JSON.stringify([marks.key, marks.head, scale().isByClock, innerWidth]);
    if (force || key !== picture?.key) picture = { key, colours: palette(element) };
    for (const [lane, row] of rows) row.draw(picture, marks.endOf(lane));
  }

  function render(tree = marks.tree()) {
    const lanes = tree.slice(first, first + LANES_SHOWN);
    const next = new Map(lanes.map((lane) => [lane, rows.get(lane) ?? laneRow(lane, scale, go)]));
    const elements = [...next.values()].map((row) => row.element);
    arrange(element, elements);
    rows = next;
    const { threads, waits, transcript } = moment;
    for (const [{ id }, row] of rows) {
      const thread = threads.find((each) => each.id === id);
      const wait = waits.find((each) => each.thread_id === id);
      row.update(thread, wait, id === transcript.thread_id);
    }
    showPager({ first, total: tree.length });
    draw();
  }

  function update(next) {
    const [tree, chosen] = [marks.tree(), next.transcript.thread_id];
    if (chosen !== moment?.transcript.thread_id || first >= tree.length)
      first = Math.floor(tree.findIndex((lane) => lane.id === chosen) / LANES_SHOWN) * LANES_SHOWN;
    moment = next;
    render(tree);
  }
  return { element, pager, update, draw };
}

/** `actions` is the part that offers what can be done with the event that is shown. */
export function timelinePanel(signal, marks, go, actions) {
  let spacing = null;
  const scale = () => scaleOf(marks, spacing);
  const lanes = laneList(marks, scale, go);
  const { steps, slider, caption, point } = scrubber(marks, scale, go);
  const byClock = button(".quiet.small", "By the clock", () =>
    go({ spacing: spacing ? null : "clock" }),
  );
  const axis = h("div.axis");
  const showAxis = region(axis, (span) => span && TICKS.map((at) => h("span", elapsed(at * span))));
  const body = h("div.timeline", lanes.element, axis, steps, slider, caption, actions.element);

  const resized = new ResizeObserver(() => lanes.draw());
  resized.observe(slider);
  signal.addEventListener("abort", () => resized.disconnect());
  addEventListener("treadle:theme", () => lanes.draw(true), { signal });

  return {
    element: panel("Timeline", [lanes.pager, legend(), byClock], body),
    update(moment, isLive) {
      lanes.update(moment);
      actions.update(moment, isLive);
    },
    point({ at, spacing: wanted }) {
      spacing = wanted;
      const { place, span, isByClock } = scale();
      byClock.ariaPressed = String(Boolean(spacing));
      point(at);
      body.style.setProperty("--at", place(at ?? marks.head));
      showAxis(isByClock && span);
      lanes.draw();
    },
  };
}
