// One call that waits on a person: what it is, and what became of a decision on it.

import { get, post, withQuery, within } from "./api.js";
import { argumentList } from "./arguments.js";
import { controls } from "./decisions.js";
import { fill, h, notice } from "./dom.js";
import { when } from "./format.js";
import { exact, prose } from "./text.js";

const KINDS = { approval: "Approval", doubt: "In doubt", question: "Question" };

/** Who may approve the call, and who has so far. Nothing, if anybody may. */
function terms({ policy, approved_by }) {
  const { role, count, exclude, reason } = policy;
  const people = count === 1 ? "one person" : `${count} people`;
  const holding = role ? ` with the role ${role}` : "";
  const others = exclude.length ? `, other than ${exclude.join(" and ")}` : "";
  const sentences = [
    reason,
    (holding || others || count > 1) && `Needs ${people}${holding}${others}.`,
    approved_by.length > 0 && `Approved so far by ${approved_by.join(" and ")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** A card with nothing to press, as a replay shows it. */
export function cardFace(call, { withTask } = {}) {
  const href = withQuery("#/execution", { id: call.task_id, tenant: call.tenant });
  const title =
    call.kind === "question"
      ? [h("b", prose(call.agent_id)), " asks"]
      : [
          h("b", prose(call.agent_id)),
          call.kind === "doubt" ? " called " : " wants to call ",
          h("code", exact(call.name)),
        ];
  const deadline =
    call.deadline_ms != null && h("span.deadline", when(call.deadline_ms, "deadline"));
  return h(
    "article.card",
    { "data-kind": call.kind, "aria-label": `${KINDS[call.kind]}: ${call.name}` },
    h(
      "header",
      h("span.kind", KINDS[call.kind]),
      h("h3", title),
      h("span.times", deadline, when(call.since_ms)),
    ),
    withTask &&
      h(
        "p.for",
        "For ",
        h("a", { href }, prose(call.task_input || call.task_id)),
        call.tenant && [", of tenant ", exact(call.tenant)],
      ),
    call.detail && h("p.detail", prose(call.detail)),
    call.kind !== "question" && argumentList(call.arguments),
    call.policy && terms(call) && h("p.hint.terms", prose(terms(call))),
    call.kind === "doubt" &&
      h(
        "p.hint",
        "It may or may not have taken effect. Look it up by its idempotency key: ",
        h("code", exact(call.idempotency_key)),
      ),
  );
}

export function callCard(call, options) {
  const element = cardFace(call, options);
  const status = notice();
  const fields = h("fieldset", controls(call, decide));
  const footer = h("footer", { tabindex: -1 }, fields, status.element);
  let isSettled = false;
  let approvers = call.approved_by.length;
  element.append(footer);
  // The first click of a double click can put another button under the second.
  fields.addEventListener(
    "click",
    (event) => {
      if (event.detail < 2 || !event.target.closest("button")) return;
      event.preventDefault();
      event.stopPropagation();
    },
    { capture: true },
  );

  async function outcome() {
    try {
      const { task_id, call_id, since_ms } = call;
      return await get(within(call)`page/tasks/${task_id}/calls/${call_id}`, { since_ms });
    } catch (error) {
      if (error.status === 404) return { words: "The execution has been deleted" };
      throw error;
    }
  }

  function settle(found, remark) {
    isSettled = true;
    element.style.minHeight = `${element.getBoundingClientRect().height}px`;
    element.dataset.outcome = found.type ?? "other";
    element.querySelector(".deadline")?.remove();
    if (found.edited) element.querySelector(".arguments")?.replaceWith(argumentList(found.edited));
    element.querySelector(".terms")?.remove();
    fields.remove();
    status.say([h("strong", prose(found.words), "."), remark && ` ${remark}`]);
  }

  /** The server takes a repeated decision in silence, so the log is asked whose stands. */
  async function send(verb, json) {
    const tooLate = "Your decision came later, and changed nothing.";
    const before = await outcome();
    if (before) return settle(before, tooLate);
    try {
      await post(within(call)`tasks/${call.task_id}/calls/${call.call_id}/${verb}`, json);
    } catch (error) {
      const other = error.status === 409 && (await outcome());
      if (other) return settle(other, tooLate);
      throw error;
    }
    const [after, holder] = await Promise.all([outcome(), get("page/holder")]);
    if (!after) return status.say("Your approval is saved. The call waits for more approvers.");
    settle(after, after.type && !after.by.includes(holder.name) ? tooLate : null);
  }

  async function decide(verb, json) {
    if (fields.disabled) return;
    footer.focus({ preventScroll: true });
    fields.disabled = true;
    status.say(null);
    try {
      await send(verb, json);
    } catch (error) {
      const advice = error.status
        ? ""
        : " Your decision may not be saved. It is safe to send it again.";
      status.say(prose(error.message + advice), true);
    }
    fields.disabled = false;
    dispatchEvent(new Event("treadle:changed"));
  }

  async function lookAgain() {
    if (isSettled || fields.disabled) return;
    const found = await outcome();
    if (found && !isSettled && !fields.disabled) settle(found);
  }

  function showApprovers(now) {
    if (isSettled || now.approved_by.length === approvers) return;
    approvers = now.approved_by.length;
    fill(element.querySelector(".terms"), prose(terms(now)));
  }

  const focus = () => footer.focus();
  return { element, focus, lookAgain, showApprovers, isSettled: () => isSettled };
}
