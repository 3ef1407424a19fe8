// One message of a thread.

import { citationList } from "../content/citations.js";
import { fileView } from "../content/files.js";
import { jsonTree } from "../content/json-tree.js";
import { richText } from "../content/rich-text.js";
import { awaited } from "../execution/waits.js";
import { button, fill, h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { exact, prose } from "../ui/text.js";

function speaker({ role, is_error, requests, isWorkflow }) {
  if (role === "assistant" && isWorkflow) return ["Answer", "Step"][requests.length] ?? "Steps";
  if (role !== "tool") return role === "user" ? "Input" : "Agent";
  return is_error ? "Error" : "Result";
}

function request({ name, arguments: given, is_cut, wait }) {
  const tree = jsonTree(given, { isCut: is_cut }) ?? h("p.literal", exact(given));
  return [
    h("div.request", h("b", exact(name)), " ", tree),
    wait && h("p.hint", "Waits", awaited(wait, wait.isLive)),
  ];
}

const isPlain = (node) =>
  typeof node === "string" || (["p", "br"].includes(node.tag) && node.children.every(isPlain));

/** Rendering drops marks that a developer may be looking for, so the text is one click away. */
function sourceSwitch(message, body) {
  const flip = ({ currentTarget: control }) => {
    const isOn = control.ariaPressed !== "true";
    control.ariaPressed = String(isOn);
    fill(body, isOn ? h("pre", { tabindex: 0 }, prose(message.text)) : richText(message));
  };
  return button(".quiet.small", "Source", flip, { "aria-pressed": "false" });
}

/** `loadFile(index)` gives the bytes of one of its attachments. */
export function messageItem(message, { showWhole, loadFile }) {
  const { index, role, text, tool, markdown, isUnread } = message;
  const body = h("div", text && richText(message));
  const gutter = h(
    "div.gutter",
    { "data-number": count(index + 1) },
    h("span.speaker", speaker(message)),
    markdown?.every(isPlain) === false && sourceSwitch(message, body),
  );
  return h(
    "li.message",
    {
      "data-index": index,
      "data-role": role,
      "data-error": message.is_error,
      "data-unread": isUnread,
    },
    gutter,
    h(
      "div.said",
      role === "tool" ? h("div.result", tool && h("b", exact(tool), " "), body) : text && body,
      message.withheld && h("p.hint", "A check has not let this text through."),
      citationList(message.citations),
      message.requests.map(request),
      message.attachments.map((file, n) => fileView(file, () => loadFile(n))),
      isUnread && h("p.hint", "The agent has not read this yet."),
      message.has_more && button(".link", "Show all of it", showWhole),
    ),
  );
}
