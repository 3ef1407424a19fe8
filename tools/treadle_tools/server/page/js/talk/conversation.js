// One session as a conversation. All of it is read from the store, so a reload loses nothing.

import { talkAddress } from "../app/addresses.js";
import { get, getItems, post, within } from "../app/api.js";
import { poll } from "../app/poll.js";
import { failure } from "../app/sending.js";
import { button, empty, fill, h, region } from "../ui/dom.js";
import { arrange } from "../ui/keyed.js";
import { isBusy, isFinal } from "../ui/task-states.js";
import { prose } from "../ui/text.js";
import { composer } from "./composer.js";
import { liveText } from "./live.js";
import { kept, outbox, sendMessage } from "./outbox.js";
import { turnView } from "./turn.js";

const TURNS = 20;
const BUSY_MS = 1000;
const IDLE_MS = 2000;
const SETTLE_MS = 80; // events come in bursts, and one look serves them all
const NEAR_THE_END = 120; // pixels

/** Keeps the end of the page in view as it grows, unless the reader has scrolled away from it. */
function followEnd(signal, element) {
  const page = document.documentElement;
  let isAtEnd = true;
  let top = 0;
  const onScroll = () => {
    const isNear = page.scrollHeight - scrollY - innerHeight < NEAR_THE_END;
    isAtEnd = isNear || (isAtEnd && scrollY >= top);
    top = scrollY;
  };
  const observer = new ResizeObserver(() => isAtEnd && scrollTo(0, page.scrollHeight));
  observer.observe(element);
  addEventListener("scroll", onScroll, { signal });
  signal.addEventListener("abort", () => observer.disconnect());
  return () => (isAtEnd = true);
}

/** The composer, which steers the last turn while that is open, and else begins the next. */
function replyBox(place, onSent) {
  const sendOnce = outbox(place.tenant, place.session);
  const title = "Cut off the reply and drop the calls that wait, then send this";
  const interrupt = h("button", { value: "interrupt", title }, "Interrupt");
  const stop = button(".quiet", "Stop", cancel, { title: "Cancel this turn" });
  let open = null;

  const { element, field, status } = composer({
    draft: kept("draft", place.tenant, place.session),
    others: [stop, interrupt],
    async send(message, likeness, action) {
      const whole = { ...message, interrupt: action === "interrupt" };
      await sendOnce(likeness, { open }, (attempt) => sendMessage(place, attempt, whole));
      onSent();
    },
  });

  async function cancel() {
    field.focus({ preventScroll: true });
    try {
      await post(within(place)`tasks/${open}/cancel`);
    } catch (error) {
      if (error.status !== 409) status.say(prose(failure(error)), true);
    }
    onSent();
  }

  interrupt.addEventListener("click", () => {
    if (!field.value.trim()) status.say("Write what the agent should do instead, or press Stop.");
  });

  function update({ task, waiting }) {
    open = isFinal(task) ? null : task.task_id;
    stop.hidden = interrupt.hidden = !open;
    const steering = waiting.length
      ? "A message does not decide or answer the card above"
      : "Steer it: the agent reads this before its next step";
    field.placeholder = open ? steering : `Write to ${task.agent_id ?? "the agent"}`;
  }

  stop.hidden = interrupt.hidden = true;
  return { element, update };
}

export function conversation(signal, place, obstacle) {
  const turns = new Map();
  let wanted = TURNS;
  let settling = null;
  let streamed = null;

  const [title, log] = [h("div"), h("div.log", { role: "log", "aria-label": "Conversation" })];
  const more = button(".quiet.more", "Show earlier", () => ((wanted += TURNS), refresh()), {
    hidden: true,
  });
  const reply = replyBox(place, () => (toEnd(), refresh()));
  const bottom = h(
    "div.bottom",
    obstacle ? h("p.hint", obstacle[0], ". ", obstacle[1]) : reply.element,
  );
  const fresh = h("a", { href: talkAddress({ tenant: place.tenant }) }, "New");
  const root = h("div.conversation", h("header.heading", title, fresh), more, log, bottom);
  const toEnd = followEnd(signal, root);
  const showTitle = region(title, (name) => h("h1", prose(name)));
  const live = liveText(signal, {
    onText: () => streamed?.showDrafts(live.drafts),
    onEvent: () => (settling ??= setTimeout(() => ((settling = null), refresh()), SETTLE_MS)),
  });

  async function catchUp(task) {
    const view = turns.get(task.task_id) ?? turnView();
    const shown = view.shown();
    if (shown && isFinal(shown.task) && isFinal(task)) return view;
    const turn = await get(within(task)`page/tasks/${task.task_id}/turn`, { head: shown?.head });
    if (!turn) return view;
    const updated = view.update(turn);
    view.showDrafts(view === streamed ? live.drafts : []);
    await updated;
    turns.set(task.task_id, view);
    return view;
  }

  function show(views) {
    const elements = views.map(({ element }) => element);
    arrange(log, elements);
    const last = views.at(-1).shown();
    showTitle(last.task.agent_id ?? "Conversation");
    reply.update(last);
    bottom.hidden = last.is_workflow;
    // A session's tasks run in order, so only the first that is open can be at work.
    streamed = views.find((view) => !isFinal(view.shown().task));
    const { task, head } = streamed?.shown() ?? {};
    const isAtWork = task && isBusy(task);
    live.follow(isAtWork ? { id: task.task_id, tenant: task.tenant, head } : null);
    return isAtWork ? BUSY_MS : IDLE_MS;
  }

  function showNothing(words) {
    showTitle("Conversation");
    fill(log, empty("This conversation cannot be shown", prose(words)));
    bottom.hidden = true;
    return 5 * IDLE_MS;
  }

  async function load() {
    const filter = { session_id: place.session, tenant: place.tenant };
    const { items, hasMore } = await getItems("tasks", filter, wanted);
    // With no tenant named, the list has every tenant's session of this id.
    const tasks = items.filter(({ tenant }) => tenant === place.tenant).reverse();
    const views = await Promise.all(tasks.map(catchUp));
    more.hidden = !hasMore;
    return views.length ? show(views) : showNothing("It does not exist, or has been deleted.");
  }

  const refresh = poll(signal, () =>
    load().catch((error) => {
      if (![404, 422].includes(error.status)) throw error;
      return showNothing(error.message);
    }),
  );
  addEventListener("treadle:changed", refresh, { signal });
  return root;
}
