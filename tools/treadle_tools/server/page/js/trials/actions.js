// What somebody who can manage may do with an event: see its request, fork, or keep it as a test.

import { can, getBlob, post, withQuery, within } from "../api.js";
import { button, h, notice } from "../dom.js";
import { save } from "../files.js";
import { count } from "../format.js";
import { failure, newId } from "../talk/outbox.js";
import { prose } from "../text.js";
import { openDialog } from "../dialog.js";
import { showRequest } from "./request.js";

const action = (label, onclick) =>
  can("manage") && button(".quiet.small", label, onclick, { "data-key": label });

/** Asks before `work`, which is tried again if it fails and the button is pressed again. */
function confirm(title, words, label, work) {
  const status = notice();
  let isWorking = false;

  // The second click of a double click may be meant for the button that opened the dialog.
  const once = (act) => (event) => event.detail < 2 && act();
  async function go() {
    if (isWorking) return;
    isWorking = true;
    try {
      await status.during(work());
      dialog.close();
    } catch (error) {
      status.say(prose(failure(error)), true);
    }
    isWorking = false;
  }

  const buttons = [
    button(
      "",
      "Not now",
      once(() => dialog.close()),
    ),
    button(".primary", label, once(go)),
  ];
  const dialog = openDialog(".trial", title, words, status.element, h("div.actions", buttons));
}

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
  confirm(`Fork after event ${count(at)}?`, words, "Make a paused fork", async () => {
    const fork = await post(
      withQuery(within(task)`tasks/${task.id}/fork`, { artifact_data: false }),
      body,
    );
    location.hash = withQuery("#/execution", { id: fork.task_id, tenant: fork.tenant });
  });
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
  confirm(`Keep events 1 to ${count(at)} as a test`, words, "Download", async () =>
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
