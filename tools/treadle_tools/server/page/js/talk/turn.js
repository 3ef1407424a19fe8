// One task of a conversation: its messages, its calls, the cards that wait, and how it stands.

import { executionAddress } from "../app/addresses.js";
import { cardList } from "../cards/card-list.js";
import { citationList } from "../content/citations.js";
import { richText } from "../content/rich-text.js";
import { queuedNote } from "../execution/queued.js";
import { retry, waitsNote } from "../execution/waits.js";
import { fill, h, region } from "../ui/dom.js";
import { count, plural } from "../ui/format.js";
import { HALTS, STATES, isBusy, isFinal, isWaiting } from "../ui/task-states.js";
import { exact, prose } from "../ui/text.js";

const MAIN_THREAD = "__main__";

function callRow({ name, arguments: given, result, is_error }) {
  const state = result === null ? "open" : is_error ? "failed" : "done";
  return h(
    "details.call",
    { "data-state": state },
    h("summary", h("b", exact(name)), h("code", exact(given)), is_error && h("small", "failed")),
    h("pre", { tabindex: 0 }, exact(given)),
    result !== null &&
      h("pre", { tabindex: 0, "aria-label": "Result", role: "group" }, prose(result)),
  );
}

function said(message) {
  const { role, agent_id, text } = message;
  const words = text && h("p.words", { dir: "auto" }, prose(text));
  if (role === "note") return h("details.hint", h("summary", "A note to the model"), words);
  return [
    role === "agent" && h("p.who", prose(agent_id)),
    role === "agent" ? text && richText(message) : words,
    message.withheld && h("p.hint", "A check has not let this text through."),
    citationList(message.citations),
    message.attachments.map((name) => h("p.hint", "Attached: ", exact(name))),
    message.is_unread && h("p.hint", "Not read yet"),
  ];
}

/** Its parts are refreshed apart, so a result that arrives leaves the text as it is selected. */
function entry() {
  const [body, calls, cards] = [h("div.body"), h("div.calls"), cardList()];
  const element = h("li.entry", body, calls, cards.element);
  const [showBody, showCalls] = [region(body, said), region(calls, (all) => all.map(callRow))];
  return {
    element,
    update({ calls, ...message }, waiting) {
      element.dataset.role = message.role;
      showBody(message);
      showCalls(calls);
      return cards.update(waiting);
    },
  };
}

function standing({ task, halt_detail, hasCards, artifacts }) {
  const href = executionAddress(task);
  const isStuck = !hasCards && !isBusy(task) && !isWaiting(task) && task.state !== "completed";
  const again = retry(task);
  return [
    isStuck &&
      h(
        "div.stopped",
        { "data-state": task.state },
        h("b", HALTS[task.halt_reason] ?? STATES[task.state]),
        halt_detail && h("p", prose(halt_detail)),
        again && h("p", again),
        !isFinal(task) && h("p", h("a", { href }, "Open the execution"), " to let it go on."),
      ),
    h(
      "p.facts",
      isBusy(task) && h("span.working", STATES[task.state]),
      h("span", h("a", { href }, "Timeline")),
      artifacts > 0 && h("span", h("a", { href }, plural(artifacts, "file"))),
    ),
  ];
}

/** A reply under way. Its text only grows, so appending to it keeps a selection. */
function draftEntry({ agent_id, thread_id }) {
  const parts = { reasoning: h("p.words.reasoning"), text: h("p.words", { dir: "auto" }) };
  const shown = { reasoning: 0, text: 0 };
  const who = h("p.who", prose(agent_id), thread_id !== MAIN_THREAD && ", for the team");
  return {
    element: h(
      "li.entry.draft",
      { "data-role": "agent" },
      h("div.body", who, Object.values(parts)),
    ),
    update(draft) {
      for (const [name, element] of Object.entries(parts)) {
        element.append(...prose(draft[name].slice(shown[name])).childNodes);
        shown[name] = draft[name].length;
      }
    },
  };
}

export function turnView() {
  const [earlier, list, drafting] = [h("p.hint"), h("ol"), h("ol", { "aria-live": "off" })];
  const [waits, queued, footer] = [waitsNote(), queuedNote(), h("footer")];
  const showStanding = region(footer, standing);
  const entries = new Map();
  const draftEntries = new Map();
  let turn = null;

  async function update(next) {
    turn = next;
    const { task, halt_detail, waiting, messages, artifacts } = turn;
    fill(
      earlier,
      turn.left_out > 0 && `${count(turn.left_out)} earlier messages are in its timeline.`,
    );
    // Whatever waits, in any thread, holds up the calls of the main thread's last reply.
    const asking = messages.findLast(({ role }) => role === "agent") ?? messages[0];
    const updates = messages.map((message) => {
      if (!entries.has(message.index)) {
        entries.set(message.index, entry());
        list.append(entries.get(message.index).element);
      }
      return entries.get(message.index).update(message, message === asking ? waiting : []);
    });
    // A message that a check refused gives its place to the next.
    for (const [index, { element }] of entries) element.hidden = index > messages.at(-1).index;
    waits.update(turn, true);
    queued.update(turn, true);
    showStanding({ task, halt_detail, artifacts, hasCards: waiting.length > 0 });
    await Promise.all(updates);
  }

  /** A draft stays until the turn has its reply, so the text is never missing or doubled. */
  function showDrafts(drafts) {
    const isUnderWay = ([seq]) => seq > turn.head || turn.generating.includes(seq);
    const current = new Set([...drafts].filter(isUnderWay).map(([, draft]) => draft));
    for (const [draft, { element }] of draftEntries) {
      if (current.has(draft)) continue;
      element.remove();
      draftEntries.delete(draft);
    }
    for (const draft of current) {
      if (!draftEntries.has(draft)) {
        draftEntries.set(draft, draftEntry(draft));
        drafting.append(draftEntries.get(draft).element);
      }
      draftEntries.get(draft).update(draft);
    }
  }

  const element = h("div.exchange", earlier, list, drafting, waits.element, queued.element, footer);
  return { element, update, showDrafts, shown: () => turn };
}
