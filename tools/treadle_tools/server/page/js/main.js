// Starts the page, and shows the view that the address names.

import { can, hasToken, principal, setToken, signIn, stored } from "./app/api.js";
import { keepFocus } from "./app/focus.js";
import { arrive, forgetViews, leave } from "./app/places.js";
import { poll } from "./app/poll.js";
import { isToken, signInView, tokenIn } from "./app/sign-in.js";
import { executionView } from "./execution/view.js";
import { executionsView } from "./lists/executions.js";
import { inboxView, watchCount } from "./lists/inbox.js";
import { talkView } from "./talk/view.js";
import { compareView } from "./trials/compare.js";
import { empty, fill, h } from "./ui/dom.js";
import { tickClocks } from "./ui/format.js";
import { prose } from "./ui/text.js";

// By the name in the address: the view, and the id of the link that is current while it shows.
const VIEWS = {
  inbox: [inboxView, "nav-inbox"],
  executions: [executionsView, "nav-executions"],
  execution: [executionView, "nav-executions"],
  compare: [compareView, "nav-executions"],
  talk: [talkView, "nav-talk"],
};

const byId = (id) => document.getElementById(id);
const main = byId("main");
let session = null; // aborted on signing out
let view = new AbortController(); // aborted on leaving a view

function show(make) {
  view.abort();
  view = new AbortController();
  leave(main.firstElementChild);
  fill(main, make(view.signal));
  arrive(main.firstElementChild, main);
}

/** Takes a token out of the address, and out of the tab's history. */
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  const token = tokenIn(location.hash);
  history.replaceState(null, "", `${location.pathname}#/`);
  endSession();
  if (isToken(token)) setToken(token);
}

function endSession() {
  session?.abort();
  session = null;
  setToken(null);
  forgetViews();
  dispatchEvent(new Event("treadle:signed-out"));
  fill(byId("holder"));
  byId("count").hidden = true;
}

function beginSession() {
  session = new AbortController();
  fill(byId("holder"), prose(principal().name));
  if (can("read")) watchCount(session.signal, byId("count"));
}

function signingInView(signal) {
  poll(signal, async () => {
    if ((await signIn()) && !signal.aborted) route();
    return 2000;
  });
  return h("p.loading", "Signing in…");
}

const closedView = () =>
  empty("This token cannot read", "The page needs the permission ", h("code", "read"), ".");

function route(wasRefused) {
  takeToken();
  byId("sign-out").hidden = !hasToken();
  byId("nav").hidden = !can("read");
  if (!hasToken()) return show(() => signInView(wasRefused, route));
  if (!principal()) return show(signingInView);
  if (!session) beginSession();
  if (!can("read")) return show(closedView);
  const [, name, search] = location.hash.match(/^#\/([a-z]*)\??(.*)$/) ?? [];
  const [chosen, current] = Object.hasOwn(VIEWS, name) ? VIEWS[name] : VIEWS.inbox;
  for (const link of byId("nav").children) link.ariaCurrent = link.id === current ? "page" : null;
  show((signal) => chosen(signal, new URLSearchParams(search)));
}

function signOut(wasRefused) {
  endSession();
  route(wasRefused);
}

function applyTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
  dispatchEvent(new Event("treadle:theme"));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => applyTheme(null));
byId("theme").addEventListener("click", () => {
  const now = document.documentElement.dataset.theme ?? (prefersDark.matches ? "dark" : "light");
  const next = now === "dark" ? "light" : "dark";
  stored("localStorage", "treadle-theme", next);
  applyTheme(next);
});
byId("sign-out").addEventListener("click", () => signOut());
addEventListener("treadle:refused", () => signOut(true));
addEventListener("hashchange", () => route());
keepFocus(main);
setInterval(tickClocks, 1000);
applyTheme(stored("localStorage", "treadle-theme"));
route();
