// One thread's row of the timeline: its agent and task, its bars, and what went wrong in it.

import { awaited } from "../execution/waits.js";
import { button, h, region } from "../ui/dom.js";
import { prose } from "../ui/text.js";
import { paint, placeAt } from "./bars.js";

const DEEPEST_INDENT = 4;
// On a narrow screen the messages are too far below the lanes to be seen changing.
const narrow = matchMedia("(max-width: 640px)");

function label({ agent, state, task }) {
  return [h("span.name", prose(agent)), state && h("small", state), h("small.task", prose(task))];
}

/** `scale()` gives the scale that is in use. */
export function laneRow(lane, scale, go) {
  const choose = () => go({ thread: lane.id, reveal: narrow.matches });
  const chooser = button(".lane", null, choose);
  const canvas = h("canvas");
  const track = h("div.track", canvas);
  const trouble = h("p.trouble", { hidden: true });
  const [showLabel, showTrouble] = [region(chooser, label), region(trouble, prose)];
  const element = h("div.lane-row", chooser, track, trouble);
  element.style.setProperty("--depth", Math.min(lane.depth, DEEPEST_INDENT));
  let painted = null;

  const under = (event) => scale().seqAt(placeAt(canvas, event.clientX));
  track.addEventListener("click", (event) => go({ at: under(event), thread: lane.id }));
  track.addEventListener("pointermove", (event) => {
    const seq = under(event);
    const covers = (mark) => mark.seq <= seq && seq <= (mark.until ?? mark.seq);
    track.title = lane.marks.findLast(covers)?.words ?? "";
  });

  return {
    element,
    /** `thread` is missing at a moment before it opened. */
    update(thread, wait, isChosen) {
      const agent = thread ? (thread.agent_id ?? "unassigned") : "not yet open";
      const ending = thread?.status === "cancelled" && "cancelled";
      showLabel({ agent, state: wait ? "waits" : ending, task: thread && lane.task });
      chooser.disabled = !thread;
      chooser.dataset.status = thread?.status ?? "";
      chooser.ariaPressed = String(isChosen);
      const tip = wait ? ["Waits", awaited(wait, false)] : prose(lane.task);
      chooser.title = h("span", tip).textContent;
      // The line keeps its room once it has been needed, or a replay would move the slider.
      trouble.hidden &&= !thread?.trouble;
      showTrouble(thread?.trouble ?? "");
      trouble.title = trouble.textContent;
    },
    /** Paints it, unless `picture` is the one that it shows. */
    draw(picture, end) {
      if (picture !== painted) paint(canvas, lane, end, scale(), picture.colours);
      painted = picture;
    },
  };
}
