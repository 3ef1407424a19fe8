// A dialog. It stands apart from the view, which may be drawn again while it is open.

import { h } from "./dom.js";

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
