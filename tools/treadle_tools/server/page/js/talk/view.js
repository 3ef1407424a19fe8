// Talk: the way to begin, or one conversation, beside the conversations that began in the page.

import { talkAddress } from "../app/addresses.js";
import { can, get, principal } from "../app/api.js";
import { poll } from "../app/poll.js";
import { fill, h, region } from "../ui/dom.js";
import { when } from "../ui/format.js";
import { exact, prose } from "../ui/text.js";
import { conversation } from "./conversation.js";
import { FROM_THE_PAGE } from "./outbox.js";
import { start } from "./start.js";

const RECENT = 20;
const REFRESH_MS = 30_000;

function recentList(sessions, current) {
  const item = ({ session_id, input, created_at_ms, tenant }) => {
    const isCurrent = session_id === current.session && tenant === current.tenant;
    const href = talkAddress({ session: session_id, tenant });
    const facts = [when(created_at_ms), tenant !== principal().tenant && [" · ", exact(tenant)]];
    const words = [h("span", prose(input || "(no text)")), h("small", facts)];
    return h("li", h("a", { href, "data-key": href, "aria-current": isCurrent && "page" }, words));
  };
  const fresh = talkAddress({ tenant: current.tenant });
  return [
    h("header", h("h2", "Recent"), current.session && h("a", { href: fresh }, "New")),
    sessions.length ? h("ul", sessions.map(item)) : h("p.hint", "No conversations yet."),
  ];
}

export function talkView(signal, query) {
  document.title = "Talk · Treadle";
  const place = {
    session: query.get("session"),
    tenant: query.get("tenant") ?? principal().tenant,
  };
  const root = h("div.talk", h("p.loading", "Loading…"));
  const recent = h("nav.recent", { "aria-label": "Conversations" });
  const showRecent = region(recent, (sessions) => recentList(sessions, place));

  poll(signal, async () => {
    const [agents, sessions] = await Promise.all([
      can("submit") && !recent.parentNode ? get("page/agents") : null,
      get("sessions", { metadata: JSON.stringify(FROM_THE_PAGE), limit: RECENT }),
    ]);
    showRecent(sessions.items);
    if (recent.parentNode || signal.aborted) return REFRESH_MS;
    const obstacle = obstacleTo(agents);
    const main = place.session
      ? conversation(signal, place, obstacle)
      : start(signal, place, agents, obstacle);
    fill(root, main, recent).querySelector("[data-first]")?.focus({ preventScroll: true });
    return REFRESH_MS;
  });
  return root;
}

/** Why nothing can be sent here, as a title and a sentence, if that is so. */
function obstacleTo(agents) {
  if (!can("submit"))
    return [
      "You cannot talk to the agents",
      ["That needs the permission ", h("code", "submit"), "."],
    ];
  const advice = [
    "It only browses and decides. To talk, run ",
    h("code", "treadle serve app.py"),
    ".",
  ];
  return agents.length ? null : ["This server has no agents", advice];
}
