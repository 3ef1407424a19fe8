// The sources that a reply names.

import { h } from "../ui/dom.js";
import { prose } from "../ui/text.js";
import { outsideLink } from "./links.js";

const source = ({ url, title }) =>
  url ? outsideLink(url, title && prose(title)) : prose(title || "A source");

export function citationList(citations) {
  const item = (each) => h("li", source(each), each.quote && h("q", prose(each.quote)));
  const items = citations.map(item);
  return items.length > 0 && h("ol.citations", { "aria-label": "Sources" }, items);
}
