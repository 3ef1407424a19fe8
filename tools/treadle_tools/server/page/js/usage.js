// Tokens and cost, by model. An estimate is kept apart from what was reported.

import { h, panel, region } from "./dom.js";
import { count, dollars, plural } from "./format.js";
import { prose } from "./text.js";

/** Whether the total leaves out a model that has no price, or a call that was not reported. */
export const isPartial = ({ usage, tokens }) =>
  usage.cost != null &&
  Object.values(tokens).some((each) => each.cost == null || each.unknown > 0);

function remarks(usage) {
  const estimate = usage.estimated_input + usage.estimated_output;
  const price = usage.estimated_cost ? `, ${dollars(usage.estimated_cost)}` : "";
  return [
    usage.cached > 0 && `${count(usage.cached)} cached`,
    usage.reasoning > 0 && `${count(usage.reasoning)} reasoning`,
    usage.unknown > 0 && `${plural(usage.unknown, "call")} not reported`,
    estimate > 0 && `estimated besides: ${plural(estimate, "token")}${price}`,
  ].filter(Boolean);
}

function row([model, usage]) {
  return h(
    "tr",
    h("th", { scope: "row" }, prose(model), h("small", remarks(usage).join(" · "))),
    h("td", count(usage.input)),
    h("td", count(usage.output)),
    h("td", usage.cost == null ? "no price" : dollars(usage.cost)),
  );
}

function table(models) {
  const columns = ["Model", "In", "Out", "Cost"].map((name) => h("th", { scope: "col" }, name));
  return h("table.usage", h("thead", h("tr", columns)), h("tbody", models.map(row)));
}

export function usagePanel() {
  const body = h("div");
  const show = region(body, ({ models, partial }) => [
    models.length ? table(models) : h("p.none", "No model has replied yet."),
    partial && h("p.hint", "The total leaves out what has no price or was not reported."),
  ]);
  return {
    element: panel("Tokens and cost", null, body),
    update: (moment) => show({ models: Object.entries(moment.tokens), partial: isPartial(moment) }),
  };
}
