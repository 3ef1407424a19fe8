// Lifts one kind of halt from every execution that the filters match, as after an outage.

import { can, get, post, withQuery } from "../app/api.js";
import { askFirst } from "../ui/dialog.js";
import { button, h, notice, region } from "../ui/dom.js";
import { plural } from "../ui/format.js";
import { HALTS } from "../ui/task-states.js";
import { prose } from "../ui/text.js";

const LIFTABLE = ["error", "paused", "auth_required", "check_failed"];
const RESUMABLE = ["input_required", "auth_required"]; // in any other state, a halt is the end

async function countResumable(parameters) {
  const ask = (state) => get("tasks", { ...parameters, state, total: true, limit: 1 });
  const states = RESUMABLE.filter((state) => state === (parameters.state ?? state));
  const pages = await Promise.all(states.map(ask));
  return pages.reduce((sum, page) => sum + page.total, 0);
}

/** Calls `onProgress` with how many have been resumed so far. */
async function resumeAll({ halt_reason, tenant, mine, ...filters }, onProgress) {
  let [resumed, cursor] = [0, null];
  do {
    const body = JSON.stringify({ halted: halt_reason, mine: Boolean(mine), ...filters, cursor });
    const page = await post(withQuery("resume", { tenant }), body);
    onProgress((resumed += page.items.length));
    cursor = page.next_cursor;
  } while (cursor);
}

function isConfirmed(total) {
  const words =
    "Every one that matches the filters and has not ended goes on. This approves no call.";
  const title = `Resume ${plural(total, "execution")}?`;
  return askFirst({ title, words: h("p.muted", words), yes: "Resume them" });
}

export function bulkResume(filters) {
  const [offer, status] = [h("div"), notice()];
  let isBusy = false;

  async function resume() {
    if (isBusy) return;
    isBusy = true;
    const parameters = filters.parameters();
    let resumed = 0;
    const done = () => `Resumed ${plural(resumed, "execution")}.`;
    try {
      if (await isConfirmed(await status.during(countResumable(parameters)))) {
        await status.during(resumeAll(parameters, (number) => (resumed = number)));
        status.say(done());
      }
    } catch (error) {
      const before = resumed > 0 && `${done()} `;
      status.say([before, prose(error.message), " It is safe to try again."], true);
    }
    isBusy = false;
    dispatchEvent(new Event("treadle:changed"));
  }

  const choose = (halt) => button(".link", HALTS[halt], () => filters.set({ halt }));
  const showOffer = region(offer, ({ halts, isChosen }) => {
    if (halts.length === 0) return null;
    if (!isChosen) return h("div.bulk", "Resume several at once:", halts.map(choose));
    const all = button(".primary", "Resume all…", resume);
    return h("div.bulk", h("b", HALTS[halts[0]]), all);
  });

  return {
    element: h("div.bulk-resume", { tabindex: -1 }, offer, status.element),
    update({ items }) {
      const values = filters.values();
      const halted = can("manage") ? items.filter((task) => RESUMABLE.includes(task.state)) : [];
      const number = (halt) => halted.filter((task) => task.halt_reason === halt).length;
      showOffer({
        halts: LIFTABLE.filter((halt) => number(halt) >= (values.halt ? 1 : 2)),
        isChosen: Boolean(values.halt),
      });
    },
  };
}
