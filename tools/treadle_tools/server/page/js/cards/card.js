// One call that waits on a person: sending a decision on it, and showing what was recorded.

import { can, post, principal, withQuery, within } from "../app/api.js";
import { isUnsure } from "../app/sending.js";
import { button, fill, h, notice } from "../ui/dom.js";
import { exact, prose } from "../ui/text.js";
import { argumentList } from "./arguments.js";
import { cardFace, explained } from "./card-face.js";
import { controls, draftOf, dropDraft } from "./decisions.js";
import { rights, terms } from "./policy.js";

const TOO_LATE = "Your decision came later, and changed nothing.";

/** The first click of a double click can put another button under the second. */
function ignoreSecondClicks(element) {
  const ignore = (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  element.addEventListener("click", ignore, { capture: true });
}

/** What became of the call, or null while it waits. It is compared with `sent`, if given. */
async function outcomeOf(call, sent) {
  const body = `{"since_ms":${call.since_ms}${sent ? `,"${sent.verb}":${sent.json}` : ""}}`;
  try {
    return await post(within(call)`page/tasks/${call.task_id}/calls/${call.call_id}`, body);
  } catch (error) {
    if (error.status === 404) return { words: "The execution has been deleted", recorded: [] };
    throw error;
  }
}

function standingApproval(call, tool) {
  const status = notice();
  const name = () => h("code", exact(tool));
  async function forget() {
    const url = withQuery(within(call)`tasks/${call.task_id}/forget`, { record: false });
    try {
      await status.during(post(url, JSON.stringify({ tool })));
      words.remove();
      status.say(["Later calls of ", name(), " need approval again."]);
    } catch (error) {
      status.say(prose(error.message), true);
    }
  }
  const undo = can("decide") && button(".link", "Ask again from now on", forget);
  const words = h("p", "Later calls of ", name(), " are approved too. ", undo);
  return [words, status.element];
}

/** Turns the card into a record. It never shrinks, and grows only for the person who pressed. */
function showOutcome(element, status, call, found, wasSent) {
  const height = element.getBoundingClientRect().height;
  element.style.minHeight = `${height}px`;
  element.dataset.outcome = found.type ?? "other";
  for (const part of element.querySelectorAll(".deadline, .terms, fieldset")) part.remove();
  const isLate = wasSent && !found.is_as_sent;
  const said = [h("strong", prose(found.words), "."), isLate && ` ${TOO_LATE}`];
  const asked = element.querySelector(".arguments");
  const edited = found.edited && argumentList(found.edited, call.arguments);
  const record = h(
    "div.recorded",
    found.recorded.length > 0 && argumentList(found.recorded),
    found.remembered && standingApproval(call, found.remembered),
  );
  function unfold() {
    status.say(said);
    if (edited) asked?.replaceWith(edited);
    status.element.after(record);
  }
  unfold();
  if (wasSent || element.getBoundingClientRect().height <= height + 1) return;
  edited?.replaceWith(asked);
  record.remove();
  status.say([said, " ", button(".link", "Show what was recorded", unfold)]);
}

export function callCard(listed, options = {}) {
  let call = explained(listed, options.briefing);
  const element = cardFace(call, options);
  const status = notice();
  let draft = draftOf(call); // as this card's form has it
  const oninput = () => ((draft = draftOf(call)), status.say(null));
  const fields = h("fieldset", { oninput }, controls(call, decide));
  const footer = h("footer", { tabindex: -1 }, fields, status.element);
  let isSettled = false;
  let unconfirmed = null; // a decision that may have been saved, though no answer said so
  element.append(footer);
  ignoreSecondClicks(footer);

  function settle(found, sent) {
    isSettled = true;
    dropDraft(call);
    showOutcome(element, status, call, found, Boolean(sent));
  }

  /** Gives the outcome, which the log is asked for whether the server took or refused `sent`. */
  async function send(sent) {
    const url = within(call)`tasks/${call.task_id}/calls/${call.call_id}/${sent.verb}`;
    const refusal = await post(withQuery(url, { record: false }), sent.json).then(
      () => null,
      (error) => error,
    );
    if (refusal && isUnsure(refusal)) throw refusal;
    const found = await outcomeOf(call, sent);
    if (refusal && !found) throw refusal;
    return found;
  }

  async function decide(verb, json) {
    if (fields.disabled) return;
    const sent = { verb, json };
    footer.focus({ preventScroll: true });
    fields.disabled = true;
    try {
      const found = await status.during(send(sent));
      unconfirmed = null;
      if (found) settle(found, sent);
      else countOwnApproval();
    } catch (error) {
      if (isUnsure(error)) unconfirmed = sent;
      const advice = " Your decision may not be saved. It is safe to send it again.";
      status.say(prose(error.message + (isUnsure(error) ? advice : "")), true);
    }
    fields.disabled = false;
    dispatchEvent(new Event("treadle:changed"));
  }

  /** A list of what is "mine to decide" no longer has the call, so it would not tell. */
  function countOwnApproval() {
    dropDraft(call);
    update({ approved_by: [...new Set([...call.approved_by, principal().name])] });
    status.say("Your approval is saved. The call waits for more approvers.");
  }

  async function lookAgain() {
    if (isSettled || fields.disabled) return;
    const sent = unconfirmed;
    const found = await outcomeOf(call, sent);
    if (found && !isSettled && !fields.disabled) settle(found, sent);
  }

  /** Catches up with new approvers, and with what was typed on this call in another view. */
  function update({ approved_by }) {
    if (isSettled) return;
    const couldApprove = rights(call).settle;
    if (approved_by.length > call.approved_by.length) {
      call = { ...call, approved_by };
      fill(element.querySelector(".terms"), prose(terms(call)));
    }
    if (couldApprove === rights(call).settle && draft === draftOf(call)) return;
    draft = draftOf(call);
    status.say(null);
    fill(fields, controls(call, decide));
  }

  const focus = () => footer.focus();
  return { element, focus, lookAgain, update, isSettled: () => isSettled };
}
