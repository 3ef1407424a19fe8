// What somebody who can manage may do with an event: see its request, fork, or keep it as a test.

import { executionAddress } from "../app/addresses.js";
import { can, getBlob, post, withQuery, within } from "../app/api.js";
import { newId } from "../app/sending.js";
import { save } from "../content/files.js";
import { askFirst } from "../ui/dialog.js";
import { button, h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { showRequest } from "./request.js";

const action = (label, onclick) =>
  can("manage") && button(".quiet.small", label, onclick, { "data-key": label });

function askToFork(task, at) {
  const body = JSON.stringify({ at, task_id: `fork-${newId()}` }); // so a second try makes no other
  const words = [
    h("p", "The fork is a copy up to this event, and is paused. This execution stays as it is."),
    h(
      "p",
      h("b", "Once you resume it, it runs real tools."),
      " What this execution did after this event, such as a payment, can then happen a second time.",
    ),
  ];
  const url = withQuery(within(task)`tasks/${task.id}/fork`, { artifact_data: false });
  const question = { title: `Fork after event ${count(at)}?`, words, yes: "Make a paused fork" };
  askFirst(question, async () => (location.hash = executionAddress(await post(url, body))));
}

function offerTestCase(task, at) {
  const name = `${task.id.replace(/[^\w-]+/g, "_").slice(0, 80)}-${at}.jsonl`;
  const test = `from treadle.testing import assert_replays\n\nassert_replays(engine, "${name}")`;
  const words = [
    h("p", "This test fails if your agents would no longer have led to these events."),
    h("pre", { tabindex: 0 }, test),
    h(
      "p.hint",
      "The file holds everything that was said, and the instructions. Read it before you commit it.",
    ),
  ];
  askFirst({ title: `Keep events 1 to ${count(at)} as a test`, words, yes: "Download" }, async () =>
    save(await getBlob(within(task)`page/tasks/${task.id}/log`, { at }), name),
  );
}

export const TRIAL_ACTIONS = [
  ({ task, moment }) =>
    moment.event.type === "GenerationStarted" &&
    action("Request", () => showRequest(task, moment.seq)),
  ({ task, moment }) =>
    !moment.task.rehearsal_of && action("Fork…", () => askToFork(task, moment.seq)),
  ({ task, moment }) => action("Test case…", () => offerTestCase(task, moment.seq)),
];
