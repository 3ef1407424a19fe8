// One execution, live or at an earlier event. Whatever it shows of the state is a "moment" that
// the server read from the log; this only decides which one to ask for.

import { get, withQuery, within } from "./api.js";
import { artifactsPanel } from "./artifacts.js";
import { boardPanel } from "./board.js";
import { cardFace } from "./card.js";
import { cardList } from "./card-list.js";
import { empty, fill, h, region } from "./dom.js";
import { eventsPanel } from "./events.js";
import { isWaiting } from "./format.js";
import { haltNote, heading } from "./heading.js";
import { limitsPanel } from "./limits.js";
import { Marks } from "./marks.js";
import { messagesPanel } from "./messages.js";
import { poll } from "./poll.js";
import { statePanel } from "./state.js";
import { prose } from "./text.js";
import { timelinePanel } from "./timeline.js";
import { usagePanel } from "./usage.js";
import { waitsNote } from "./waits.js";

const BUSY_MS = 400;
const IDLE_MS = 2000;
const ADDRESS_MS = 300; // browsers refuse to change the address many times a second

function waitingCalls(focusOn) {
  const live = cardList({ focusOn });
  const past = h("div.cards");
  const showPast = region(past, (calls) => calls.map((call) => cardFace(call)));
  return {
    element: [live.element, past],
    update(moment, isLive) {
      live.element.hidden = !isLive;
      showPast(isLive ? [] : moment.waiting);
      return isLive && live.update(moment.waiting);
    },
  };
}

function missing(words) {
  return empty(
    "This execution cannot be shown",
    prose(words),
    " ",
    h("a", { href: "#/executions" }, "Show all executions"),
  );
}

export function executionView(signal, query) {
  const task = { id: query.get("id") ?? "", tenant: query.get("tenant") };
  const at = Number(query.get("at"));
  // `at` is null while the view follows the head of the log.
  const position = {
    at: Number.isSafeInteger(at) && at > 0 ? at : null,
    thread: query.get("thread"),
    skip: 0,
    whole: null,
  };
  const marks = new Marks(task);
  let shown = null;
  let addressTimer;
  let isDragged = false;

  function go(change) {
    Object.assign(position, { skip: 0, whole: null }, change);
    if (position.at >= marks.head) position.at = null;
    timeline.point(position.at);
    clearTimeout(addressTimer);
    const address = withQuery("#/execution", { ...task, at: position.at, thread: position.thread });
    addressTimer = setTimeout(
      () => signal.aborted || history.replaceState(null, "", address),
      ADDRESS_MS,
    );
    isDragged = true;
    refresh();
  }

  const timeline = timelinePanel(signal, marks, go);
  const top = [heading(task), timeline];
  const left = [
    haltNote(task),
    waitingCalls(query.get("call")),
    waitsNote(),
    messagesPanel(go),
    artifactsPanel(task),
  ];
  const right = [
    boardPanel(),
    statePanel(),
    usagePanel(),
    eventsPanel(marks, go),
    limitsPanel(task),
  ];
  const elements = (parts) => parts.map((part) => part.element);
  const body = [
    elements(top),
    h("div.columns", h("div.stack", elements(left)), h("div.stack", elements(right))),
  ];
  const root = h("div.execution", h("p.loading", "Loading…"));

  async function load() {
    const mayLag = isDragged && position.at !== null;
    isDragged = false;
    if (!mayLag) await marks.catchUp();
    if (position.at > marks.head) position.at = null;
    const asked = { ...position, at: position.at ?? marks.head };
    const isLive = position.at === null;
    const key = JSON.stringify([asked, marks.key, isLive]);
    const moment =
      key === shown?.key
        ? shown.moment
        : await get(within(task)`page/tasks/${task.id}/moment`, asked);
    if (signal.aborted) return IDLE_MS;
    if (!shown) fill(root, body);
    shown = { key, moment };
    root.dataset.seq = moment.seq;
    document.title = `${task.id} · Treadle`;
    timeline.point(position.at);
    await Promise.all([...top, ...left, ...right].map((part) => part.update(moment, isLive)));
    const isBusy = ["working", "submitted"].includes(moment.task.state) && !isWaiting(moment.task);
    return isLive && isBusy ? BUSY_MS : IDLE_MS;
  }

  const refresh = poll(signal, () =>
    load().catch((error) => {
      if (![404, 500].includes(error.status)) throw error;
      shown = null;
      fill(root, missing(error.message));
      return 5 * IDLE_MS;
    }),
  );
  addEventListener("treadle:changed", refresh, { signal });
  return root;
}
