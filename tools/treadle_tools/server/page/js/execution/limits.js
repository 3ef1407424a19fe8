// The limits, how much of each is used, and topping them up.

import { within } from "../app/api.js";
import { fill, h, notice, panel } from "../ui/dom.js";
import { count, dollars } from "../ui/format.js";
import { change, mayManage } from "./changes.js";

const NAMES = {
  max_cost: "Cost in dollars",
  max_tokens: "Tokens",
  max_generations: "Model calls",
  max_delegations: "Delegations",
  max_board_iterations: "Board turns",
  max_iterations: "Steps in one run",
  max_depth: "Depth of threads",
  max_concurrency: "Calls at once",
};

function limitRow(name) {
  const isMoney = name === "max_cost";
  const min = name === "max_concurrency" ? 1 : 0;
  const input = h("input", {
    type: "number",
    name,
    min,
    step: isMoney ? "any" : 1,
    placeholder: "no limit",
  });
  const [spent, bar] = [h("small"), h("progress", { "aria-hidden": "true" })];
  let saved = "";
  const isEdited = () => input.value !== saved || input.validity.badInput;
  return {
    name,
    input,
    isEdited,
    element: h("label.limit", { title: name }, h("span", NAMES[name], " ", spent), input, bar),
    accept: () => (saved = input.value),
    update({ value, used }, mayEdit) {
      const next = String(value ?? "");
      if ((!isEdited() || !mayEdit) && input.value !== next) input.value = next;
      saved = next;
      fill(spent, used != null && `${isMoney ? dollars(used) : count(used)} used`);
      bar.hidden = used == null || value == null;
      if (!bar.hidden) bar.value = value ? used / value : 1;
      bar.classList.toggle("full", used >= value);
    },
  };
}

export function limitsPanel(task) {
  const rows = Object.keys(NAMES).map(limitRow);
  const status = notice();
  const actions = h("div.actions", h("button", "Save limits"), status.element);
  const fields = h(
    "fieldset",
    rows.map((row) => row.element),
    actions,
  );

  async function onsubmit(event) {
    event.preventDefault();
    const edited = rows.filter((row) => row.isEdited());
    if (!edited.length) return;
    const changes = edited.map(({ name, input }) => [
      name,
      input.value === "" ? null : input.valueAsNumber,
    ]);
    const url = within(task)`tasks/${task.id}/limits`;
    if (await change(url, status, JSON.stringify(Object.fromEntries(changes)))) {
      for (const row of edited) row.accept();
      status.say("Saved.");
    }
  }

  return {
    element: panel(
      "Limits",
      null,
      h("form.limits", { onsubmit, oninput: () => status.say(null) }, fields),
    ),
    update(moment, isLive) {
      const mayEdit = mayManage(moment, isLive);
      fields.disabled = actions.hidden = !mayEdit;
      for (const row of rows)
        row.update(
          moment.limits.find(({ name }) => name === row.name),
          mayEdit,
        );
    },
  };
}
