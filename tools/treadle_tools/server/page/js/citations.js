// The sources that a reply names. A model or a web page wrote them, so none is trusted.

import { h } from "./dom.js";
import { exact, prose } from "./text.js";

/** The address, if it is one of the web's and holds no name that could pass for its host. */
function webAddress(text) {
  const url = URL.canParse(text) && new URL(text);
  return url && ["http:", "https:"].includes(url.protocol) && !url.username && !url.password && url;
}

function source({ url, title }) {
  const address = url && webAddress(url);
  if (!address) return [prose(title || (url ? "" : "A source")), url && [" ", exact(url)]];
  const link = { href: address.href, target: "_blank", rel: "noopener noreferrer" };
  // A title can say anything, so the host that the link really goes to stands beside it.
  return [h("a", link, prose(title || address.href)), title && [" ", h("small", address.host)]];
}

export function citationList(citations) {
  const item = (each) => h("li", source(each), each.quote && h("q", prose(each.quote)));
  const items = citations.map(item);
  return items.length > 0 && h("ol.citations", { "aria-label": "Sources" }, items);
}
