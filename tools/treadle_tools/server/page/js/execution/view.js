// One execution, live or at an earlier event. Whatever it shows of the state is a "moment" that
// the server read from the log; this only decides which one to ask for.

import { get, within } from "../app/api.js";
import { poll } from "../app/poll.js";
import { cardFace } from "../cards/card-face.js";
import { cardList } from "../cards/card-list.js";
import { messagesPanel } from "../thread/messages.js";
import { eventActions } from "../timeline/event-actions.js";
import { Marks } from "../timeline/marks.js";
import { timelinePanel } from "../timeline/timeline.js";
import { relativesNote } from "../trials/relatives.js";
import { empty, fill, h, region } from "../ui/dom.js";
import { isBusy } from "../ui/task-states.js";
import { prose } from "../ui/text.js";
import { answerPanel } from "./answer.js";
import { artifactsPanel } from "./artifacts.js";
import { boardPanel } from "./board.js";
import { eventsPanel } from "./events.js";
import { haltNote } from "./halt.js";
import { heading } from "./heading.js";
import { limitsPanel } from "./limits.js";
import { Position, addressBar } from "./position.js";
import { queuedNote } from "./queued.js";
import { statePanel } from "./state.js";
import { steady } from "./steady.js";
import { cutOffNote } from "./troubles.js";
import { usagePanel } from "./usage.js";
import { waitsNote } from "./waits.js";

const BUSY_MS = 400;
const IDLE_MS = 2000;

function waitingCalls(signal, focusOn) {
  const live = cardList({ focusOn, signal });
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

function layout(top, left, right) {
  const elements = (parts) => parts.map((part) => part.element);
  const columns = [left, right].map((parts) => h("div.stack", elements(parts)));
  return { parts: [...top, ...left, ...right], body: [elements(top), h("div.columns", columns)] };
}

export function executionView(signal, query) {
  const task = { id: query.get("id") ?? "", tenant: query.get("tenant") };
  const root = h("div.execution", h("p.loading", "Loading…"));
  const [marks, position] = [new Marks(task), new Position(task, query)];
  const [still, showAddress] = [steady(root, signal), addressBar(signal)];
  let shown = null;
  let movedTo = null; // the event that was shown when a person last moved
  let move = { message: position.message }; // what a person has asked for, until it is shown

  /** `change` holds fields of the position, and `reveal` if the messages must come into view. */
  function go({ reveal, ...change }) {
    position.move(change.at >= marks.head ? { ...change, at: null } : change);
    move = { reveal, message: change.message };
    timeline.point(position);
    still.letGo();
    refresh();
  }

  const actions = eventActions(task, () => position.address(shown.moment));
  const timeline = timelinePanel(signal, marks, go, actions);
  const messages = messagesPanel(signal, task, go);
  const notes = [relativesNote(task), cutOffNote(), haltNote(task)];
  const waiting = [waitingCalls(signal, query.get("call")), waitsNote(), queuedNote()];
  const { parts, body } = layout(
    [heading(task), timeline],
    [...notes, ...waiting, answerPanel(go), messages, artifactsPanel(task)],
    [boardPanel(go), statePanel(), usagePanel(), eventsPanel(marks, go), limitsPanel(task)],
  );

  function show(moment, isLive, moved) {
    if (!root.contains(timeline.element)) fill(root, body);
    root.dataset.seq = moment.seq;
    document.title = `${task.id} · Treadle`;
    const update = () => parts.map((part) => part.update(moment, isLive));
    const updates = moved ? update() : still.around(update);
    timeline.point(position);
    messages.mark(position.message);
    if (moved?.reveal || moved?.message) messages.reveal(moved.message);
    else if (messages.isFollowing()) messages.showNewest();
    const follows = position.at === null;
    if (moved) movedTo = moment.seq;
    const isPassing = follows && isBusy(moment.task) && moment.seq !== movedTo;
    showAddress(position.address(moment), { follows, isPassing });
    return Promise.all(updates);
  }

  async function load() {
    const moved = move;
    move = null;
    // A step within the known events need not wait for news of later ones.
    if (!(moved && shown && position.at)) await marks.catchUp();
    if (position.at > marks.head) position.at = null;
    const ask = () => position.query(marks.head, messages.isFollowing());
    const keyOf = (query) => JSON.stringify([query, marks.key]);
    const asked = ask();
    const isLive = asked.at === marks.head;
    const url = within(task)`page/tasks/${task.id}/moment`;
    const moment = keyOf(asked) === shown?.key ? shown.moment : await get(url, asked);
    if (!moved) await still.whenReleased();
    // While the slider is dragged, a moment that is a little behind is better than none.
    if (signal.aborted || (move && !moved)) return IDLE_MS;
    if (!move) position.hold(moment.transcript);
    shown = { key: keyOf(move ? asked : ask()), moment }; // holding asks for the same in other words
    await show(moment, isLive, moved);
    return isLive && isBusy(moment.task) ? BUSY_MS : IDLE_MS;
  }

  const refresh = poll(signal, () =>
    load().catch((error) => {
      if (![404, 500].includes(error.status)) throw error;
      shown = null;
      fill(root, missing(error.message));
      return 5 * IDLE_MS;
    }),
  );
  // Whoever has changed something wants to see what comes of it.
  const followChange = () => ((position.at = null), refresh());
  addEventListener("treadle:changed", followChange, { signal });
  return root;
}
