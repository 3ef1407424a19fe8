// Tokens and cost, by model. An estimate is kept apart from what was reported.

import { h, panel, region } from "../ui/dom.js";
import { count, dollars, plural } from "../ui/format.js";
import { prose } from "../ui/text.js";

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
    update: ({ tokens, is_cost_partial }) =>
      show({ models: Object.entries(tokens), partial: is_cost_partial }),
  };
}
