// Where a message is written and files are attached. A draft's text outlives a reload.

import { failure } from "../app/sending.js";
import { button, fill, h, notice } from "../ui/dom.js";
import { bytes } from "../ui/format.js";
import { exact, prose } from "../ui/text.js";

const MOST_BYTES = 50e6; // more than the engine takes, and little enough for a tab to encode

/** The server tells the type from the content and the name, where a browser would only guess. */
function attachment(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    const data = () => reader.result.split(";base64,")[1] ?? "";
    reader.onload = () => resolve({ name: file.name, media_type: "", data: data() });
    reader.onerror = () => reject({ status: 400, message: `${file.name} cannot be read.` });
    reader.readAsDataURL(file);
  });
}

function fileList(status) {
  let files = [];
  const list = h("ul.files", { "aria-label": "Attached files" });
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const choose = button(".quiet", "Attach", () => picker.click());

  function show(next) {
    files = next;
    const chip = (file) => {
      const remove = () => (show(files.filter((each) => each !== file)), choose.focus());
      const label = { "aria-label": `Remove ${file.name}` };
      return h(
        "li",
        exact(file.name),
        h("small", bytes(file.size)),
        button(".quiet", "×", remove, label),
      );
    };
    fill(list, files.map(chip));
  }

  function add(more) {
    const all = [...files, ...more];
    const size = all.reduce((sum, file) => sum + file.size, 0);
    if (size > MOST_BYTES) return status.say(`${bytes(size)} is too much to attach.`, true);
    status.say(null);
    show(all);
  }

  picker.addEventListener("change", () => (add(picker.files), (picker.value = "")));
  return { list, controls: [choose, picker], add, clear: () => show([]), all: () => files };
}

/**
 * `send(message, likeness, action)` does the work: `likeness` tells one message from another, and
 * `action` is the `value` of the button. `others` are the buttons beside Send.
 */
export function composer({ draft, send, others }) {
  const status = notice();
  const files = fileList(status);
  const field = h("textarea", {
    rows: 2,
    "aria-label": "Message",
    dir: "auto",
    "data-first": true,
  });
  const primary = h("button.primary", { value: "send" }, "Send");
  const actions = h("div.actions", files.controls, h("span.gap"), others, primary);
  const form = h("form.composer", { onsubmit }, files.list, field, actions, status.element);
  field.value = draft.get() ?? "";

  async function onsubmit(event) {
    event.preventDefault();
    const [text, chosen] = [field.value, files.all()];
    if (field.readOnly || !(text.trim() || chosen.length)) return field.focus();
    field.readOnly = true;
    try {
      const attachments = await Promise.all(chosen.map(attachment));
      const likeness = [text, chosen.map(({ name, size }) => [name, size])];
      await status.during(send({ text, attachments }, likeness, event.submitter.value));
      field.value = "";
      draft.set(null);
      files.clear();
    } catch (error) {
      status.say(prose(failure(error)), true);
    }
    field.readOnly = false;
    field.focus({ preventScroll: true });
  }

  field.addEventListener("input", () => draft.set(field.value));
  field.addEventListener("keydown", (event) => {
    // On a touch keyboard Enter is the only way to begin a line, and in an IME it picks a word.
    const isTouch = matchMedia("(pointer: coarse)").matches;
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouch) return;
    event.preventDefault();
    form.requestSubmit(primary);
  });
  field.addEventListener("paste", ({ clipboardData }) => {
    if (!clipboardData.types.includes("text/plain")) files.add(clipboardData.files);
  });
  form.addEventListener("dragover", (event) => event.preventDefault());
  form.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    files.add(event.dataTransfer.files);
  });
  return { element: form, field, status };
}
