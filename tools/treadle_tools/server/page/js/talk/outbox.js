// Sends what a person wrote at most once. The page makes up each id itself and keeps it until the
// server has answered, so sending the same thing again, even after a reload, repeats the request.

import { post, stored, withQuery, within } from "../app/api.js";
import { newId } from "../app/sending.js";

const STORAGE_KEY = `treadle-talk:${location.pathname}`;

export const FROM_THE_PAGE = { started_in: "page" };

/** A value that this tab keeps through a reload, until signing out. Setting `null` forgets it. */
export function kept(...name) {
  const key = JSON.stringify(name);
  const all = () => JSON.parse(stored("sessionStorage", STORAGE_KEY)) ?? {};
  const keep = (values) => stored("sessionStorage", STORAGE_KEY, JSON.stringify(values));
  return {
    get: () => all()[key] ?? null,
    set: (value) => keep({ ...all(), [key]: value ?? undefined }),
  };
}
addEventListener("treadle:signed-out", () => stored("sessionStorage", STORAGE_KEY, null));

/**
 * Gives a function that runs `send({id, ...plan})`. While no answer has come, the same `content`
 * gets the same id and the first plan, though the conversation may have moved on since.
 */
export function outbox(...name) {
  const unanswered = kept("unanswered", ...name);
  let attempt = unanswered.get();
  return async (content, plan, send) => {
    const likeness = JSON.stringify(content);
    if (attempt?.likeness !== likeness) attempt = { ...plan, id: newId(), likeness };
    unanswered.set(attempt);
    const result = await send(attempt);
    unanswered.set((attempt = null));
    return result;
  };
}

/** `input` is JSON text, so that a workflow's numbers keep their digits. */
export function submitTask({ session, tenant }, id, input, fields) {
  const rest = { task_id: id, session_id: session, metadata: FROM_THE_PAGE, ...fields };
  const url = withQuery("tasks", { tenant, deltas: true, artifact_data: false });
  return post(url, `{"input":${input},${JSON.stringify(rest).slice(1)}`);
}

/** To the turn that was `open` or, if there was none or it has ended meanwhile, as a new turn. */
export async function sendMessage(place, { id, open }, { text, attachments, interrupt }) {
  if (open) {
    const url = withQuery(within(place)`tasks/${open}/messages`, { artifact_data: false });
    try {
      return await post(url, JSON.stringify({ text, attachments, interrupt, key: id }));
    } catch (error) {
      if (error.status !== 409) throw error;
    }
  }
  return submitTask(place, id, JSON.stringify(text), { attachments, history: "conversation" });
}
