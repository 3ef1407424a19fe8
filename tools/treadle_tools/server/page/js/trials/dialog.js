// A dialog about one event. It stands apart from the view, which may move on to the next event.

import { h } from "../dom.js";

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
