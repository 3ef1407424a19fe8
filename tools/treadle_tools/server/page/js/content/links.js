// Links that a model or a web page wrote, so that none is trusted.

import { h } from "../ui/dom.js";
import { exact } from "../ui/text.js";

/** The address, if it is one of the web's and holds no name that could pass for its host. */
function webAddress(text) {
  const url = URL.canParse(text) && new URL(text);
  return url && ["http:", "https:"].includes(url.protocol) && !url.username && !url.password && url;
}

/** A link if `url` is a web address, and otherwise text. Without a `label` it shows the address. */
export function outsideLink(url, label) {
  const address = webAddress(url);
  if (!address) return [label, label && " ", exact(url)];
  const link = { href: address.href, target: "_blank", rel: "noopener noreferrer" };
  // A label can say anything, so the host that the link really goes to stands beside it.
  return [h("a", link, label || address.href), label && [" ", h("small.host", address.host)]];
}
