// What a model call was sent. All of it is shown as it was written, never as Markdown.

import { get, within } from "../app/api.js";
import { openDialog } from "../ui/dialog.js";
import { button, fill, h } from "../ui/dom.js";
import { count, plural } from "../ui/format.js";
import { exact, prose } from "../ui/text.js";

const literal = (text) => h("pre", { dir: "auto" }, prose(text));
const section = (title, ...body) => h("section", h("h3", title), body);

function message({ role, text, calls, attachments }) {
  return h(
    "li",
    h("small", role),
    h(
      "div",
      text && literal(text),
      calls.map((call) => h("pre", h("b", exact(call.name)), " ", prose(call.arguments))),
      attachments.map((name) => h("p.hint", "Attached: ", exact(name))),
    ),
  );
}

function tool({ name, description, parameters }) {
  const summary = h("summary", h("code", exact(name)), " ", h("span.muted", prose(description)));
  return h("details", summary, literal(parameters));
}

function parts({
  agent_id,
  purpose,
  instructions,
  tools,
  settings,
  output_schema,
  left_out,
  messages,
}) {
  return [
    h(
      "p.muted",
      "From ",
      h("b", prose(agent_id)),
      purpose !== "turn" && `, for ${purpose}`,
      ". Secrets are redacted.",
    ),
    section("Instructions", instructions ? literal(instructions) : h("p.hint", "None.")),
    tools.length > 0 && section(plural(tools.length, "tool"), tools.map(tool)),
    settings && section("Settings", literal(settings)),
    output_schema && section("The answer's schema", literal(output_schema)),
    section(
      plural(left_out + messages.length, "message"),
      left_out > 0 &&
        h(
          "p.hint",
          `The first ${count(left_out)} are left out. `,
          h("code", "treadle replay --request"),
          " shows all.",
        ),
      h("ol", messages.map(message)),
    ),
  ];
}

export async function showRequest(task, at) {
  const attributes = { tabindex: 0, role: "group", "aria-label": "The request" };
  const body = h("div.parts", attributes, h("p.muted", "Loading…"));
  const close = h(
    "div.actions",
    button("", "Close", () => dialog.close()),
  );
  const dialog = openDialog(".sent", `What the model was sent at event ${count(at)}`, body, close);
  const lacking =
    "The log lacks this request. It is from before requests were logged, or a part of its history has been erased.";
  try {
    const request = await get(within(task)`page/tasks/${task.id}/request`, { at });
    fill(body, request ? parts(request) : h("p.muted", lacking));
  } catch (error) {
    fill(body, h("p.notice.error", { role: "alert" }, prose(error.message)));
  }
}
