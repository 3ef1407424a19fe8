// The messages of the chosen thread.

import { get, getBlob, within } from "../app/api.js";
import { unfoldTo } from "../content/json-tree.js";
import { hasSelection } from "../execution/steady.js";
import { button, h, panel, region } from "../ui/dom.js";
import { count, plural } from "../ui/format.js";
import { keyed } from "../ui/keyed.js";
import { prose } from "../ui/text.js";
import { threadFinder, threadJumper } from "./finder.js";
import { messageItem } from "./message.js";

const CONTEXT = 2; // messages shown before one that is jumped to
const SHORT_THREAD = 6; // messages, which need no tools to get through

/** The transcript's messages, each with all that its look depends on. */
function itemsOf({ transcript, waits }, isLive, uncut) {
  const { messages, unread, total, thread_id, is_workflow } = transcript;
  const waiting = new Map(waits.map((wait) => [wait.call_id, { ...wait, isLive }]));
  const reachesEnd = messages.at(-1).index === total - 1;
  return uncut(thread_id, [...messages, ...(reachesEnd ? unread : [])]).map((message) => ({
    ...message,
    thread: thread_id,
    isWorkflow: is_workflow,
    isUnread: message.index >= total,
    requests: message.requests.map((each) => ({ ...each, wait: waiting.get(each.call_id) })),
  }));
}

/** The server leaves one message uncut at a time. Here each stays so while it is in view. */
function uncutMemory() {
  let wholes = new Map();
  return (thread, messages) => {
    const keyOf = ({ index }) => `${thread} ${index}`;
    const shown = messages.map((message) => {
      const whole = message.has_more && !message.withheld && wholes.get(keyOf(message));
      return whole && whole.text.startsWith(message.text) ? whole : message;
    });
    wholes = new Map(shown.filter((each) => !each.has_more).map((each) => [keyOf(each), each]));
    return shown;
  };
}

/** While it is pressed, the newest message is kept in view. Scrolling or selecting lets go. */
function followSwitch(signal, list, go) {
  const element = button(".quiet.small", "Follow", () => set(!isOn()), { "aria-pressed": "false" });
  const isOn = () => element.ariaPressed === "true";
  function set(isWanted) {
    element.ariaPressed = String(isWanted);
    if (isWanted) go({ at: null, from: null });
  }
  for (const name of ["wheel", "touchmove"])
    addEventListener(name, () => set(false), { signal, passive: true });
  document.addEventListener("selectionchange", () => hasSelection(list) && set(false), { signal });
  return { element, isOn, stop: () => set(false) };
}

export function messagesPanel(signal, task, go) {
  let moment = null;
  const uncut = uncutMemory();
  const place = () => ({ at: moment.seq, thread: moment.transcript.thread_id });
  const [about, list] = [h("span.aside"), h("ol.messages")];
  const [earlier, later] = [h("div"), h("div")];

  /** A window that reaches the end of the thread is asked for as its last, so that it can grow. */
  function show(from, change) {
    const { total, window } = moment.transcript;
    follow.stop();
    go({ from: from > total - window ? null : Math.max(1, from), ...change });
  }
  const jump = (message) => show(message - CONTEXT, { message });
  const search = (q) => get(within(task)`page/tasks/${task.id}/search`, { ...place(), q });
  // What was found may be in the part of a message that is cut from view.
  const showFound = (message) => show(message - CONTEXT, { message, whole: message - 1 });
  const finder = threadFinder(list, search, showFound);
  const jumper = threadJumper(jump);
  const follow = followSwitch(signal, list, go);
  const tools = h("div.thread-tools", finder.element, jumper.element, follow.element);

  const loadFile = (message, index) =>
    getBlob(within(task)`page/tasks/${task.id}/attachment`, { ...place(), message, index });
  const keyOf = ({ thread, index }) => `${thread} ${index}`;
  const showList = keyed(list, keyOf, (message) =>
    messageItem(message, {
      showWhole: () => go({ whole: message.index }),
      loadFile: (index) => loadFile(message.index, index),
    }),
  );
  const showAbout = region(about, ({ agent, total, unread }) => [
    prose(agent ?? "unassigned"),
    ` · ${plural(total, "message")}`,
    unread > 0 && ` · ${count(unread)} unread`,
  ]);
  const turn = (label, key, from) =>
    button(".quiet.turn", label, () => show(from, { reveal: true }), { "data-key": key });
  const showEarlier = region(
    earlier,
    ({ before, window }) =>
      before > 0 && turn(`${count(before)} earlier`, "earlier", before + 1 - window),
  );
  const showLater = region(later, ({ end, after, moreUnread, trouble }) => [
    after > 0 && turn(`${count(after)} later`, "later", end + 1),
    !after && moreUnread > 0 && h("p.hint", `${count(moreUnread)} more unread`),
    trouble && h("p.trouble", prose(trouble)),
  ]);
  const element = panel("Messages", about, tools, earlier, list, later);
  element.classList.add("thread");
  element.tabIndex = -1;

  /** Brings a message into view, by its number, or else the top of the panel. */
  function reveal(number) {
    const item = list.querySelector(`[data-index="${number - 1}"]`);
    if (!item) {
      element.focus({ preventScroll: true });
      return element.scrollIntoView({ block: "start" });
    }
    if (finder.text()) unfoldTo(item, finder.text());
    const found = finder
      .highlight()
      .find(({ startContainer: node }) => item.contains(node) && node.parentElement.checkVisibility());
    item.scrollIntoView({ block: "nearest" });
    const { top, bottom } = found?.getBoundingClientRect() ?? {};
    if (top < innerHeight / 6 || bottom > innerHeight) scrollBy(0, top - innerHeight / 2);
  }

  return {
    element,
    reveal,
    isFollowing: follow.isOn,
    showNewest: () => later.scrollIntoView({ block: "nearest" }),
    mark(number) {
      for (const item of list.children)
        item.ariaCurrent = Number(item.dataset.index) === number - 1 ? "true" : null;
    },
    update(next, isLive) {
      const { messages, total, window, thread_id, total_unread, unread } = next.transcript;
      if (thread_id !== moment?.transcript.thread_id) finder.forget();
      if (!isLive) follow.stop();
      moment = next;
      const thread = next.threads.find(({ id }) => id === thread_id);
      const end = messages.at(-1).index + 1;
      showAbout({ agent: thread.agent_id, total, unread: total_unread });
      showEarlier({ before: messages[0].index, window });
      showList(itemsOf(next, isLive, uncut));
      const moreUnread = total_unread - unread.length;
      showLater({ end, after: total - end, moreUnread, trouble: thread.trouble });
      jumper.update(total);
      const isRunning = isLive && thread.status === "open" && next.task.state === "working";
      follow.element.hidden = !isRunning && !follow.isOn();
      tools.hidden = total <= SHORT_THREAD && follow.element.hidden;
      finder.highlight();
    },
  };
}
