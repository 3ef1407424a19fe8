// Files in messages, and artifacts. An image is drawn from its bytes and text is shown as text.
// Nothing is ever opened as a document, or loaded from the address that it names.

import { button, fill, h, notice } from "../ui/dom.js";
import { bytes } from "../ui/format.js";
import { exact, prose } from "../ui/text.js";
import { jsonTree } from "./json-tree.js";
import { outsideLink } from "./links.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PREVIEW_BYTES = 100_000;

const essence = (mediaType) => mediaType.split(";")[0].trim().toLowerCase();

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function textOf(blob) {
  const [text, isCut] = [await blob.slice(0, PREVIEW_BYTES).text(), blob.size > PREVIEW_BYTES];
  return [
    (/^\s*[[{]/.test(text) && jsonTree(text, { isCut })) || h("pre", { tabindex: 0 }, prose(text)),
    isCut && h("p.hint", "Download it for the rest."),
  ];
}

async function imageOf(blob, { name, media_type }) {
  const reader = new FileReader();
  reader.readAsDataURL(blob.slice(0, blob.size, essence(media_type)));
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  const image = h("img", { src: reader.result, alt: name ?? "An image with no name" });
  return image.decode().then(
    () => image,
    () => h("p.hint", "This file cannot be shown as an image."),
  );
}

function whenNear(element, act) {
  const observer = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      act();
    },
    { rootMargin: "400px" },
  );
  observer.observe(element);
}

/** `load()` gives the bytes of the file, unless it has only a `url`. */
export function fileView(file, load) {
  const { name, media_type, size, url } = file;
  const about = h(
    "span.about",
    name && h("code", exact(name)),
    h("small", prose(media_type), size != null && ` · ${bytes(size)}`),
  );
  if (url) return h("figure.file", h("figcaption", about), h("p.hint", outsideLink(url)));

  const isPicture = PICTURES.includes(essence(media_type));
  const isText = file.is_text ?? /^text\/|json$/.test(essence(media_type));
  const [status, shown] = [notice(), h(isPicture ? "div.preview.picture" : "div.preview")];
  const withBytes = (use) =>
    load()
      .then(use)
      .then(() => status.say(null))
      .catch((error) => status.say(prose(error.message), true));
  const show = (make) => withBytes(async (blob) => fill(shown, await make(blob, file)));

  function toggle(label, onChange) {
    const flip = ({ currentTarget: control }) => {
      const isOn = control.ariaExpanded !== "true";
      control.ariaExpanded = String(isOn);
      onChange(isOn);
    };
    return button(".quiet.small", label, flip, { "aria-expanded": "false" });
  }

  const enlarge = (isOn) => {
    shown.classList.toggle("large", isOn);
    if (!shown.firstChild) show(imageOf);
  };
  const view = (isOn) => {
    shown.hidden = !isOn;
    if (!shown.firstChild) show(textOf);
  };
  if (isPicture) whenNear(shown, () => show(imageOf));
  const caption = h(
    "figcaption",
    about,
    isPicture ? toggle("Enlarge", enlarge) : isText && toggle("View", view),
    button(".quiet.small", "Download", () => withBytes((blob) => save(blob, name ?? "file"))),
  );
  return h("figure.file", caption, shown, status.element);
}
