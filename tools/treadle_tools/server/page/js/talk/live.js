// The text of replies as models write it.
//
// A browser allows a site six connections over all its tabs, and a stream holds one. So a tab
// streams only while it is in view and its task is at work, and only while it holds a lock that
// the site's tabs share. Whatever is logged reaches the other tabs by polling.

import { request, withQuery, within } from "../app/api.js";

const LOCK = "treadle-stream";
const RETRY_MS = 2000;

/** Browsers have no locks over plain HTTP to another machine. There, being in view must do. */
const inTurn = (signal, work) =>
  navigator.locks ? navigator.locks.request(LOCK, { signal }, work) : work();

/** `EventSource` cannot send a token. The server puts each item on one `data` line. */
async function readItems(response, take) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; reader && !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) take(JSON.parse(line.slice(5)).data);
  }
}

/** `drafts` has each reply so far, by the `seq` of its model call. */
export function liveText(signal, { onEvent, onText }) {
  const drafts = new Map();
  let wanted = null;
  let open = null;

  function take({ type, generation, agent_id, thread_id, text }) {
    if (type === "ToolProgress") return;
    if (generation === undefined) return onEvent();
    if (type === "TextReset" || !drafts.has(generation))
      drafts.set(generation, { agent_id, thread_id, text: "", reasoning: "" });
    if (text) drafts.get(generation)[type === "TextDelta" ? "text" : "reasoning"] += text;
    onText();
  }

  async function stream(signal) {
    const url = withQuery(within(wanted)`tasks/${wanted.id}/stream`, { deltas: true });
    const headers = { "Last-Event-ID": wanted.head };
    drafts.clear(); // a new stream begins each reply again
    await readItems(await request("GET", url, undefined, { signal, headers }), take);
  }

  function adjust() {
    const id = document.hidden || signal.aborted ? undefined : wanted?.id;
    if (open?.id === id) return;
    open?.stop.abort();
    open = null;
    drafts.clear();
    if (id === undefined) return;
    const own = (open = { id, stop: new AbortController() });
    const again = () => open === own && ((open = null), adjust());
    // Polling says if the server is away, so a stream that fails is only tried again.
    inTurn(own.stop.signal, () => stream(own.stop.signal))
      .catch(() => {})
      .then(() => setTimeout(again, RETRY_MS));
  }

  /** `task` has `id`, `tenant` and `head`, or is null while nothing is at work. */
  function follow(task) {
    wanted = task;
    adjust();
  }

  document.addEventListener("visibilitychange", adjust, { signal });
  signal.addEventListener("abort", adjust);
  return { drafts, follow };
}
