// Where an execution's view stands, and the address that names that place.

import { withQuery } from "../app/api.js";

const ADDRESS_MS = 300; // browsers refuse to change the address many times a second
const PASSING_MS = 10_000;
const MOST_MESSAGES = 200; // as many as the server gives at once

function ordinal(text) {
  const number = Number(text);
  return Number.isSafeInteger(number) && number > 0 ? number : null;
}

/**
 * `at` is the event, or null while the view follows the head of the log. `from` is the first
 * message shown, or null for the last ones, `count` is how many if not the usual number, and
 * `message` is the one that was jumped to. Messages count from 1, as they do in the page.
 */
export class Position {
  whole = null; // the index of a message that is wanted uncut
  wholeAnswer = false;
  #held = null; // the first message shown

  constructor(task, query) {
    // The address names an event even while this tab follows, so that a copy of it shows the same.
    const follows = history.state?.follows === location.hash;
    this.task = task;
    this.at = follows ? null : ordinal(query.get("at"));
    this.thread = query.get("thread");
    this.from = ordinal(query.get("from"));
    this.count = ordinal(query.get("count"));
    this.message = ordinal(query.get("message"));
    this.spacing = query.get("spacing") === "clock" ? "clock" : null;
    if (follows && this.count) this.from = this.count = null;
  }

  move(change) {
    if (["at", "thread", "from"].some((name) => name in change))
      this.from = this.count = this.message = this.whole = this.#held = null;
    Object.assign(this, change);
  }

  /** From now on new messages are added below these, so that none slides out from under a reader. */
  hold({ messages }) {
    this.#held = messages[0].index + 1;
  }

  /** What to ask the server for. With `wantsNewest`, older messages make way. */
  query(head, wantsNewest) {
    const grows = this.at === null && this.from === null && !wantsNewest;
    const from = grows ? this.#held : this.from;
    return {
      at: this.at ?? head,
      thread: this.thread,
      start: from && from - 1,
      count: grows && from ? MOST_MESSAGES : this.count && Math.min(this.count, MOST_MESSAGES),
      whole: this.whole,
      whole_answer: this.wholeAnswer || null,
    };
  }

  /** The address at which anybody finds this moment, with the same messages. */
  address({ seq, transcript: { messages, total, window } }) {
    const { task, thread, message, spacing } = this;
    const first = messages[0].index;
    const count = messages.length > window ? messages.length : null;
    const from = count || first !== Math.max(0, total - window) ? first + 1 : null;
    return withQuery("#/execution", { ...task, thread, from, count, message, spacing, at: seq });
  }
}

/**
 * Gives a function that puts an address in the address bar, soon. A browser's history keeps each
 * address, so one that `isPassing`, as a running log's last event is, is written only now and then,
 * and at once when focus leaves the page, as it does for the address bar.
 */
export function addressBar(signal) {
  let timer;
  let wanted = null;
  let [written, writtenAt] = [location.hash, -Infinity];

  function write() {
    if (!wanted || signal.aborted || location.hash !== written) return;
    const follows = wanted.follows ? wanted.address : null;
    if (wanted.address === written && follows === history.state?.follows) return;
    history.replaceState({ ...history.state, follows }, "", wanted.address);
    [written, writtenAt] = [location.hash, performance.now()];
  }

  addEventListener("blur", write, { signal });
  return (address, { follows, isPassing }) => {
    wanted = { address, follows };
    clearTimeout(timer);
    const pause = isPassing ? writtenAt + PASSING_MS - performance.now() : ADDRESS_MS;
    timer = setTimeout(write, Math.max(0, pause));
  };
}
