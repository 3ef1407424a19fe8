// The files that tools attached. Text is shown as text; nothing is ever opened as a document.

import { getBlob, within } from "./api.js";
import { button, fill, h, notice, panel, region } from "./dom.js";
import { bytes } from "./format.js";
import { exact, prose } from "./text.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PREVIEW_BYTES = 100_000;

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function preview(blob, { name, media_type, is_text }) {
  if (is_text) {
    const text = await blob.slice(0, PREVIEW_BYTES).text();
    return h(
      "pre",
      { tabindex: 0 },
      prose(text),
      blob.size > PREVIEW_BYTES && "\n… Download it for the rest.",
    );
  }
  const reader = new FileReader();
  reader.readAsDataURL(blob.slice(0, blob.size, media_type));
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  return h("img", { src: reader.result, alt: name });
}

function item(task, artifact, index) {
  const [status, shown] = [notice(), h("div.preview")];
  const withBytes = (use) =>
    getBlob(within(task)`page/tasks/${task.id}/artifact`, { index })
      .then(use)
      .catch((error) => status.say(prose(error.message), true));
  const toggle = () =>
    shown.firstChild
      ? fill(shown)
      : withBytes(async (blob) => fill(shown, await preview(blob, artifact)));
  return h(
    "li",
    h(
      "div",
      h("code", exact(artifact.name)),
      h("small", prose(artifact.media_type), ` · ${bytes(artifact.size)}`),
    ),
    (artifact.is_text || PICTURES.includes(artifact.media_type)) &&
      button(".quiet", "View", toggle),
    button(".quiet", "Download", () => withBytes((blob) => save(blob, artifact.name))),
    shown,
    status.element,
  );
}

export function artifactsPanel(task) {
  const list = h("ul.artifacts");
  const element = panel("Artifacts", null, list);
  const show = region(list, (artifacts) => artifacts.map((each, index) => item(task, each, index)));
  return {
    element,
    update({ artifacts }) {
      element.hidden = !artifacts.length;
      show(artifacts);
    },
  };
}
