// A button that copies text.

import { button, h } from "./dom.js";

const SAID_MS = 1500;

/** Browsers offer the clipboard only over HTTPS and on localhost. Elsewhere they copy a selection. */
async function copy(text, near) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const field = h("textarea.clipboard", { readonly: true }, text);
  near.after(field);
  field.select();
  const isCopied = document.execCommand("copy");
  near.focus();
  field.remove();
  if (!isCopied) throw new Error("The browser refused to copy.");
}

/** `text` is a function, which is asked at the click. */
export function copyButton(label, text) {
  const element = button(".quiet.small.copy", label, async () => {
    element.textContent = await copy(text(), element).then(
      () => "Copied",
      () => "Not copied",
    );
    setTimeout(() => (element.textContent = label), SAID_MS);
  });
  element.ariaLive = "polite";
  return element;
}
