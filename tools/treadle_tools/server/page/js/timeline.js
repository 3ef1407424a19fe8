// The timeline: a lane for each thread, above a slider that replays to any event.

import { button, h, panel, region } from "./dom.js";
import { count } from "./format.js";
import { paint, seqAt } from "./lanes.js";
import { prose } from "./text.js";
import { awaited } from "./waits.js";

const LANES_SHOWN = 10;
const DEEPEST_INDENT = 4;
const LEGEND = { model: "Model", tool: "Tool", person: "Person", wait: "Wait", fault: "Failure" };

function laneLabel({ id, depth, thread, wait, isChosen }, go) {
  const label = thread
    ? [
        h("span.name", prose(thread.agent_id ?? "unassigned")),
        thread.task_id && h("small", prose(thread.task_id)),
        wait && h("small", "waits"),
      ]
    : h("span.name", "not yet open");
  const attributes = {
    "data-key": id,
    "data-status": thread?.status,
    "aria-pressed": String(isChosen),
    disabled: !thread,
    title: wait ? h("span", "Waits", awaited(wait, false)).textContent : thread?.status,
  };
  const element = button(".lane", label, () => go({ thread: id }), attributes);
  element.style.setProperty("--depth", Math.min(depth, DEEPEST_INDENT));
  return element;
}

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

/** The slider, its buttons and its caption. `point(at)` moves them without waiting for the server. */
function scrubber(marks, go) {
  const slider = h("input", { type: "range", min: 1, "aria-label": "Replay to event" });
  slider.addEventListener("input", () => go({ at: slider.valueAsNumber }));
  const step = (by) => () => go({ at: Math.max(1, slider.valueAsNumber + by) });
  const live = button(".latest", "Latest", () => go({ at: null }));
  const caption = h("p.caption");
  const showCaption = region(caption, ({ seq, head, words }) => [
    h("b", `Event ${count(seq)} of ${count(head)}`),
    prose(words),
  ]);
  const steps = h(
    "div.steps",
    button("", "‹", step(-1), { "aria-label": "Previous event" }),
    button("", "›", step(1), { "aria-label": "Next event" }),
    live,
  );

  function point(at) {
    const { head } = marks;
    const seq = at ?? head;
    const { words } = marks.all[seq - 1];
    slider.max = head;
    slider.value = seq;
    slider.ariaValueText = `Event ${seq} of ${head}: ${words}`;
    live.ariaPressed = String(at === null);
    showCaption({ seq, head, words });
  }
  return { elements: [steps, slider, caption], point };
}

export function timelinePanel(signal, marks, go) {
  let first = 0;
  let lanes = [];
  let moment = null;
  let followed = null;
  let painted = null;
  const canvas = h("canvas", {
    role: "img",
    "aria-label": "The events of each thread, in the order of the log",
  });
  const plot = h("div.plot", canvas, h("div.future"));
  const labels = h("div.labels", { role: "group", "aria-label": "Threads" });
  const pager = h("span.pager");
  const showLabels = region(labels, (rows) => rows.map((row) => laneLabel(row, go)));
  const showPager = region(pager, (page) => lanePager(page, (by) => ((first += by), render())));
  const controls = scrubber(marks, go);

  function render(force = false) {
    if (!moment) return;
    const tree = marks.tree();
    const threads = new Map(moment.threads.map((thread) => [thread.id, thread]));
    const chosen = moment.transcript.thread_id;
    if (followed !== chosen)
      first = Math.floor(tree.findIndex((lane) => lane.id === chosen) / LANES_SHOWN) * LANES_SHOWN;
    followed = chosen;
    lanes = tree.slice(first, first + LANES_SHOWN);
    showLabels(
      lanes.map(({ id, depth }) => ({
        id,
        depth,
        thread: threads.get(id),
        wait: moment.waits.find((wait) => wait.thread_id === id),
        isChosen: id === chosen,
      })),
    );
    showPager({ first, total: tree.length });
    const picture = JSON.stringify([marks.key, marks.head, first]);
    if (force || picture !== painted) paint(canvas, lanes, marks);
    painted = picture;
  }

  function under(event) {
    const box = canvas.getBoundingClientRect();
    const lane = lanes[Math.floor(((event.clientY - box.top) / box.height) * lanes.length)];
    return { lane, seq: seqAt(event.clientX - box.left, marks.head, box.width) };
  }

  plot.addEventListener("click", (event) => {
    const { lane, seq } = under(event);
    if (lane) go({ at: seq, thread: lane.id });
  });
  plot.addEventListener("pointermove", (event) => {
    const { lane, seq } = under(event);
    plot.title =
      lane?.marks.findLast((mark) => mark.seq <= seq && seq <= (mark.until ?? mark.seq))?.words ??
      "";
  });
  const resized = new ResizeObserver(() => render(true));
  resized.observe(plot);
  signal.addEventListener("abort", () => resized.disconnect());
  addEventListener("treadle:theme", () => render(true), { signal });

  const legend = h(
    "span.legend",
    Object.entries(LEGEND).map(([tone, words]) => h("span", { "data-tone": tone }, words)),
  );
  return {
    element: panel("Timeline", [pager, legend], h("div.timeline", labels, plot, controls.elements)),
    update(next) {
      moment = next;
      render();
    },
    point(at) {
      controls.point(at);
      plot.style.setProperty("--at", ((at ?? marks.head) - 1) / Math.max(1, marks.head - 1));
    },
  };
}
