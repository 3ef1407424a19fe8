// A dialog. It stands apart from the view, which may be drawn again while it is open.

import { failure } from "../app/sending.js";
import { button, h, notice } from "./dom.js";
import { prose } from "./text.js";

export function openDialog(spec, title, ...body) {
  const dialog = h(`dialog${spec}`, { "aria-label": title }, h("h2", title), body);
  const closed = new AbortController();
  for (const leaving of ["hashchange", "treadle:signed-out"])
    addEventListener(leaving, () => dialog.close(), { signal: closed.signal });
  dialog.addEventListener("close", () => (closed.abort(), dialog.remove()));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks before `work`, which can be tried again if it fails. `yes` and `no` label the two buttons.
 * Gives whether the person agreed, once the dialog has closed.
 */
export function askFirst({ title, words, yes, no = "Not now", isDangerous }, work = () => {}) {
  const status = notice();
  let isWorking = false;

  async function agree() {
    if (isWorking) return;
    isWorking = true;
    try {
      await status.during(work());
      dialog.close("yes");
    } catch (error) {
      status.say(prose(failure(error)), true);
    }
    isWorking = false;
  }

  // The second click of a double click may be meant for the button that opened the dialog.
  const once = (act) => (event) => event.detail < 2 && act();
  const decline = () => dialog.close();
  const buttons = [
    button("", no, once(decline)),
    button(isDangerous ? ".danger" : ".primary", yes, once(agree)),
  ];
  const dialog = openDialog("", title, words, status.element, h("div.actions", buttons));
  return new Promise((answer) =>
    dialog.addEventListener("close", () => answer(dialog.returnValue === "yes")),
  );
}
