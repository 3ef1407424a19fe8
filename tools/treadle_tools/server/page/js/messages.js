// The messages of the chosen thread.

import { citationList } from "./citations.js";
import { button, h, panel, region } from "./dom.js";
import { count, plural } from "./format.js";
import { exact, prose } from "./text.js";
import { awaited } from "./waits.js";

function speaker({ role, is_error, requests }, isWorkflow) {
  if (role === "assistant" && isWorkflow) return ["Answer", "Step"][requests.length] ?? "Steps";
  if (role !== "tool") return role === "user" ? "Input" : "Agent";
  return is_error ? "Error" : "Result";
}

function request({ call_id, name, arguments: given }, { waits, isLive }) {
  const wait = waits.find((each) => each.call_id === call_id);
  return [
    h("p.request", h("b", exact(name)), " ", exact(given)),
    wait && h("p.hint", "Waits", awaited(wait, isLive)),
  ];
}

function item(message, thread, showWhole) {
  const { role, text, tool, requests, attachments } = message;
  const isUnread = message.index >= thread.total;
  return h(
    "li.message",
    { "data-role": role, "data-error": message.is_error, "data-unread": isUnread },
    h("span.speaker", speaker(message, thread.is_workflow)),
    h(
      "div.said",
      role === "tool"
        ? h("p.result", tool && h("b", exact(tool), " "), prose(text))
        : text && h("p", { dir: "auto" }, prose(text)),
      message.withheld && h("p.hint", "A check has not let this text through."),
      citationList(message.citations),
      requests.map((each) => request(each, thread)),
      attachments.map((name) => h("p.hint", "Attached: ", exact(name))),
      isUnread && h("p.hint", "The agent has not read this yet."),
      message.is_cut && button(".link", "Show all of it", showWhole),
    ),
  );
}

export function messagesPanel(go) {
  const [about, body] = [h("span.aside"), h("div")];
  const showAbout = region(about, ({ agent, total, unread }) => [
    prose(agent ?? "unassigned"),
    ` · ${plural(total, "message")}`,
    unread > 0 && ` · ${count(unread)} unread`,
  ]);
  const show = region(body, (thread) => {
    const { total, window, messages, unread } = thread;
    const before = messages[0].index;
    const skip = total - before - messages.length;
    const shown = skip > 0 ? messages : [...messages, ...unread];
    const moreUnread = skip > 0 ? 0 : thread.total_unread - unread.length;
    const turn = (label, key, to) =>
      button(".quiet.turn", label, () => go({ skip: to }), { "data-key": key });
    return [
      before > 0 && turn(`${count(before)} earlier`, "earlier", skip + window),
      h(
        "ol.messages",
        shown.map((each) => item(each, thread, () => go({ skip, whole: each.index }))),
      ),
      moreUnread > 0 && h("p.hint", `${count(moreUnread)} more unread`),
      skip > 0 && turn(`${count(skip)} later`, "later", Math.max(0, skip - window)),
    ];
  });
  return {
    element: panel("Messages", about, body),
    update({ transcript, threads, waits }, isLive) {
      showAbout({
        agent: threads.find(({ id }) => id === transcript.thread_id).agent_id,
        total: transcript.total,
        unread: transcript.total_unread,
      });
      show({ ...transcript, waits, isLive });
    },
  };
}
